#pragma once

#include <cstddef>
#include <utility>

#include "runtime/core/result.h"
#include "runtime/core/span.h"

namespace rushlight {

// How much of some memory its user expects to touch.
enum class Usage : uint8_t {
  Dense,   // All of it, so it gets huge pages, which fault less and miss the TLB less.
  Sparse,  // Perhaps little, as with tensors planned at their upper bounds. It costs only the pages touched.
};

// Whole pages of address space, which are given back on destruction.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  // At least `size` bytes of zeros, which take no memory until they are touched.
  static Result<Mapping> zeroed(size_t size, Usage usage);

  Span<std::byte> bytes() const { return bytes_; }

  // Takes the whole pages of `part` out of memory, if it lies within this mapping. Those of a file come back when
  // they are next read; others would read as zeros.
  void evict(Span<const std::byte> part) const;

 private:
  friend class File;
  explicit Mapping(Span<std::byte> bytes) : bytes_(bytes) {}

  Span<std::byte> bytes_;
};

// Makes the start of a zeroed mapping read as zeros again, up to a whole page, and gives its memory back.
// Returns false if the system cannot.
bool discard_pages(Span<std::byte> start);

}  // namespace rushlight
