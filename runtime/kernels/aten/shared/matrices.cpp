#include "runtime/kernels/aten/shared/matrices.h"

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {

Status check_matrices(const Tensor& x) {
  RL_TRY(check_dtype(x, kMatrixDTypes));
  return check_rank(x, 2);
}

Status check_square(const Job& job, const Tensor& x) {
  RL_TRY(check_matrices(x));
  RL_CHECK(job.is_loading() || x.size(x.rank() - 2) == x.sizes().back(), "expected square matrices, got {}", x);
  return {};
}

Dims batch_sizes(const Dims& matrices, const Dims& last) {
  Dims sizes = slice(matrices, 0, matrices.size() - 2);
  for (const int64_t size : last) sizes.push_back(size);
  return sizes;
}

Tensor transposed(const Tensor& matrices) { return transpose(matrices, matrices.rank() - 2, matrices.rank() - 1); }

int64_t matrix_offset(const Tensor& x, const Dims& sizes, int64_t batch) {
  int64_t offset = 0;
  for (int back = 3; back <= x.rank(); batch /= sizes[sizes.size() - back], ++back) {
    const int axis = x.rank() - back;
    offset += x.size(axis) == 1 ? 0 : batch % x.size(axis) * x.stride(axis);
  }
  return offset;
}

Result<Tensor> working_space(const Job& job, const Tensor& x, const Dims& sizes) {
  return job.temporary(kComplex.has(x.dtype()) ? DType::Complex128 : DType::Float64, sizes);
}

Result<Tensor> working_copy(const Job& job, const Tensor& x) {
  RL_ASSIGN(const Tensor work, working_space(job, x, x.sizes()));
  copy(job, work, x);
  return work;
}

}  // namespace rushlight::kernels
