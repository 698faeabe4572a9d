#include "runtime/compute/norm/batch_norm.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/fused/fused.h"

namespace rushlight::kernels {
namespace {

// Checks the input and sizes the output. Returns the length of their rows.
Result<int64_t> row_length(const TunedJob& job) {
  const Tensor& input = job.tensor(0);
  RL_TRY(check_rank(input, 1, kMaxRank));
  const Dims order = row_major(input.rank());
  RL_TRY(check_floats(job, "the input", input, order));
  RL_TRY(size_float_output(job, input.sizes(), order));
  return input.sizes().back();
}

// Calls body(x, out, rows) with runs of rows.
void for_rows(const Job& job, int64_t n, FunctionRef<void(const float*, float*, int64_t)> body) {
  if (n == 0) return;
  job.parallel_for(job.out().numel() / n, 2 * n, [&](int64_t begin, int64_t end, int /*worker*/) {
    body(job.tensor(0).data<float>() + begin * n, job.out().data<float>() + begin * n, end - begin);
  });
}

}  // namespace

Status fused_group_norm(TunedJob& job) {
  const Tensor& input = job.tensor(0);
  RL_TRY(check_floats(job, "the input", input, channels_last(4)));
  const int64_t channels = input.size(1);
  const int64_t groups = job.integer(1);
  RL_CHECK(groups > 0 && channels % groups == 0, "{} channels cannot be split into {} groups", channels, groups);
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", 2, channels));
  RL_ASSIGN(const float* bias, optional_vector(job, "the bias", 3, channels));
  RL_ASSIGN(const compute::Activation activation, read_activation(job, 5));
  RL_TRY(size_float_output(job, input.sizes(), channels_last(4)));
  RL_ASSIGN(const Tensor sums, job.temporary(DType::Float64, {2 * compute::kBatchNormParts, channels}, {0, 1}));
  RL_ASSIGN(const Tensor factors, job.temporary(DType::Float32, {3, channels}, {0, 1}));
  RL_ASSIGN(const Workspace* threads, job.threads(compute::batch_norm_scratch(channels)));
  if (job.is_shape_inference()) return {};
  const int64_t pixels = input.size(2) * input.size(3);
  for (int64_t start = 0; start < input.numel(); start += pixels * channels) {
    compute::group_norm(
        {pixels, channels, input.data<float>() + start, weight, sums.data<double>(), factors.data<float>()}, groups,
        bias, job.real(4), activation, job.out().data<float>() + start, *threads);
  }
  return {};
}

Status fused_layer_norm(TunedJob& job) {
  RL_ASSIGN(const int64_t n, row_length(job));
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", 1, n));
  RL_ASSIGN(const float* bias, optional_vector(job, "the bias", 2, n));
  const auto eps = static_cast<float>(job.real(3));
  for_rows(job, n, [&](const float* x, float* out, int64_t rows) {
    compute::layer_norm_rows(x, weight, bias, eps, out, rows, n);
  });
  return {};
}

Status fused_rms_norm(TunedJob& job) {
  RL_ASSIGN(const int64_t n, row_length(job));
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", 1, n));
  const auto eps = static_cast<float>(job.real(2));
  for_rows(job, n, [&](const float* x, float* out, int64_t rows) {
    for (int64_t i = 0; i < rows * n; i += n) compute::rms_norm_row(x + i, weight, eps, out + i, n);
  });
  return {};
}

}  // namespace rushlight::kernels
