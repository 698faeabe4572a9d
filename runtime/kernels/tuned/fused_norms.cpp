#include "runtime/compute/rows.h"
#include "runtime/kernels/tuned/fused.h"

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

void for_each_row(const Job& job, int64_t n, FunctionRef<void(const float*, float*)> body) {
  if (n == 0) return;
  job.parallel_for(job.out().numel() / n, 2 * n, [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t row = begin; row < end; ++row)
      body(job.tensor(0).data<float>() + row * n, job.out().data<float>() + row * n);
  });
}

}  // namespace

Status fused_layer_norm(TunedJob& job) {
  RL_ASSIGN(const int64_t n, row_length(job));
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", 1, n));
  RL_ASSIGN(const float* bias, optional_vector(job, "the bias", 2, n));
  const auto eps = static_cast<float>(job.real(3));
  for_each_row(job, n, [&](const float* x, float* out) { compute::layer_norm_row(x, weight, bias, eps, out, n); });
  return {};
}

Status fused_rms_norm(TunedJob& job) {
  RL_ASSIGN(const int64_t n, row_length(job));
  RL_ASSIGN(const float* weight, optional_vector(job, "the weight", 1, n));
  const auto eps = static_cast<float>(job.real(2));
  for_each_row(job, n, [&](const float* x, float* out) { compute::rms_norm_row(x, weight, eps, out, n); });
  return {};
}

}  // namespace rushlight::kernels
