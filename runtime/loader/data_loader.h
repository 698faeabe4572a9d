#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/result.h"
#include "runtime/core/span.h"

namespace rushlight {

using Bytes = Span<const std::byte>;

// What some bytes of a file are for, in case a loader keeps the kinds in different memory.
enum class SegmentKind : uint8_t { Program, Constant, Backend, Mutable, Named };

// The source of one file's bytes. Any thread may call it.
class DataLoader {
 public:
  virtual size_t size() const = 0;

  // The bytes stay readable and unchanged for as long as the loader lasts.
  Result<Bytes> load(uint64_t offset, uint64_t size, SegmentKind kind);
  Status load_into(uint64_t offset, Span<std::byte> buffer, SegmentKind kind);

  // A hint that these bytes will not be read for a long time. They may be another loader's.
  virtual void release(Bytes /*bytes*/) {}
  // As crc32(), of bytes that `load` gave. A loader may have threads for it.
  virtual uint32_t crc32_of(Bytes bytes, uint32_t previous);

 protected:
  ~DataLoader() = default;

 private:
  // Both get a range that is within the file and not empty.
  virtual Result<const std::byte*> fetch(size_t offset, size_t size, SegmentKind kind) = 0;
  virtual Status fetch_into(size_t offset, Span<std::byte> buffer, SegmentKind kind);

  Status check_range(uint64_t offset, uint64_t size) const;
};

// A file that is already in the caller's memory, on a multiple of 16 bytes. A multiple of 64 is faster.
class BufferLoader : public DataLoader {
 public:
  explicit BufferLoader(Bytes bytes) : bytes_(bytes) {}
  size_t size() const override { return bytes_.size(); }

 private:
  Result<const std::byte*> fetch(size_t offset, size_t /*size*/, SegmentKind /*kind*/) override {
    return bytes_.data() + offset;
  }

  Bytes bytes_;
};

// Whether `size` bytes from `offset` lie within `total` bytes. Cannot overflow.
constexpr bool fits(uint64_t offset, uint64_t size, uint64_t total) {
  return offset <= total && size <= total - offset;
}

inline bool is_aligned(const void* address, size_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

}  // namespace rushlight
