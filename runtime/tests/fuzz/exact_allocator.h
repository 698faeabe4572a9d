#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime/core/allocator.h"
#include "runtime/loader/data_loader.h"

namespace rushlight::fuzz {

// Makes each allocation a block of just its size, so that a sanitizer sees any overrun.
class ExactAllocator final : public Allocator {
 public:
  ~ExactAllocator() {
    for (void* block : blocks_) std::free(block);
  }

  Result<std::byte*> allocate(size_t bytes, size_t alignment) override {
    RL_REQUIRE(bytes <= left_, OutOfMemory, "over the fuzzer's limit");
    left_ -= bytes;
    void* block = nullptr;
    RL_REQUIRE(posix_memalign(&block, std::max(alignment, sizeof block), bytes) == 0, OutOfMemory, "no memory");
    blocks_.push_back(block);
    return static_cast<std::byte*>(std::memset(block, 0, bytes));
  }

  Bytes copy(Bytes bytes) {
    Result<std::byte*> block = allocate(bytes.size(), kAlignment);
    if (!block.ok()) return {};
    std::copy(bytes.begin(), bytes.end(), *block);
    return {*block, bytes.size()};
  }

 private:
  size_t left_ = size_t{4} << 20;
  std::vector<void*> blocks_;
};

}  // namespace rushlight::fuzz
