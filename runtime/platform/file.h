#pragma once

#include <cstddef>
#include <utility>

#include "runtime/core/result.h"
#include "runtime/core/span.h"
#include "runtime/platform/mapping.h"

namespace rushlight {

// Fills `buffer`, or fails.
Status read_at(int descriptor, size_t offset, Span<std::byte> buffer);

// A regular file, open for reading.
class File {
 public:
  static Result<File> open(const char* path);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), size_(other.size_) {}
  ~File();

  int descriptor() const { return descriptor_; }
  size_t size() const { return size_; }
  Status read(size_t offset, Span<std::byte> buffer) const { return read_at(descriptor_, offset, buffer); }
  // All of the file, read-only. The mapping does not need the file to stay open.
  Result<Mapping> map() const;

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  size_t size_ = 0;
};

}  // namespace rushlight
