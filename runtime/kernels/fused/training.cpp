// The rushlight:: operators of training graphs. exir/backends/native/operators.py defines them.

#include "runtime/compute/norm/batch_norm.h"
#include "runtime/kernels/fused/tables.h"
#include "runtime/kernels/fused/tuned_job.h"
#include "runtime/kernels/selection.h"

namespace rushlight::kernels {
namespace {

// Both operators start with the input and its weight. They end with a result like the input, and two for each channel.
class BatchNormCall {
 public:
  explicit BatchNormCall(TunedJob& job) : job_(job), in_(job.tensor(0)) {}

  Status start() {
    RL_TRY(check_rank(in_, 2));
    RL_CHECK(in_.numel() > 0 || job_.is_loading(), "there are no statistics of {}", in_);
    norm.channels = in_.size(1);
    norm.rows = in_.numel() / std::max<int64_t>(norm.channels, 1);
    RL_ASSIGN(norm.in, read(0, in_.sizes()));
    RL_ASSIGN(norm.weight, read_channels(1));
    RL_ASSIGN(const Tensor sums, job_.temporary(DType::Float64, {2 * compute::kBatchNormParts, norm.channels}, {0, 1}));
    RL_ASSIGN(const Tensor factors, job_.temporary(DType::Float32, {3, norm.channels}, {0, 1}));
    norm.sums = sums.data<double>();
    norm.factors = factors.data<float>();
    for (size_t i = 0; i < 3; ++i) {
      const Dims sizes = i == 0 ? in_.sizes() : Dims{norm.channels};
      RL_TRY(job_.size_output(output(i), DType::Float32, sizes));
      RL_ASSIGN(results_[i], job_.stand_in(output(i), DType::Float32, order_of(sizes)));
    }
    return {};
  }

  // Null if the argument is None.
  Result<const float*> read(size_t argument, const Dims& sizes) {
    if (!job_.has(argument)) return static_cast<const float*>(nullptr);
    RL_TRY(check_dtype(job_.tensor(argument), {DType::Float32}));
    RL_TRY(job_.is_loading() ? check_rank(job_.tensor(argument), sizes.size(), sizes.size())
                             : check_sizes(job_.tensor(argument), sizes));
    RL_ASSIGN(const Tensor dense, job_.converted(job_.tensor(argument), DType::Float32, order_of(sizes)));
    return dense.data<const float>();
  }
  Result<const float*> read_channels(size_t argument) { return read(argument, {norm.channels}); }

  // Calls compute(three results, threads), unless this is shape inference.
  Status finish(FunctionRef<void(float*, float*, float*, const Workspace&)> compute) {
    RL_ASSIGN(const Workspace* threads, job_.threads(compute::batch_norm_scratch(norm.channels)));
    if (job_.is_shape_inference()) return {};
    compute(results_[0].data<float>(), results_[1].data<float>(), results_[2].data<float>(), *threads);
    for (size_t i = 0; i < 3; ++i) job_.deliver(output(i), results_[i]);
    return {};
  }

  compute::BatchNorm norm;

 private:
  static Dims order_of(const Dims& sizes) { return sizes.size() == 1 ? Dims{0} : channels_last(sizes.size()); }
  Tensor& output(size_t i) const { return job_.tensor(job_.size() - 3 + i); }

  TunedJob& job_;
  const Tensor in_;
  Tensor results_[3];
};

Status batch_norm(TunedJob& job) {
  BatchNormCall call(job);
  RL_TRY(call.start());
  RL_ASSIGN(const float* bias, call.read_channels(2));
  return call.finish([&](float* out, float* mean, float* variance, const Workspace& threads) {
    compute::batch_norm(call.norm, bias, job.real(3), out, mean, variance, threads);
  });
}

Status batch_norm_backward(TunedJob& job) {
  BatchNormCall call(job);
  RL_TRY(call.start());
  RL_ASSIGN(const float* gradient, call.read(2, job.tensor(0).sizes()));
  RL_ASSIGN(const float* mean, call.read_channels(3));
  RL_ASSIGN(const float* inverse_deviation, call.read_channels(4));
  return call.finish([&](float* of_input, float* of_weight, float* of_bias, const Workspace& threads) {
    compute::batch_norm_gradients(call.norm, gradient, mean, inverse_deviation, of_input, of_weight, of_bias, threads);
  });
}

constexpr Operator kOps[] = {
    tuned_op<batch_norm>("rushlight::batch_norm.out", "TT?T?nOOO"),
    tuned_op<batch_norm_backward>("rushlight::batch_norm_backward.out", "TT?TTTOOO"),
};

}  // namespace

constexpr Span<const Operator> kTrainingOps = selected<kOps>();

}  // namespace rushlight::kernels
