#pragma once

#include <cstddef>
#include <utility>

#include "runtime/core/result.h"
#include "runtime/core/span.h"
#include "runtime/platform/mapping.h"

namespace rushlight {

// A regular file, open for reading.
class File {
 public:
  static Result<File> open(const char* path);
  // Takes over a descriptor.
  File(int descriptor, size_t size) : descriptor_(descriptor), size_(size) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), size_(other.size_) {}
  ~File();

  int descriptor() const { return descriptor_; }
  size_t size() const { return size_; }
  // Fills `buffer`, or fails.
  Status read(size_t offset, Span<std::byte> buffer) const;
  // All of the file, read-only. The mapping does not need the file to stay open.
  Result<Mapping> map() const;

 private:
  int descriptor_;
  size_t size_;
};

}  // namespace rushlight
