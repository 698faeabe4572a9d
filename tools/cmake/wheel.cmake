# What the wheel adds to the Python files: the extension, and for C programs the shared library alone.

# It has its own copy of the runtime, whose C++ it calls directly, so the library exports only the C API.
if(NOT (WIN32 AND CMAKE_CROSSCOMPILING))
  set(interpreter Interpreter)
endif()
find_package(Python REQUIRED COMPONENTS ${interpreter} Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_native NO_EXTRAS runtime/bindings/python/module.cpp)
target_compile_options(_native PRIVATE ${common_flags})
target_link_libraries(_native PRIVATE rushlight_objects ${drop_unused_code})
install(TARGETS _native DESTINATION runtime)

set(installed_libraries rushlight_shared)
set(installed_programs "")
set_target_properties(rushlight_static rushlight-run PROPERTIES EXCLUDE_FROM_ALL ON)
# A wheel can't hold the links that give a library its versioned names.
set_property(TARGET rushlight_shared PROPERTY VERSION)
set_property(TARGET rushlight_shared PROPERTY SOVERSION)
# As `rushlight paths` expects, on every system. The loader would not look there by itself.
set(CMAKE_INSTALL_LIBDIR lib)
if(NOT WIN32)
  set(pc_rpath " -Wl,-rpath,\${libdir}")
endif()
