#include "runtime/kernels/loops/plane.h"

#include <cstring>

#include "runtime/compute/vecmath/halves.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/loops/elements.h"
#include "runtime/kernels/loops/vectorized.h"

namespace rushlight::kernels {
namespace {

// A loop over fewer elements than this costs more to start than to run.
constexpr int64_t kShortRow = 8;

constexpr DTypeSet kCastTo = kInexact | DTypeSet{DType::Bool,  DType::UInt8, DType::UInt64, DType::Int8,
                                                 DType::Int16, DType::Int32, DType::Int64};

template <class To, class From>
void convert_row(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t n) {
  // Only the casts that the drivers make all the time are worth the bytes of a vector loop.
  constexpr bool kCommon = kComputedReals.has(kDTypeOf<To>) || kComputedReals.has(kDTypeOf<From>);
  if constexpr (std::is_same_v<To, From>) {
    if (to_stride == 1 && from_stride == 1) {
      std::memmove(to, from, n * sizeof(To));
      return;
    }
    if (to_stride == 1 && from_stride == 0) {
      const To value = *from;
      return vectorized([=] {
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) to[i] = value;
      });
    }
    if (to_stride == 1 && from_stride == -1) {
#pragma omp simd
      for (int64_t i = 0; i < n; ++i) to[i] = from[-i];
      return;
    }
  } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, Float16>) {
    if (to_stride == 1 && from_stride == 1) return compute::widen_halves(&from->bits, to, n);
  } else if constexpr (std::is_same_v<To, Float16> && std::is_same_v<From, float>) {
    if (to_stride == 1 && from_stride == 1) return compute::narrow_to_halves(from, &to->bits, n);
  } else if constexpr (std::is_same_v<To, BFloat16> && std::is_same_v<From, float>) {
    if (to_stride == 1 && from_stride == 1) return compute::narrow_to_bfloat16(from, &to->bits, n);
  } else if constexpr (kIsComplex<To> && kIsComplex<From>) {
    if (to_stride == 1 && from_stride == 1) {
      return convert_row(reinterpret_cast<typename To::value_type*>(to), 1,
                         reinterpret_cast<const typename From::value_type*>(from), 1, 2 * n);
    }
  } else if constexpr (kCommon && !kIsComplex<To> && !kIsComplex<From>) {
    if (to_stride == 1 && from_stride == 1) {
      return vectorized([=] {
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) to[i] = cast<To>(from[i]);
      });
    }
  }
  for (int64_t i = 0; i < n; ++i) to[i * to_stride] = cast<To>(from[i * from_stride]);
}

template <class To, class From>
[[gnu::noinline]] void convert_rows(const Plane& to, const Plane& from, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    convert_row(to.row<To>(row), to.stride, from.row<From>(row), from.stride, extent.columns);
  }
}

void convert_as_they_lie(const Plane& to, const Plane& from, Extent extent) {
  DType dtype = to.dtype;
  // A cast wraps around, so these two get the bits that their signed twins do.
  if (dtype != from.dtype && dtype == DType::UInt16) dtype = DType::Int16;
  if (dtype != from.dtype && dtype == DType::UInt32) dtype = DType::Int32;
  if (dtype != from.dtype) {
    dispatch<kCastTo>(dtype, [&](auto to_zero) {
      dispatch<kAllDTypes>(from.dtype, [&](auto from_zero) {
        using To = decltype(to_zero);
        using From = decltype(from_zero);
        if constexpr (!std::is_same_v<To, From>) convert_rows<To, From>(to, from, extent);
      });
    });
  } else if (element_size(dtype) == sizeof(float) && to.stride == 1 && from.stride > 1 && from.row_stride == 1 &&
             extent.rows >= kShortRow) {
    compute::transpose(from.row<float>(0), from.stride, to.row<float>(0), to.row_stride, extent.columns, extent.rows);
  } else {
    dispatch_by_size(dtype, [&](auto zero) { convert_rows<decltype(zero), decltype(zero)>(to, from, extent); });
  }
}

void convert_in_long_rows(Plane to, Plane from, Extent extent) {
  const auto turn = [&] {
    to = to.transposed();
    from = from.transposed();
    extent = {extent.columns, extent.rows};
  };
  if (to.stride != 1 && to.row_stride == 1 && extent.rows > 1) turn();
  if (to.row_stride == to.stride * extent.columns && from.row_stride == from.stride * extent.columns) {
    extent = {1, extent.count()};
  }
  const bool is_rgb = to.stride == 1 && to.row_stride == 3 && from.row_stride == 1;  // `transpose` has a loop for it.
  if (extent.columns < kShortRow && extent.rows > extent.columns && !is_rgb) turn();

  convert_as_they_lie(to, from, extent);
}

}  // namespace

void convert(const Plane& to, const Plane& from, Extent extent) {
  if (extent.count() == 0) return;
  // Copying planes that were just filled in waits for all earlier stores, which would cost a staged row a third more.
  if (extent.rows == 1) return convert_as_they_lie(to, from, extent);
  convert_in_long_rows(to, from, extent);
}

void convert_via(DType via, const Plane& to, const Plane& from, Extent extent) {
  if (via == from.dtype || via == to.dtype) {
    convert(to, from, extent);
    return;
  }
  Block block;
  const Plane middle = Plane::packed(block.bytes, via, extent);
  convert(middle, from, extent);
  convert(to, middle, extent);
}

}  // namespace rushlight::kernels
