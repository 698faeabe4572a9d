#include "runtime/platform/mapping.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "runtime/core/allocator.h"

namespace rushlight {
namespace {

constexpr size_t kAlignment = 4096;
constexpr uint64_t kWasmPage = 65536;

}  // namespace

Mapping::~Mapping() { std::free(bytes_.data()); }

// WebAssembly maps nothing. But memory that the heap has only just grown into is zeros, and costs nothing untouched.
Result<Mapping> Mapping::zeroed(size_t size, Usage /*usage*/) {
  if (size == 0) return Mapping();
  RL_REQUIRE(size <= kMaxBlockSize, OutOfMemory, "{} bytes are more than the address space", size);
  const auto fresh = reinterpret_cast<uintptr_t>(sbrk(0));
  void* memory = nullptr;
  RL_REQUIRE(posix_memalign(&memory, kAlignment, size) == 0, OutOfMemory,
             "WebAssembly's memory has no room for {} more bytes", size);
  const auto start = reinterpret_cast<uintptr_t>(memory);
  if (start < fresh) std::memset(memory, 0, std::min<size_t>(size, fresh - start));
  return Mapping({static_cast<std::byte*>(memory), size});
}

void Mapping::evict(Span<const std::byte> /*part*/) const {}

bool discard_pages(Span<std::byte> /*start*/) { return false; }

}  // namespace rushlight

// What sbrk() calls, and Emscripten would do in JavaScript.
extern "C" int emscripten_resize_heap(size_t size) {
  const auto pages = static_cast<size_t>((size + rushlight::kWasmPage - 1) / rushlight::kWasmPage);
  const size_t had = __builtin_wasm_memory_size(0);
  return pages <= had || __builtin_wasm_memory_grow(0, pages - had) != SIZE_MAX;
}
