#pragma once

#include <algorithm>

#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/vectorized.h"

// Batches of matrices. Linear algebra works on row-major copies in float64 or complex128, a matrix to a thread.
namespace rushlight::kernels {

inline constexpr DTypeSet kMatrixDTypes = kComputedFloats | kComplex;
inline constexpr DTypeSet kWorkingDTypes = {DType::Float64, DType::Complex128};

template <class T>
struct Matrix {
  // Number `index` of a contiguous batch.
  static Matrix of(const Tensor& batch, int64_t index) {
    const int64_t rows = batch.size(batch.rank() - 2);
    const int64_t columns = batch.sizes().back();
    return {batch.data<T>() + index * rows * columns, rows, columns, columns};
  }

  T* operator[](int64_t row) const { return data + row * stride; }
  // What lies from there to the last row and column.
  Matrix corner(int64_t row, int64_t column) const {
    return {rows > row ? (*this)[row] + column : data, rows - row, columns - column, stride};
  }
  void swap_rows(int64_t a, int64_t b) const {
    if (a != b) std::swap_ranges((*this)[a], (*this)[a] + columns, (*this)[b]);
  }

  T* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

inline double conjugate(double x) { return x; }
inline Complex conjugate(Complex x) { return std::conj(x); }

// Runs a loop over `count` elements, which for a few is not worth the choice of an instruction set.
template <class T, class Loop>
void along_row(int64_t count, const Loop& loop) {
  if (kIsComplex<T> || count < 16) return loop();
  vectorized(loop);
}

// y += factor * x
template <class T>
void add_scaled(T* y, T factor, const T* x, int64_t count) {
  along_row<T>(count, [=] {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) y[i] += times(factor, x[i]);
  });
}

// The sum of conjugate(x) * y, in the same order with every instruction set.
template <class T>
T dot(const T* x, const T* y, int64_t count) {
  constexpr int kLanes = 16;
  const int64_t whole = count / kLanes * kLanes;
  T total = 0;
  if (whole > 0) {
    along_row<T>(count, [=, &total] {
      T sums[kLanes] = {};
      for (int64_t i = 0; i < whole; i += kLanes) {
#pragma omp simd
        for (int lane = 0; lane < kLanes; ++lane) sums[lane] += times(conjugate(x[i + lane]), y[i + lane]);
      }
      for (const T sum : sums) total += sum;
    });
  }
  for (int64_t i = whole; i < count; ++i) total += times(conjugate(x[i]), y[i]);
  return total;
}

Status check_matrices(const Tensor& x);
// Upper bounds need not be square.
Status check_square(const Job& job, const Tensor& x);

// The sizes before the last two, and then `last`.
Dims batch_sizes(const Dims& matrices, const Dims& last = {});
Tensor transposed(const Tensor& matrices);
// Where matrix number `batch` of a result with these sizes starts in `x`, which broadcasts to them.
int64_t matrix_offset(const Tensor& x, const Dims& sizes, int64_t batch);

// A contiguous temporary, of the dtype that `x` is worked on in.
Result<Tensor> working_space(const Job& job, const Tensor& x, const Dims& sizes);
Result<Tensor> working_copy(const Job& job, const Tensor& x);

// Calls body(T(), index, worker) for each matrix of a working copy. Each takes about `depth` passes over its elements.
template <class Body>
void for_each_matrix(const Job& job, const Tensor& work, int64_t depth, const Body& body) {
  if (job.is_shape_inference()) return;
  int64_t count = 1;
  for (const int64_t size : batch_sizes(work.sizes())) count = times(count, size);
  const int64_t elements = work.numel() / std::max<int64_t>(count, 1);
  const double weight = static_cast<double>(elements + 16) * static_cast<double>(depth + 4);
  job.parallel_for(count, static_cast<int64_t>(std::min(weight, 1e15)),
                   [&](int64_t begin, int64_t end, Worker& worker) {
                     dispatch<kWorkingDTypes>(work.dtype(), [&](auto zero) {
                       for (int64_t index = begin; index < end; ++index) body(zero, index, worker);
                     });
                   });
}

}  // namespace rushlight::kernels
