# rushlight_objects: the runtime, compiled once for the libraries and the extension. Sources are found by folder.

# Sets `result` to the named group of compiler flags, which the BUCK files' rules read from the same file.
function(rushlight_flags result group)
  set(path ${PROJECT_SOURCE_DIR}/tools/rules/flags.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} groups)
  string(JSON flags GET "${groups}" ${group})
  string(REGEX MATCHALL "-[^\"]+" flags "${flags}")
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()
rushlight_flags(common_flags common)
rushlight_flags(runtime_flags runtime)
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  # `omp simd` is in templates, and for some of their types there are no vectors.
  list(APPEND runtime_flags -Wno-pass-failed)
endif()
if(APPLE)
  set(drop_unused_code -Wl,-dead_strip)
  set_source_files_properties(runtime/kernels/aten/special.cpp PROPERTIES COMPILE_DEFINITIONS _REENTRANT)  # For lgamma_r.
else()
  set(drop_unused_code -Wl,--gc-sections)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} runtime/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(tests|benchmarks|python|js|runner)/")
# Each system has a folder under runtime/platform.
set(system posix)
if(EMSCRIPTEN)
  set(system wasm)
elseif(WIN32)
  set(system windows)
elseif(CMAKE_SYSTEM_NAME STREQUAL "Generic")
  # A microcontroller gets what rushlight_bare_* needs, optimized as its build type says.
  set(system bare)
  list(FILTER sources EXCLUDE REGEX "/(generation|trace|training)/|/(file_loaders|replaceable|instance|program_file)\\.cpp")
  list(FILTER sources EXCLUDE REGEX "^runtime/(platform|bindings)/")
  foreach(name bare custom_kernels run values)
    list(APPEND sources runtime/bindings/c/${name}.cpp)
  endforeach()
  foreach(name crc32 entropy multipliers processor)
    list(APPEND sources runtime/platform/${name}.cpp)
  endforeach()
  list(REMOVE_ITEM common_flags -O2 -fPIC)
  list(APPEND runtime_flags -DRUSHLIGHT_BARE -D_DEFAULT_SOURCE -fno-threadsafe-statics)
endif()
list(FILTER sources EXCLUDE REGEX "^runtime/platform/.*/")
file(GLOB system_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} runtime/platform/${system}/*.cpp)
list(APPEND sources ${system_sources})

set(programs "")
set(language_models "")
foreach(program IN LISTS RUSHLIGHT_PROGRAMS)
  cmake_path(ABSOLUTE_PATH program BASE_DIRECTORY ${CMAKE_SOURCE_DIR})
  list(APPEND programs ${program})
  file(STRINGS ${program} record_key LIMIT_COUNT 1 REGEX "^rushlight\\.text$")
  list(APPEND language_models ${record_key})
endforeach()
# Python's extension always needs the engine.
if(programs AND NOT language_models AND NOT SKBUILD_PROJECT_NAME STREQUAL "rushlight")
  list(FILTER sources EXCLUDE REGEX "/generation/")
endif()

add_library(rushlight_objects OBJECT ${sources})
target_compile_features(rushlight_objects PUBLIC cxx_std_17)
target_compile_options(rushlight_objects PRIVATE ${common_flags} ${runtime_flags})
target_include_directories(rushlight_objects PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(rushlight_objects SYSTEM PUBLIC ${headers})
if(system STREQUAL "bare")
  add_library(Threads::Threads INTERFACE IMPORTED)
elseif(NOT EMSCRIPTEN)
  find_package(Threads REQUIRED)
  target_link_libraries(rushlight_objects PUBLIC Threads::Threads)
endif()

# Checking a file, linking its methods and wording errors take much of the core's code, and almost none of its time.
list(FILTER sources INCLUDE REGEX "^runtime/(loader/|core/(kernel|result)|generation/description|executor/(link|prepare|values))")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -Os)

if(RUSHLIGHT_SIMD)
  if(NOT RUSHLIGHT_SIMD MATCHES "^(SSE2|SSE4|AVX2|AVX3)$")
    message(FATAL_ERROR "RUSHLIGHT_SIMD must be SSE2, SSE4, AVX2 or AVX3, not ${RUSHLIGHT_SIMD}")
  endif()
  target_compile_definitions(rushlight_objects PUBLIC RUSHLIGHT_SIMD=${RUSHLIGHT_SIMD})
endif()

if(programs)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${programs})
  rushlight_find_flatc()
  execute_process(
    COMMAND sh ${PROJECT_SOURCE_DIR}/tools/list_operators ${RUSHLIGHT_FLATC} ${programs}
    OUTPUT_VARIABLE operators
    COMMAND_ERROR_IS_FATAL ANY)
  # Written only when the list changes, so that new weights rebuild nothing.
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/selection/operators.inc CONTENT "@operators@" @ONLY)
  target_include_directories(rushlight_objects PRIVATE ${PROJECT_BINARY_DIR}/selection)
  target_compile_definitions(rushlight_objects PRIVATE RUSHLIGHT_OPERATOR_LIST="operators.inc")
endif()
