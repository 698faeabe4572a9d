# With Emscripten: rushlight.wasm, and rushlight-relaxed.wasm for hosts that have relaxed SIMD. Neither has Emscripten's
# JavaScript; runtime/bindings/js has ours. Their memory is always shared, which a lone thread may have on any page.

set(wasm_flags -msimd128 -sSHARED_MEMORY -fno-pic)
target_compile_options(rushlight_objects PRIVATE ${wasm_flags})
add_library(rushlight_static STATIC $<TARGET_OBJECTS:rushlight_objects>)

function(rushlight_wasm_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_compile_options(${name} PRIVATE ${common_flags} ${runtime_flags} ${wasm_flags})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${headers})
endfunction()
rushlight_wasm_objects(rushlight_exports runtime/bindings/js/exports.cpp)

# Only these differ with relaxed SIMD. They come first, so the linker leaves the library's copies where they are.
get_target_property(relaxed_sources rushlight_objects SOURCES)
list(FILTER relaxed_sources INCLUDE REGEX "runtime/(compute/|platform/processor)")
rushlight_wasm_objects(rushlight_relaxed ${relaxed_sources})
target_compile_options(rushlight_relaxed PRIVATE -mrelaxed-simd)

# As runtime/bindings/js/src/worker/exports.ts declares them.
set(exports error nbytes load run num_outputs output free_outputs reset state_size snapshot restore seed
  engine_load engine_metadata engine_describe engine_start stream_next stream_logprobs stream_progress stream_free
  js_describe js_create_file js_expect_thread js_serve_as_thread)
list(TRANSFORM exports PREPEND rushlight_)
list(APPEND exports malloc free __stack_pointer __tls_size __wasm_init_tls)
list(TRANSFORM exports PREPEND -Wl,--export=)

# With the stack first, an overflow traps and overwrites nothing.
set(link_flags ${exports} -O2 -msimd128 -fno-exceptions --no-entry --oformat=bare -Wno-experimental -sSTRICT
  -sSHARED_MEMORY -sIMPORTED_MEMORY -sALLOW_MEMORY_GROWTH -sINITIAL_MEMORY=4MB -sMAXIMUM_MEMORY=4GB
  -sSTACK_SIZE=2MB -Wl,--stack-first -Wl,--compress-relocations,--strip-all)
add_executable(rushlight $<TARGET_OBJECTS:rushlight_exports>)
add_executable(rushlight-relaxed $<TARGET_OBJECTS:rushlight_exports> $<TARGET_OBJECTS:rushlight_relaxed>)
foreach(program rushlight rushlight-relaxed)
  set_target_properties(${program} PROPERTIES SUFFIX .wasm)
  target_link_libraries(${program} PRIVATE rushlight_static)
  target_link_options(${program} PRIVATE ${link_flags})
endforeach()
