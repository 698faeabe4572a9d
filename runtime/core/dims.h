#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace rushlight {

inline constexpr int kMaxRank = 16;  // The format's limit.

// One number for each axis of a tensor: sizes, strides or an order of axes.
class Dims {
 public:
  // In halves, because GCC clears a longer block with `rep stos`, which took 16 ns instead of 2 on Zen 5.
  Dims() {
    std::memset(items_, 0, sizeof items_ / 2);
    std::memset(items_ + kMaxRank / 2, 0, sizeof items_ / 2);
  }
  Dims(std::initializer_list<int64_t> items) : Dims() {
    for (int64_t item : items) push_back(item);
  }
  static Dims filled(int size, int64_t item) {
    Dims dims;
    while (dims.size() < size) dims.push_back(item);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* begin() { return items_; }
  int64_t* end() { return items_ + size_; }
  const int64_t* begin() const { return items_; }
  const int64_t* end() const { return items_ + size_; }
  int64_t& operator[](int64_t i) { return items_[i]; }
  int64_t operator[](int64_t i) const { return items_[i]; }
  int64_t& back() { return items_[size_ - 1]; }
  int64_t back() const { return items_[size_ - 1]; }

  // The caller checks size() against kMaxRank before it adds an item.
  void push_back(int64_t item) {
    assert(size_ < kMaxRank);
    items_[size_++] = item;
  }
  void insert(int at, int64_t item) {
    assert(size_ < kMaxRank);
    std::copy_backward(begin() + at, end(), end() + 1);
    items_[at] = item;
    ++size_;
  }
  void erase(int at) {
    std::copy(begin() + at + 1, end(), begin() + at);
    --size_;
  }

  bool operator==(const Dims& other) const {
    // With a predicate this stays a short loop, and does not become a call of memcmp.
    return std::equal(begin(), end(), other.begin(), other.end(), [](int64_t a, int64_t b) { return a == b; });
  }
  bool operator!=(const Dims& other) const { return !(*this == other); }

 private:
  int64_t items_[kMaxRank];
  int size_ = 0;
};

// The dim order of a contiguous tensor.
inline Dims row_major(int rank) {
  Dims order;
  while (order.size() < rank) order.push_back(order.size());
  return order;
}

}  // namespace rushlight
