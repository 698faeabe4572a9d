# rushlight::rushlight (static), rushlight::shared and the runner.

# Users write <rushlight/rushlight.h>, whether or not the project is installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/runtime/api ${PROJECT_BINARY_DIR}/include/rushlight SYMBOLIC)

# What a C linker leaves out.
set(cxx_libraries ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_libraries INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")

function(rushlight_publish library)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME rushlight)
  # An app whose project has only C would refuse a feature of C++.
  target_compile_features(${library} INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_17>)
  target_include_directories(${library} SYSTEM INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
endfunction()

add_library(rushlight_static STATIC $<TARGET_OBJECTS:rushlight_objects>)
target_link_libraries(rushlight_static INTERFACE Threads::Threads ${cxx_libraries} ${drop_unused_code})
set_target_properties(rushlight_static PROPERTIES EXPORT_NAME rushlight)
add_library(rushlight::rushlight ALIAS rushlight_static)
rushlight_publish(rushlight_static)
if(system STREQUAL "bare")
  return()
endif()

add_library(rushlight_shared SHARED $<TARGET_OBJECTS:rushlight_objects>)
target_link_libraries(rushlight_shared PRIVATE Threads::Threads ${drop_unused_code})
if(NOT APPLE)
  target_link_options(rushlight_shared PRIVATE
    $<$<NOT:$<PLATFORM_ID:Windows>>:-Wl$<COMMA>-z$<COMMA>defs> "-Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
endif()
set_target_properties(rushlight_shared PROPERTIES
  EXPORT_NAME shared VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
add_library(rushlight::shared ALIAS rushlight_shared)
rushlight_publish(rushlight_shared)

file(GLOB runner_sources CONFIGURE_DEPENDS runtime/runner/*.cpp)
add_executable(rushlight-run ${runner_sources})
target_compile_options(rushlight-run PRIVATE ${common_flags} ${runtime_flags})
target_include_directories(rushlight-run PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(rushlight-run PRIVATE rushlight_static)

if(NOT RUSHLIGHT_INSTALL)
  # An app's build then makes only what it links.
  set_target_properties(rushlight_shared rushlight-run PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
