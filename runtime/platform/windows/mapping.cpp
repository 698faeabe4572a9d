#include "runtime/platform/mapping.h"

#include "runtime/core/allocator.h"
#include "runtime/platform/windows/api.h"

namespace rushlight {

Mapping::~Mapping() {
  if (!bytes_.empty()) VirtualFree(bytes_.data(), 0, MEM_RELEASE);
}

// Committed pages count against the paging file at once, but take no memory until they are touched. Large pages need a
// privilege that users lack.
Result<Mapping> Mapping::zeroed(size_t size, Usage /*usage*/) {
  if (size == 0) return Mapping();
  RL_REQUIRE(size <= kMaxBlockSize, OutOfMemory, "{} bytes are more than the address space", size);
  void* const address = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  RL_REQUIRE(address != nullptr, OutOfMemory, "the system has no room for {} more bytes", size);
  return Mapping({static_cast<std::byte*>(address), size});
}

// Only decommitting gives zeros, and another process could take the room before the pages are committed again.
bool discard_pages(Span<std::byte> /*start*/) { return false; }

}  // namespace rushlight
