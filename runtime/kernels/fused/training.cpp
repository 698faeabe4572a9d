// The rushlight:: operators of training graphs. exir/backends/native/operators.py defines them.

#include "runtime/compute/norm/batch_norm.h"
#include "runtime/kernels/loops/arguments.h"

namespace rushlight::kernels {
namespace {

Dims order_of(const Dims& sizes) { return sizes.size() == 1 ? Dims{0} : channels_last(sizes.size()); }

// Null for null.
Result<const float*> floats_of(const Job& job, const Tensor* x, const Dims& sizes) {
  if (x == nullptr) return static_cast<const float*>(nullptr);
  RL_TRY(check_dtype(*x, {DType::Float32}));
  RL_TRY(job.is_loading() ? check_rank(*x, sizes.size(), sizes.size()) : check_sizes(*x, sizes));
  RL_ASSIGN(const Tensor dense, job.converted(*x, DType::Float32, order_of(sizes)));
  return dense.data<const float>();
}

Result<compute::BatchNorm> read_norm(const Job& job, const Tensor& input, const Tensor* weight) {
  RL_TRY(check_rank(input, 2));
  RL_TRY(check_range("the number of channels", {input.size(1)}, 0));
  RL_CHECK(input.numel() > 0 || job.is_loading(), "there are no statistics of {}", input);
  compute::BatchNorm norm{input.numel() / std::max<int64_t>(input.size(1), 1), input.size(1)};
  RL_ASSIGN(norm.in, floats_of(job, &input, input.sizes()));
  RL_ASSIGN(norm.weight, floats_of(job, weight, {norm.channels}));
  return norm;
}

// One like the input, and two with a number for each channel.
struct Outputs : NamedArguments {
  Tensor* tensors[3] = {&read.output(), &read.output(), &read.output()};
};

// Has compute(three results, threads) fill them.
Status fill_outputs(const Job& job, const Outputs& outputs, const Dims sizes,
                    FunctionRef<void(float*, float*, float*, const Workspace&)> compute) {
  Tensor results[3];
  for (int i = 0; i < 3; ++i) {
    const Dims own = i == 0 ? sizes : Dims{sizes[1]};
    RL_TRY(job.shape(*outputs.tensors[i], DType::Float32, own));
    RL_ASSIGN(results[i], job.stand_in(*outputs.tensors[i], DType::Float32, order_of(own)));
  }
  return job.with_threads(compute::batch_norm_scratch(sizes[1]), [&](const Workspace& threads) {
    compute(results[0].data<float>(), results[1].data<float>(), results[2].data<float>(), threads);
    for (int i = 0; i < 3; ++i) job.deliver(*outputs.tensors[i], results[i]);
  });
}

struct BatchNorm : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor* weight = read.optional_tensor();
  const Tensor* bias = read.optional_tensor();
  double eps = read.real();
  Outputs outputs{read};
};

Status batch_norm(Job& job, const BatchNorm& args) {
  RL_ASSIGN(const compute::BatchNorm norm, read_norm(job, args.input, args.weight));
  RL_ASSIGN(const float* bias, floats_of(job, args.bias, {norm.channels}));
  const auto normalize = [&](float* out, float* mean, float* variance, const Workspace& threads) {
    compute::batch_norm(norm, bias, args.eps, out, mean, variance, threads);
  };
  return fill_outputs(job, args.outputs, args.input.sizes(), normalize);
}

struct BatchNormBackward : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor* weight = read.optional_tensor();
  const Tensor& gradient = read.tensor();
  const Tensor& mean = read.tensor();
  const Tensor& inverse_deviation = read.tensor();
  Outputs outputs{read};
};

Status batch_norm_backward(Job& job, const BatchNormBackward& args) {
  RL_ASSIGN(const compute::BatchNorm norm, read_norm(job, args.input, args.weight));
  RL_ASSIGN(const float* gradient, floats_of(job, &args.gradient, args.input.sizes()));
  RL_ASSIGN(const float* mean, floats_of(job, &args.mean, {norm.channels}));
  RL_ASSIGN(const float* inverse_deviation, floats_of(job, &args.inverse_deviation, {norm.channels}));
  const auto differentiate = [&](float* of_input, float* of_weight, float* of_bias, const Workspace& threads) {
    compute::batch_norm_gradients(norm, gradient, mean, inverse_deviation, of_input, of_weight, of_bias, threads);
  };
  return fill_outputs(job, args.outputs, args.input.sizes(), differentiate);
}

constexpr Operator kOps[] = {
    fused_op<batch_norm>("rushlight::batch_norm.out"),
    fused_op<batch_norm_backward>("rushlight::batch_norm_backward.out"),
};

}  // namespace

extern constexpr Span<const Operator> kTrainingOps = selected<kOps>();

}  // namespace rushlight::kernels
