#pragma once

#include <algorithm>
#include <bitset>

#include "runtime/core/kernel.h"
#include "runtime/kernels/loops/elements.h"
#include "runtime/kernels/loops/function_ref.h"
#include "runtime/kernels/selection.h"

// Fails with InvalidArgument: RL_CHECK(step > 0, "the step must be positive, got {}", step)
#define RL_CHECK(condition, ...) RL_REQUIRE(condition, InvalidArgument, __VA_ARGS__)

namespace rushlight::kernels {

// A kernel is one function of a Job, which serves as both steps of its operator. As `infer` the job is
// shape inference: checks are made and outputs are sized, but the drivers return at once and no element may be
// touched. As `run` the same checks are made again, so nothing that happened in between can mislead it.
class Job : public Call {
 public:
  // With no workspace, shape inference.
  Job(const Call& call, const Workspace* workspace) : Call(call), workspace_(workspace) {}

  bool is_shape_inference() const { return workspace_ == nullptr; }
  // The last argument.
  Tensor& out() const { return tensor(size() - 1); }
  // Checks an output's dtype and gives it its sizes.
  Status shape(Tensor& output, DType dtype, const Dims& sizes) const;
  // The same where the sizes depend on elements: shape inference passes their upper bounds. Resizing may change any
  // argument that a faulty file also names as the output, so the kernel works from copies of its Tensors.
  Status shape_by_data(Tensor& output, DType dtype, const Dims& sizes) const;

  // Shares out [0, count) in ranges, where each item costs about as much as `weight` additions.
  void parallel_for(int64_t count, int64_t weight,
                    FunctionRef<void(int64_t begin, int64_t end, int worker)> body) const;
  // The same on this thread, in order. Both leave the rest undone once the run must stop.
  void in_steps(int64_t begin, int64_t end, int64_t weight, FunctionRef<void(int64_t begin, int64_t end)> body) const;
  bool must_stop() const { return workspace_->must_stop(); }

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
};

using Kernel = Status (*)(Job& job);
using Prepare = Status (*)(Call& call, Preparation& preparation);

Status infer_shapes(Kernel kernel, Call& call);
Status perform(Kernel kernel, Call& call);

// A row of the operator table.
template <Kernel kKernel>
constexpr Operator op(const char* name, const char* signature, DTypeSet dtypes = kAllDTypes,
                      Prepare prepare = nullptr) {
  const auto infer = [](Call& call) { return infer_shapes(kKernel, call); };
  const auto run = [](Call& call) { return perform(kKernel, call); };
  return {name, signature, dtypes, infer, run, prepare};
}

// The dtype of a sum or a product. A planned output settles it; otherwise the `dtype` argument or the input does.
DType accumulated_dtype(const Tensor& out, const Value& requested, DType input);

Status check_dtype(const Tensor& tensor, DTypeSet allowed);
Status check_same_dtype(const Tensor& a, const Tensor& b);
Status check_rank(const Tensor& tensor, int least, int most = kMaxRank);
Status check_sizes(const Tensor& tensor, const Dims& sizes);

// Turns a `dim` argument, which may count from the end, into an axis. A 0-d tensor accepts 0 and -1.
Result<int> wrap_dim(int64_t dim, int rank);

using Axes = std::bitset<kMaxRank>;
// The same for a list, which may name no axis twice.
Result<Axes> wrap_dims(const Dims& dims, int rank);

// The sizes that `a` and `b` broadcast to.
Result<Dims> broadcast(const Dims& a, const Dims& b);
Status check_broadcasts_to(const Tensor& tensor, const Dims& sizes);

// Sizes and amounts of padding are held below this, so that sums and products of two cannot overflow.
inline constexpr int64_t kMaxAmount = std::numeric_limits<int32_t>::max();
Status check_range(const char* name, const Dims& values, int64_t least, int64_t most = kMaxAmount);

// Bytes for `count` items, rounded up to keep what follows aligned. Saturates, so that an absurd need is refused.
size_t scratch_bytes(int64_t count, size_t item_size);

}  // namespace rushlight::kernels
