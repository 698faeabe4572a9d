#include "runtime/platform/heap.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

namespace rushlight {
namespace {

// From this size on, memory is mapped, so that it is zeroed only where it is touched.
constexpr size_t kMappedSize = size_t{128} << 10;

}  // namespace

// The memory is either `pages`, or follows this header.
struct HeapAllocator::Block {
  Block* previous;
  Mapping pages;
};

HeapAllocator::~HeapAllocator() {
  while (newest_ != nullptr) {
    Block* const block = std::exchange(newest_, newest_->previous);
    block->~Block();
    std::free(block);
  }
}

void HeapAllocator::clear(Span<std::byte> allocation) {
  if (allocation.size() < kMappedSize || !discard_pages(allocation)) {
    std::fill(allocation.begin(), allocation.end(), std::byte{0});
  }
}

Result<std::byte*> HeapAllocator::take(size_t bytes, size_t alignment, Usage usage) {
  RL_REQUIRE(bytes <= limit_ - used_, OutOfMemory,
             "{} bytes are needed on top of {}, which is over the memory limit of {}", bytes, used_, limit_);
  const bool mapped = bytes >= kMappedSize;
  RL_ASSIGN(Mapping pages, Mapping::zeroed(mapped ? bytes : 0, usage));
  size_t room = mapped ? 0 : bytes + alignment;
  void* const memory = std::calloc(1, sizeof(Block) + room);
  RL_REQUIRE(memory != nullptr, OutOfMemory, "the system has no room for {} more bytes", bytes);
  newest_ = new (memory) Block{newest_, std::move(pages)};
  used_ += bytes;
  void* start = newest_ + 1;
  return mapped ? newest_->pages.bytes().data() : static_cast<std::byte*>(std::align(alignment, bytes, start, room));
}

}  // namespace rushlight
