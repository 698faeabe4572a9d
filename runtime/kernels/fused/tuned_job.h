#pragma once

#include "runtime/kernels/loops/job.h"

namespace rushlight::kernels {

// A Job that needs working memory. Its shape inference runs once more, at load, with each tensor at its upper
// bound, and what it asks for then is reserved.
class TunedJob : public Job {
 public:
  TunedJob(const Call& call, const Workspace* workspace, Preparation* preparation)
      : Job(call, workspace), preparation_(preparation) {}

  bool is_loading() const { return preparation_ != nullptr; }

  // As Job::shape, but leaves the upper bounds alone at load.
  Status size_output(Tensor& output, DType dtype, const Dims& sizes) const;
  // Checks that `x` is dense in that order. A view's strides are not known at load.
  Status check_layout(const char* name, const Tensor& x, const Dims& dim_order) const;

  // The threads, each with that much scratch. Null in shape inference.
  Result<const Workspace*> threads(Scratch need = {});
  // A dense tensor in the shared scratch, which lasts for this call.
  Result<Tensor> temporary(DType dtype, const Dims& sizes, const Dims& dim_order);
  // `x` if it is dense in that dtype and order, and otherwise a temporary that can stand for it.
  Result<Tensor> stand_in(const Tensor& x, DType dtype, const Dims& dim_order);
  // A stand-in that holds the elements of `x`.
  Result<Tensor> converted(const Tensor& x, DType dtype, const Dims& dim_order);
  // Copies a result from its stand-in.
  void deliver(const Tensor& output, const Tensor& stand_in) const;

  // A float32 tensor of `sizes` that fill(job, tensor) makes from `weight`: once, at load, if the weight is a constant,
  // and otherwise in each run. At most one for each call.
  Result<Tensor> derived(const Tensor& weight, const Dims& sizes, FunctionRef<void(const Job&, const Tensor&)> fill);

  Scratch need() const { return need_; }

 private:
  Preparation* preparation_;
  Scratch need_;
};

using TunedKernel = Status (*)(TunedJob& job);

Status prepare_tuned(TunedKernel kernel, Call& call, Preparation& preparation);
Status infer_tuned(TunedKernel kernel, Call& call);
Status run_tuned(TunedKernel kernel, Call& call);

// A row of the operator table.
template <TunedKernel kKernel>
constexpr Operator tuned_op(const char* name, const char* signature, DTypeSet dtypes = {DType::Float32}) {
  const auto infer = [](Call& call) { return infer_tuned(kKernel, call); };
  const auto run = [](Call& call) { return run_tuned(kKernel, call); };
  const auto prepare = [](Call& call, Preparation& preparation) { return prepare_tuned(kKernel, call, preparation); };
  return {name, signature, dtypes, infer, run, prepare};
}

// Dim orders.
Dims row_major(int rank);
Dims channels_last(int rank);

}  // namespace rushlight::kernels
