#include "runtime/compute/norm/batch_norm.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/fused/layer.h"

namespace rushlight::kernels {
namespace {

// Checks the input and sizes the output. Returns the length of their rows.
Result<int64_t> row_length(const Job& job, const Tensor& input) {
  RL_TRY(check_rank(input, 1, kMaxRank));
  const Dims order = row_major(input.rank());
  RL_TRY(check_floats(job, "the input", input, order));
  RL_TRY(size_float_output(job, input.sizes(), order));
  return input.sizes().back();
}

// Calls body(x, out, rows) with runs of rows.
void for_rows(const Job& job, const Tensor& input, int64_t n, FunctionRef<void(const float*, float*, int64_t)> body) {
  if (n == 0) return;
  job.parallel_for(job.out().numel() / n, 2 * n, [&](int64_t begin, int64_t end, Worker&) {
    body(input.data<float>() + begin * n, job.out().data<float>() + begin * n, end - begin);
  });
}

struct GroupNorm : NamedArguments {
  const Tensor& input = read.tensor();
  int64_t groups = read.integer();
  const Tensor* weight = read.optional_tensor();
  const Tensor* bias = read.optional_tensor();
  double eps = read.real();
  ActivationArguments activation{read};
};

Status group_norm(Job& job, const GroupNorm& args) {
  const Tensor& input = args.input;
  RL_TRY(check_floats(job, "the input", input, channels_last(4)));
  const int64_t channels = input.size(1);
  const int64_t groups = args.groups;
  RL_TRY(check_range("the number of channels", {channels}, 0));
  RL_CHECK(groups > 0 && channels % groups == 0, "{} channels cannot be split into {} groups", channels, groups);
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", args.weight, channels));
  RL_ASSIGN(const float* bias, optional_vector(job, "the bias", args.bias, channels));
  RL_ASSIGN(const compute::Activation activation, read_activation(args.activation));
  RL_TRY(size_float_output(job, input.sizes(), channels_last(4)));
  return job.with_threads(compute::batch_norm_scratch(channels), [&](const Workspace& threads) {
    const int64_t pixels = input.size(2) * input.size(3);
    for (int64_t start = 0; start < input.numel(); start += pixels * channels) {
      compute::group_norm({pixels, channels, input.data<float>() + start, weight}, groups, bias, args.eps, activation,
                          job.out().data<float>() + start, threads);
    }
  });
}

struct LayerNorm : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor* weight = read.optional_tensor();
  const Tensor* bias = read.optional_tensor();
  double eps = read.real();
};

Status layer_norm(Job& job, const LayerNorm& args) {
  RL_ASSIGN(const int64_t n, row_length(job, args.input));
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", args.weight, n));
  RL_ASSIGN(const float* bias, optional_vector(job, "the bias", args.bias, n));
  const auto eps = static_cast<float>(args.eps);
  for_rows(job, args.input, n, [&](const float* x, float* out, int64_t rows) {
    compute::layer_norm_rows(x, weight, bias, eps, out, rows, n);
  });
  return {};
}

struct RmsNorm : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor* weight = read.optional_tensor();
  double eps = read.real();
};

Status rms_norm(Job& job, const RmsNorm& args) {
  RL_ASSIGN(const int64_t n, row_length(job, args.input));
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", args.weight, n));
  const auto eps = static_cast<float>(args.eps);
  for_rows(job, args.input, n, [&](const float* x, float* out, int64_t rows) {
    for (int64_t i = 0; i < rows * n; i += n) compute::rms_norm_row(x + i, weight, eps, out + i, n);
  });
  return {};
}

constexpr Operator kOps[] = {
    fused_op<group_norm>("rushlight::group_norm.out"),
    fused_op<layer_norm>("rushlight::layer_norm.out"),
    fused_op<rms_norm>("rushlight::rms_norm.out"),
};

}  // namespace

extern constexpr Span<const Operator> kFusedNormOps = selected<kOps>();

}  // namespace rushlight::kernels
