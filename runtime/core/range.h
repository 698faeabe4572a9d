#pragma once

#include <algorithm>
#include <cstdint>

// Cutting work into tasks.
namespace rushlight {

// For b > 0.
constexpr int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  Range shifted(int64_t by) const { return {begin + by, end + by}; }
};

// One of `parts` ranges that cover [0, count), and differ in size by at most one.
inline Range part_of(int64_t count, int64_t parts, int64_t part) {
  const int64_t least = count / parts;
  const int64_t longer = count % parts;
  const int64_t begin = part * least + std::min(part, longer);
  return {begin, begin + least + (part < longer ? 1 : 0)};
}

}  // namespace rushlight
