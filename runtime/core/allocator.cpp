#include "runtime/core/allocator.h"

#include <cstring>
#include <memory>

namespace rushlight {

Result<std::byte*> BufferAllocator::allocate(size_t bytes, size_t alignment) {
  void* start = buffer_.data() + used_;
  size_t left = buffer_.size() - used_;
  RL_REQUIRE(std::align(alignment, bytes, start, left) != nullptr, OutOfMemory,
             "{} more bytes are needed, but {} of the buffer's {} are left", bytes, left, buffer_.size());
  used_ = buffer_.size() - left + bytes;
  return static_cast<std::byte*>(std::memset(start, 0, bytes));
}

}  // namespace rushlight
