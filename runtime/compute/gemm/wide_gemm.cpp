#include "runtime/compute/gemm/wide_gemm.h"

#define RL_NEEDS_IEEE_754
#define HWY_TARGET_INCLUDE "runtime/compute/gemm/wide_gemm.cpp"
#include "runtime/compute/simd/foreach_target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// One vector of columns in `Rows` rows, and then the same for the rows that are left over.
template <class T, int Rows = 8>
void multiply_wide(const T* left, const T* right, T* out, int64_t rows, int64_t depth, int64_t columns) {
  const hn::ScalableTag<T> tag;
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(tag));
  const int64_t whole = rows / Rows * Rows;
  for (int64_t column = 0; column < columns; column += kCount) {
    const auto count = static_cast<size_t>(columns - column);
    for (int64_t row = 0; row < whole; row += Rows) {
      hn::Vec<decltype(tag)> sums[Rows];
      RL_UNROLL for (auto& sum : sums) sum = hn::Zero(tag);
      for (int64_t k = 0; k < depth; ++k) {
        const auto terms = hn::LoadN(tag, right + k * columns + column, count);
        RL_UNROLL for (int r = 0; r < Rows; ++r) {
          sums[r] = hn::MulAdd(hn::Set(tag, left[(row + r) * depth + k]), terms, sums[r]);
        }
      }
      RL_UNROLL for (int r = 0; r < Rows; ++r) hn::StoreN(sums[r], tag, out + (row + r) * columns + column, count);
    }
  }
  if constexpr (Rows > 1)
    multiply_wide<T, 1>(left + whole * depth, right, out + whole * columns, rows - whole, depth, columns);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void multiply_wide(const double* left, const double* right, double* out, int64_t rows, int64_t depth, int64_t columns) {
  RL_DISPATCH(multiply_wide<double>)(left, right, out, rows, depth, columns);
}

void multiply_wide(const int64_t* left, const int64_t* right, int64_t* out, int64_t rows, int64_t depth,
                   int64_t columns) {
  RL_DISPATCH(multiply_wide<int64_t>)(left, right, out, rows, depth, columns);
}

}  // namespace rushlight::compute
#endif
