#pragma once

#include <cstdint>

#include "runtime/core/dtype.h"
#include "runtime/core/function_ref.h"

// Pools the rows of a table that some indices name, without a copy of them.
namespace rushlight::compute {

enum class BagMode : uint8_t { Sum, Mean, Max };

struct Bags {
  const void* table = nullptr;
  DType dtype = DType::Float32;  // Or a float of 16 bits.
  int64_t width = 0;
  const int64_t* indices = nullptr;  // Of all bags, and all within the table.
  int64_t count = 0;
  const float* weights = nullptr;  // For sums: one for each index, or null.
  int64_t padding_index = -1;      // Its row is left out.
  bool is_gathered = false;        // The table has a row for each of the indices, in their order.
  BagMode mode = BagMode::Sum;
};

// Of the indices from `begin` up to `end`, in order. With no rows it gives zeros. A long bag asks `must_stop`.
void pool_bag(const Bags& bags, int64_t begin, int64_t end, float* out, FunctionRef<bool()> must_stop);

}  // namespace rushlight::compute
