#include "runtime/core/value.h"

#include <cmath>

namespace rushlight {

int64_t Value::truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return INT64_MAX;
  return value <= -0x1p63 ? INT64_MIN : static_cast<int64_t>(value);
}

const char* kind_name(Value::Kind kind) {
  constexpr const char* kNames[] = {
      "None",     "an int",         "a bool",           "a float",         "a tensor",
      "a string", "a list of ints", "a list of floats", "a list of bools", "a list of tensors"};
  return kNames[static_cast<int>(kind)];
}

}  // namespace rushlight
