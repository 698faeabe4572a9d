# The example's board with all the memory that the emulator has, and every kernel.
cmake_minimum_required(VERSION 3.25)
project(programs C CXX)

set(CMAKE_BUILD_TYPE MinSizeRel)
add_subdirectory(../../.. rushlight)

set(example ${PROJECT_SOURCE_DIR}/../../../examples/keywords)
file(READ ${example}/board.ld script)
string(REGEX REPLACE "LENGTH = [0-9]+" "LENGTH = 4M" script "${script}")
string(REGEX REPLACE "\\+= [0-9]+K" "+= 256K" script "${script}")
file(WRITE ${PROJECT_BINARY_DIR}/board.ld "${script}")

add_executable(programs main.c ${example}/board.c)
target_include_directories(programs PRIVATE ${example})
target_link_options(programs PRIVATE -nostartfiles --specs=nosys.specs -T${PROJECT_BINARY_DIR}/board.ld)
target_link_libraries(programs PRIVATE rushlight::rushlight)
