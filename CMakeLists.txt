# Builds the libraries and the runner for C and C++ programs (docs/embedding.md), and the wheel.
# Development and tests use the BUCK files (docs/contributing.md).
cmake_minimum_required(VERSION 3.25)
file(STRINGS src/rushlight/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(rushlight VERSION ${version} LANGUAGES CXX DESCRIPTION "Runs exported PyTorch models on a CPU")

set(RUSHLIGHT_PROGRAMS "" CACHE STRING "Keep only the operators that these .pte files use")
set(RUSHLIGHT_SIMD "" CACHE STRING "On x86-64, compile for this instruction set alone: SSE2, SSE4, AVX2 or AVX3")
option(RUSHLIGHT_INSTALL "Install the libraries, their headers and the runner" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

find_package(Threads REQUIRED)
include(third_party/dependencies.cmake)
include(tools/cmake/headers.cmake)
include(tools/cmake/objects.cmake)
include(tools/cmake/libraries.cmake)

set(installed_libraries rushlight_static rushlight_shared)
set(installed_programs rushlight-run)
if(SKBUILD_PROJECT_NAME STREQUAL "rushlight")
  include(tools/cmake/wheel.cmake)
endif()
if(RUSHLIGHT_INSTALL)
  include(tools/cmake/install.cmake)
endif()
