#include "runtime/kernels/aten/shared/staging.h"

#include "runtime/kernels/loops/copy.h"

namespace rushlight::kernels {

Result<Tensor> Stage::make(DType dtype, const Dims& sizes) {
  RL_ASSIGN(const int64_t count, checked_numel(sizes));
  const size_t start = std::exchange(used_, used_ + scratch_bytes(count, element_size(dtype)));
  RL_ASSIGN(const Workspace* workspace, job_.workspace({used_, 0}));
  return Tensor::contiguous(dtype, sizes, workspace->shared + start);
}

Result<Tensor> Stage::copy_of(const Tensor& x, DType dtype) {
  RL_ASSIGN(const Tensor staged, make(dtype, x.sizes()));
  copy(job_, staged, x);
  return staged;
}

void reserve_stage(const Call& call, Preparation& preparation, int pieces) {
  size_t bytes = 0;
  for (size_t i = 0; i < call.size(); ++i) {
    bytes += pieces * scratch_bytes(call[i].is_tensor() ? call.tensor(i).numel() : 1, sizeof(double));
  }
  preparation.reserve({bytes, 0});
}

}  // namespace rushlight::kernels
