#pragma once

#include "runtime/kernels/loops/job.h"

// For kernels that read their inputs in no regular order, and so want them contiguous and in a compute type.
namespace rushlight::kernels {

// Hands out the shared scratch memory of a run, piece by piece.
class Stage {
 public:
  explicit Stage(const Job& job) : job_(job) {}

  Result<Tensor> make(DType dtype, const Dims& sizes);
  Result<Tensor> copy_of(const Tensor& x, DType dtype);

 private:
  const Job& job_;
  size_t used_ = 0;
};

// Reserves room for this many pieces the size of each tensor among the arguments, in a real compute type.
void reserve_stage(const Call& call, Preparation& preparation, int pieces);

template <int kPieces = 1>
Status prepare_stage(Call& call, Preparation& preparation) {
  reserve_stage(call, preparation, kPieces);
  return {};
}

}  // namespace rushlight::kernels
