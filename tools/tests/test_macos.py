"""Links the library for macOS on Arm. Nothing here can run it."""

import re
import struct

from rushlight.tools.devkit.zig import MACOS, compiler_for
from rushlight.tools.tests.checkout import CHECKOUT, build_with_cmake

MACH_O, ARM64, EXECUTABLE, LIBRARY = 0xFEEDFACF, 0x0100000C, 2, 6


def kind_of(path):
    return struct.unpack_from("<II4xI", path.read_bytes())


def test_the_library_links_and_an_app_finds_all_of_the_c_api_in_it(tmp_path):
    names = re.findall(r"RUSHLIGHT_API [^(;]*\b(rushlight_\w+)\(", (CHECKOUT / "runtime/api/rushlight.h").read_text())
    assert "rushlight_load" in names
    addresses = ", ".join(f"(void*){name}" for name in names)
    (tmp_path / "app.cpp").write_text(f"""
        #include <rushlight/rushlight.hpp>
        void* volatile functions[] = {{{addresses}}};
        int main(int count, char** words) {{ rushlight::Module module(words[1]); return !functions[count]; }}
    """)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app CXX)
        add_subdirectory("{CHECKOUT}" rushlight)
        add_executable(app app.cpp)
        target_link_libraries(app PRIVATE rushlight::shared)
    """)
    # CMake insists on Apple's install_name_tool, which only an install would use.
    cross = [
        "-DCMAKE_SYSTEM_NAME=Darwin",
        f"-DCMAKE_CXX_COMPILER={compiler_for(MACOS)}",
        "-DCMAKE_INSTALL_NAME_TOOL=false",
    ]
    build = build_with_cmake(tmp_path, tmp_path / "build", *cross, "-DCMAKE_BUILD_TYPE=Release", targets=["app"])
    assert kind_of(build / "rushlight/librushlight.dylib") == (MACH_O, ARM64, LIBRARY)
    assert kind_of(build / "app") == (MACH_O, ARM64, EXECUTABLE)
