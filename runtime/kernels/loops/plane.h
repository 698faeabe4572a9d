#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/dtype.h"

namespace rushlight::kernels {

struct Extent {
  int64_t rows;
  int64_t columns;

  int64_t count() const { return rows * columns; }
};

// Rows and columns of elements somewhere in memory. Strides are in elements.
struct Plane {
  void* data;
  DType dtype;
  int64_t row_stride;
  int64_t stride;

  static Plane packed(void* data, DType dtype, Extent extent) { return {data, dtype, extent.columns, 1}; }

  template <class T>
  T* row(int64_t index) const {
    return static_cast<T*>(data) + index * row_stride;
  }
  Plane from_column(int64_t column) const {
    const int64_t bytes = column * stride * static_cast<int64_t>(element_size(dtype));
    return {static_cast<std::byte*>(data) + bytes, dtype, row_stride, stride};
  }
  Plane transposed() const { return {data, dtype, stride, row_stride}; }
  bool is_packed(Extent extent) const {
    return (stride == 1 || extent.columns == 1) && (row_stride == extent.columns || extent.rows == 1);
  }
};

// The most bytes that a driver stages at once for one operand. A few such blocks stay in the L1 cache.
inline constexpr size_t kBlockBytes = 4096;

struct Block {
  alignas(64) std::byte bytes[kBlockBytes];
};

// Copies elements, casting them if the dtypes differ. Every conversion in the library happens here.
void convert(const Plane& to, const Plane& from, Extent extent);

// The same, but the elements first become `via`, with whatever that loses. They must fit a Block as `via`.
void convert_via(DType via, const Plane& to, const Plane& from, Extent extent);

}  // namespace rushlight::kernels
