# Sets `headers` to a folder of those that are not committed: FlatBuffers', Highway's, nlohmann/json's and the schemas'.

# A source distribution has the folder, which was made below as it was packaged.
set(headers ${PROJECT_SOURCE_DIR}/third_party/include)
if(EXISTS ${headers})
  return()
endif()
set(headers ${PROJECT_BINARY_DIR}/headers)

if(SKBUILD_STATE STREQUAL "sdist")
  # The pinned releases, whatever the packager has installed.
  foreach(package flatbuffers libhwy nlohmann_json)
    rushlight_fetch(${package} "A source distribution can't be made without it.")
    file(COPY ${PROJECT_BINARY_DIR}/${package}/licenses/${package} DESTINATION ${headers}/licenses)
  endforeach()
  set(RUSHLIGHT_FLATC ${PROJECT_BINARY_DIR}/flatbuffers/bin/flatc)
  set(RUSHLIGHT_HIGHWAY_INCLUDE ${PROJECT_BINARY_DIR}/libhwy/include)
  set(RUSHLIGHT_JSON_INCLUDE ${PROJECT_BINARY_DIR}/nlohmann_json/include)
endif()
rushlight_find_flatc()
rushlight_find_highway()
rushlight_find_json()

# Copies, so that nothing else under those prefixes reaches the compiler.
cmake_path(GET RUSHLIGHT_FLATC PARENT_PATH bin)
file(REAL_PATH ${bin} bin)
file(COPY ${bin}/../include/flatbuffers/ DESTINATION ${headers}/flatbuffers NO_SOURCE_PERMISSIONS)
file(COPY ${RUSHLIGHT_HIGHWAY_INCLUDE}/hwy/ DESTINATION ${headers}/hwy NO_SOURCE_PERMISSIONS)
file(COPY ${RUSHLIGHT_JSON_INCLUDE}/nlohmann/ DESTINATION ${headers}/nlohmann NO_SOURCE_PERMISSIONS)

# Packaging only configures, so flatc runs now. A header that comes out the same keeps its time, and rebuilds nothing.
file(GLOB schemas CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schema/*.fbs)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schemas})
execute_process(COMMAND ${RUSHLIGHT_FLATC} --cpp --scoped-enums -o ${PROJECT_BINARY_DIR}/schema ${schemas}
  COMMAND_ERROR_IS_FATAL ANY)
foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM name)
  configure_file(${PROJECT_BINARY_DIR}/schema/${name}_generated.h ${headers}/schema/${name}_generated.h COPYONLY)
endforeach()
