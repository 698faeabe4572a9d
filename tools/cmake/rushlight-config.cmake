include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/rushlight-targets.cmake")

# The wheel has no static library.
if(NOT TARGET rushlight::rushlight)
  add_library(rushlight::rushlight ALIAS rushlight::shared)
endif()
