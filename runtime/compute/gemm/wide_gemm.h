#pragma once

#include <cstdint>

namespace rushlight::compute {

// out = left * right, of contiguous [rows, depth] and [depth, columns], on the calling thread. Integers wrap around.
// Models seldom use these types, so there is no packing.
void multiply_wide(const double* left, const double* right, double* out, int64_t rows, int64_t depth, int64_t columns);
void multiply_wide(const int64_t* left, const int64_t* right, int64_t* out, int64_t rows, int64_t depth,
                   int64_t columns);

}  // namespace rushlight::compute
