#pragma once

#include <algorithm>
#include <bitset>

#include "runtime/core/kernel.h"
#include "runtime/kernels/loops/elements.h"
#include "runtime/kernels/selection.h"

// Fails with InvalidArgument: RL_CHECK(step > 0, "the step must be positive, got {}", step)
#define RL_CHECK(condition, ...) RL_REQUIRE(condition, InvalidArgument, __VA_ARGS__)

namespace rushlight::kernels {

// A kernel is one function of a Job, which serves as every step of its operator. As `infer` the job is
// shape inference: checks are made and outputs are sized, but the loops return at once and no element may be
// touched. As `run` the same checks are made again, so nothing that happened in between can mislead it.
class Job : public Call {
 public:
  // With no workspace, shape inference. With a preparation too, that at load, with each tensor at its upper bound.
  Job(const Call& call, const Workspace* workspace, Preparation* preparation = nullptr)
      : Call(call), workspace_(workspace), preparation_(preparation) {}

  bool is_shape_inference() const { return workspace_ == nullptr; }
  bool is_loading() const { return preparation_ != nullptr; }
  // The last argument.
  Tensor& out() const { return tensor(size() - 1); }
  // Checks an output's dtype and gives it its sizes. At load it keeps its upper bounds.
  Status shape(Tensor& output, DType dtype, const Dims& sizes) const;
  // The same where the sizes depend on elements: shape inference passes their upper bounds. Resizing may change any
  // argument that a faulty file also names as the output, so the kernel works from copies of its Tensors.
  Status shape_by_data(Tensor& output, DType dtype, const Dims& sizes) const;
  // Checks that `x` is dense in that order. A view's strides are not known at load.
  Status check_layout(const char* name, const Tensor& x, const Dims& dim_order) const;

  // Asks for scratch on top of the temporaries. At load that reserves it, and a run fails if the load did not.
  Status reserve(Scratch need) const;
  // A dense tensor in the shared scratch, which lasts as long as this job. It has no memory in shape inference.
  Result<Tensor> temporary(DType dtype, const Dims& sizes, const Dims& dim_order) const;
  Result<Tensor> temporary(DType dtype, const Dims& sizes) const;
  // `x` if it is dense in that dtype and order, and otherwise a temporary that can stand for it.
  Result<Tensor> stand_in(const Tensor& x, DType dtype, const Dims& dim_order) const;
  // A stand-in that holds the elements of `x`.
  Result<Tensor> converted(const Tensor& x, DType dtype, const Dims& dim_order) const;
  Result<Tensor> converted(const Tensor& x, DType dtype) const;
  // Copies a result from its stand-in.
  void deliver(const Tensor& output, const Tensor& stand_in) const;
  // A float32 tensor of `sizes` that fill(job, tensor) makes from `weight`: once, at load, if the weight is a constant,
  // and otherwise in each run. At most one for each call.
  Result<Tensor> derived(const Tensor& weight, const Dims& sizes, FunctionRef<void(const Job&, const Tensor&)> fill);

  // Hands the threads and that much scratch to a function of compute/.
  template <class Body>
  Status with_threads(Scratch need, const Body& body) const {
    RL_TRY(reserve(need));
    if (!is_shape_inference()) body(workspace_->after(used_));
    return {};
  }
  // Workspace::parallel_for over ranges of [0, count), where each item costs about as much as `weight` additions.
  void parallel_for(int64_t count, int64_t weight, FunctionRef<void(int64_t begin, int64_t end, Worker&)> body) const;
  // The same on this thread, in order. Both leave the rest undone once the run must stop.
  void in_steps(int64_t begin, int64_t end, int64_t weight, FunctionRef<void(int64_t begin, int64_t end)> body) const;
  bool must_stop() const { return workspace_->must_stop(); }
  Generator* generator() const { return workspace_->generator; }

  // A few milliseconds of sines, or of reads that miss the cache.
  static constexpr int64_t kIndicesInStep = 1 << 17;
  // Calls body(i) for each of [0, count), unless the run must stop. A short loop never asks, so this suits inner ones.
  template <class Body>
  void for_each_index(int64_t count, const Body& body) const {
    int64_t i = 0;
    do {
      for (const int64_t end = std::min(count, i + kIndicesInStep); i < end; ++i) body(i);
    } while (__builtin_expect(i < count, 0) && !must_stop());
  }
  // Whether such a loop may have left some undone.
  bool stopped_within(int64_t count) const { return count > kIndicesInStep && must_stop(); }

 private:
  const Workspace* workspace_;
  Preparation* preparation_;
  mutable uint64_t used_ = 0;  // By temporaries.
};

using Kernel = Status (*)(Job& job);
using Prepare = Status (*)(Call& call, Preparation& preparation);

Status infer_shapes(Kernel kernel, Call& call);
Status perform(Kernel kernel, Call& call);
Status infer_at_load(Kernel kernel, Call& call, Preparation& preparation);

// A row of the operator table.
template <Kernel kKernel>
constexpr Operator op(const char* name, const char* signature, DTypeSet dtypes = kAllDTypes,
                      Prepare prepare = nullptr) {
  const auto infer = [](Call& call) { return infer_shapes(kKernel, call); };
  const auto run = [](Call& call) { return perform(kKernel, call); };
  return {name, signature, dtypes, infer, run, prepare};
}

// The same for a kernel whose checks also hold for upper bounds, so that its shape inference can reserve its scratch.
template <Kernel kKernel>
constexpr Operator tuned_op(const char* name, const char* signature, DTypeSet dtypes) {
  const auto prepare = [](Call& call, Preparation& preparation) { return infer_at_load(kKernel, call, preparation); };
  return op<kKernel>(name, signature, dtypes, prepare);
}

// Bytes for `count` items, rounded up to keep what follows aligned. Saturates, so that an absurd need is refused.
uint64_t scratch_bytes(int64_t count, size_t item_size);

// The `prepare` of any other kernel, with a temporary of T as large as each of those arguments.
template <class T, size_t... kArguments>
Status temporaries(Call& call, Preparation& preparation) {
  preparation.reserve({(scratch_bytes(call.tensor(kArguments).numel(), sizeof(T)) + ...), 0});
  return {};
}

// A dim order.
Dims channels_last(int rank);

// The dtype of a sum or a product. A planned output settles it; otherwise the `dtype` argument or the input does.
DType accumulated_dtype(const Tensor& out, const Value& requested, DType input);

Status check_dtype(const Tensor& tensor, DTypeSet allowed);
Status check_same_dtype(const Tensor& a, const Tensor& b);
Status check_rank(const Tensor& tensor, int least, int most = kMaxRank);
Status check_sizes(const Tensor& tensor, const Dims& sizes);

// Turns a `dim` argument, which may count from the end, into an axis. A 0-d tensor accepts 0 and -1.
Result<int> wrap_dim(int64_t dim, int rank);
// The same for a tensor that must have an axis.
Result<int> axis_of(const Tensor& x, int64_t dim);

using Axes = std::bitset<kMaxRank>;
// The same for a list, which may name no axis twice.
Result<Axes> wrap_dims(const Dims& dims, int rank);

// The sizes that `a` and `b` broadcast to.
Result<Dims> broadcast(const Dims& a, const Dims& b);
Status check_broadcasts_to(const Tensor& tensor, const Dims& sizes);

// Sizes and amounts of padding are held below this, so that sums and products of two cannot overflow.
inline constexpr int64_t kMaxAmount = std::numeric_limits<int32_t>::max();
Status check_range(const char* name, const Dims& values, int64_t least, int64_t most = kMaxAmount);

}  // namespace rushlight::kernels
