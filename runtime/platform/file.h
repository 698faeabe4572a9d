#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "runtime/core/allocator.h"
#include "runtime/core/result.h"
#include "runtime/core/span.h"
#include "runtime/platform/mapping.h"

namespace rushlight {

// Fills `buffer`, or fails.
Status read_at(int descriptor, uint64_t offset, Span<std::byte> buffer);

// A stretch of a file that the caller has open, such as an asset within an Android package.
struct FilePart {
  int descriptor;
  uint64_t offset;
  uint64_t size;  // 0 for the rest of the file.
};

// A regular file or a part of one, open for reading.
class File {
 public:
  static Result<File> open(const char* path);
  // With a descriptor of its own. The caller's keeps its position.
  static Result<File> open(FilePart part);
  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), start_(other.start_), size_(other.size_) {}
  ~File();  // NOLINT(performance-trivially-destructible): only in WebAssembly is there nothing to close.

  int descriptor() const { return descriptor_; }
  uint64_t start() const { return start_; }
  size_t size() const { return size_; }
  Status read(size_t offset, Span<std::byte> buffer) const { return read_at(descriptor_, start_ + offset, buffer); }
  // Read-only, from the page in which it starts to its last byte. The mapping does not need the file to stay open.
  Result<Mapping> map() const;

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  // Of a file that has `whole` bytes.
  Status select(uint64_t offset, uint64_t size, uint64_t whole) {
    RL_REQUIRE(offset <= whole && size <= whole - offset, InvalidArgument,
               "expected {} bytes from byte {}, but the file has {}", size, offset, whole);
    if (size == 0) size = whole - offset;
    RL_REQUIRE(size <= kMaxBlockSize, OutOfMemory, "the file's {} bytes are more than the address space", size);
    start_ = offset;
    size_ = static_cast<size_t>(size);
    return {};
  }

  int descriptor_;
  uint64_t start_ = 0;
  size_t size_ = 0;
};

}  // namespace rushlight
