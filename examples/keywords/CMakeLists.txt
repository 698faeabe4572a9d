# Firmware that spots keywords on a Cortex-M4. docs/systems.md says how to build it and run it.
cmake_minimum_required(VERSION 3.25)
project(keywords C CXX)

set(MODEL "" CACHE FILEPATH "The file that export.py wrote")
if(NOT EXISTS "${MODEL}")
  message(FATAL_ERROR "Set MODEL to the file that export.py wrote")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE MinSizeRel)
endif()

set(RUSHLIGHT_PROGRAMS ${MODEL})
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)  # It saves flash, and compiles only what is used.
add_subdirectory(../.. rushlight)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

add_executable(keywords main.c board.c)
set_source_files_properties(main.c PROPERTIES COMPILE_DEFINITIONS MODEL="${MODEL}" OBJECT_DEPENDS ${MODEL})
set_target_properties(keywords PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/board.ld)
target_link_options(keywords PRIVATE -nostartfiles --specs=nosys.specs -T${PROJECT_SOURCE_DIR}/board.ld
  -Wl,--print-memory-usage)
target_link_libraries(keywords PRIVATE rushlight::rushlight)
