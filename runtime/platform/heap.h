#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/allocator.h"
#include "runtime/platform/mapping.h"

namespace rushlight {

// An allocator over the system's memory, all of which it frees on destruction. Alignments go up to a page.
class HeapAllocator final : public Allocator {
 public:
  explicit HeapAllocator(size_t limit = SIZE_MAX) : limit_(limit) {}
  HeapAllocator(const HeapAllocator&) = delete;
  HeapAllocator& operator=(const HeapAllocator&) = delete;
  ~HeapAllocator();

  Result<std::byte*> allocate(size_t bytes, size_t alignment) override { return take(bytes, alignment, Usage::Dense); }
  // The same heap under the same limit, for memory of which little may be touched.
  Allocator& sparse() { return sparse_; }
  // Zeroes one whole allocation, without touching the pages of a large one where the system allows.
  static void clear(Span<std::byte> allocation);
  size_t used() const { return used_; }

 private:
  struct Block;
  class Sparse final : public Allocator {
   public:
    explicit Sparse(HeapAllocator& heap) : heap_(heap) {}
    Result<std::byte*> allocate(size_t bytes, size_t alignment) override {
      return heap_.take(bytes, alignment, Usage::Sparse);
    }

   private:
    HeapAllocator& heap_;
  };

  Result<std::byte*> take(size_t bytes, size_t alignment, Usage usage);

  size_t limit_;
  size_t used_ = 0;
  Block* newest_ = nullptr;
  Sparse sparse_{*this};
};

}  // namespace rushlight
