#pragma once

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "runtime/core/result.h"
#include "runtime/core/span.h"
#include "runtime/loader/data_loader.h"

// Safe ways to read a FlatBuffer, in which any field may be absent.
namespace rushlight {

static_assert(FLATBUFFERS_LITTLEENDIAN, "tensors and lists are used as the file has them");

// A vector of tables or strings, which is empty if it is absent.
template <class T>
class Tables {
 public:
  using Vector = flatbuffers::Vector<flatbuffers::Offset<T>>;
  struct Iterator {
    const T& operator*() const { return *vector->Get(index); }
    void operator++() { ++index; }
    bool operator!=(const Iterator& other) const { return index != other.index; }

    const Vector* vector;
    flatbuffers::uoffset_t index;
  };

  explicit Tables(const Vector* vector) : vector_(vector), size_(vector == nullptr ? 0 : vector->size()) {}
  size_t size() const { return size_; }
  const T& operator[](size_t i) const { return *vector_->Get(static_cast<flatbuffers::uoffset_t>(i)); }
  Iterator begin() const { return {vector_, 0}; }
  Iterator end() const { return {vector_, size_}; }

 private:
  const Vector* vector_;
  flatbuffers::uoffset_t size_;
};

template <class T>
Tables<T> items(const flatbuffers::Vector<flatbuffers::Offset<T>>* vector) {
  return Tables<T>(vector);
}

template <class T>
Span<const T> items(const flatbuffers::Vector<T>* vector) {
  return vector == nullptr ? Span<const T>() : Span<const T>(vector->data(), vector->size());
}

inline Bytes bytes_of(const flatbuffers::Vector<uint8_t>* vector) {
  return {reinterpret_cast<const std::byte*>(items(vector).data()), items(vector).size()};
}

inline std::string_view text(const flatbuffers::String* string) {
  return string == nullptr ? std::string_view() : std::string_view(string->c_str(), string->size());
}

// The verifier aligns a vector's length, which is not enough for items of eight bytes.
template <class T>
Status check_alignment(Span<const T> numbers) {
  RL_REQUIRE(numbers.empty() || is_aligned(numbers.data(), sizeof(T)), InvalidProgram, "a list is misaligned");
  return {};
}

// The root table of `bytes`, or null if they are not a sound FlatBuffer of that kind.
template <class Root>
const Root* verified_root(Bytes bytes, const char* identifier) {
  if (bytes.size() < 12 || bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE || !is_aligned(bytes.data(), 8)) return nullptr;
  // Tables can be shared, so a limit on visits is what keeps the time in proportion to the size.
  const auto max_tables = static_cast<flatbuffers::uoffset_t>(std::max<size_t>(bytes.size(), 1 << 20));
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), 64, max_tables);
  return verifier.VerifyBuffer<Root>(identifier) ? flatbuffers::GetRoot<Root>(bytes.data()) : nullptr;
}

// For the fixed headers that files have before their FlatBuffer's tables.
template <class T>
T number_at(Bytes header, size_t offset) {
  T number;
  std::memcpy(&number, header.data() + offset, sizeof number);
  return number;
}

inline std::string_view tag_at(Bytes header, size_t offset) {
  return {reinterpret_cast<const char*>(header.data()) + offset, 4};
}

}  // namespace rushlight
