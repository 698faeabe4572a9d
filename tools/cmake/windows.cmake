# What a build for Windows adds to the targets: see docs/systems.md.

set(windows_targets rushlight_objects rushlight-run)
if(TARGET _native)
  list(APPEND windows_targets _native)
endif()
foreach(target IN LISTS windows_targets)
  # GCC can't align the stack for AVX on Windows, yet spills with aligned moves (its bug 54412). The assembler mends them.
  target_compile_options(${target} PRIVATE -Wa,-mbig-obj $<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
  target_compile_definitions(${target} PRIVATE RUSHLIGHT_STATIC _WIN32_WINNT=0x0A00)
endforeach()
target_compile_definitions(rushlight_static INTERFACE RUSHLIGHT_STATIC)

# So that nothing needs MinGW's own DLLs.
target_link_options(rushlight_objects INTERFACE -static)
target_link_options(rushlight-run PRIVATE -static)
# All symbols are those that exports.map lets through.
target_link_options(rushlight_shared PRIVATE -static -Wl,--export-all-symbols,--output-def,rushlight.def)
set_target_properties(rushlight_shared PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)

# GNU's import library is an archive of objects. LLVM writes Microsoft's own format, which both linkers read.
find_program(RUSHLIGHT_LLD_LINK lld-link NO_CMAKE_FIND_ROOT_PATH)
if(RUSHLIGHT_LLD_LINK)
  add_custom_command(TARGET rushlight_shared POST_BUILD VERBATIM
    COMMAND ${RUSHLIGHT_LLD_LINK} /machine:x64 /def:rushlight.def /out:rushlight.dll
      /implib:$<TARGET_LINKER_FILE:rushlight_shared>)
endif()

# The parts of MinGW that are linked in ask for their notices to be passed on.
set(RUSHLIGHT_MINGW_LICENSES "" CACHE PATH "The licences of conda-forge's MinGW packages")
if(RUSHLIGHT_INSTALL AND RUSHLIGHT_MINGW_LICENSES)
  foreach(part crt winpthreads)
    install(DIRECTORY ${RUSHLIGHT_MINGW_LICENSES}/mingw-w64-ucrt-x86_64-${part}-git/ DESTINATION licenses/mingw-w64-${part})
  endforeach()
endif()
