#pragma once

#include <string>
#include <vector>

#include "runtime/api/rushlight.h"

// NumPy's .npy files. Each function returns what went wrong, or an empty string.
namespace rushlight::runner {

struct Array {
  // A view of this array. If `kind` is not a tensor's, the one element of a 0-d array.
  rushlight_value as(int32_t kind);

  rushlight_value tensor = {};  // Without its pointers. A string has the kind of one.
  std::vector<int64_t> strides;
  std::string bytes;
};

std::string read_npy(const std::string& path, Array& array);
// A tensor must be in row-major order. Another value becomes a 0-d array, and None an empty one.
std::string write_npy(const std::string& path, const rushlight_value& value);

}  // namespace rushlight::runner
