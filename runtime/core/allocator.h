#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "runtime/core/result.h"
#include "runtime/core/span.h"

namespace rushlight {

// The most bytes in one block of memory. With 32-bit addresses a file can easily ask for more, so a size is worked out
// in 64 bits, and compared with this before it becomes a size_t.
inline constexpr uint64_t kMaxBlockSize = SIZE_MAX / 2;

// Hands out zeroed memory that lasts as long as the allocator does. Nothing is freed by itself.
class Allocator {
 public:
  static constexpr size_t kAlignment = 64;

  // `alignment` is a power of two. Fails with OutOfMemory.
  virtual Result<std::byte*> allocate(size_t bytes, size_t alignment) = 0;

  template <class T>
  Result<Span<T>> make_array(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    size_t bytes = 0;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may well be a pointer.
    RL_REQUIRE(!__builtin_mul_overflow(count, sizeof(T), &bytes), OutOfMemory, "{} items are too many", count);
    RL_ASSIGN(std::byte * memory, allocate(bytes, alignof(T)));
    T* items = reinterpret_cast<T*>(memory);
    for (size_t i = 0; i < count; ++i) new (static_cast<void*>(items + i)) T();
    return Span<T>(items, count);
  }

  // Constructs one object. Its destructor is the caller's to call.
  template <class T, class... Args>
  Result<T*> make(Args&&... args) {
    RL_ASSIGN(std::byte * memory, allocate(sizeof(T), alignof(T)));
    return new (memory) T(std::forward<Args>(args)...);
  }

 protected:
  ~Allocator() = default;
};

// An allocator over the caller's buffer, for programs that use no heap.
class BufferAllocator final : public Allocator {
 public:
  explicit BufferAllocator(Span<std::byte> buffer) : buffer_(buffer) {}
  Result<std::byte*> allocate(size_t bytes, size_t alignment) override;
  size_t used() const { return used_; }

 private:
  Span<std::byte> buffer_;
  size_t used_ = 0;
};

}  // namespace rushlight
