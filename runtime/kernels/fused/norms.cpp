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

// A weight or a bias of rows. It may differ between the items of a batch, as adaLN's scale and shift do.
struct Factor {
  const float* data = nullptr;
  int64_t item_stride = 0;

  bool varies() const { return item_stride != 0; }
  const float* of(int64_t item) const { return data + item * item_stride; }
};

Result<Factor> read_factor(const Job& job, const char* name, const Tensor* factor, const Tensor& input) {
  const int64_t n = input.sizes().back();
  if (factor == nullptr || factor->rank() <= 1) {
    RL_ASSIGN(const float* vector, optional_vector(job, name, factor, n));
    return Factor{vector};
  }
  RL_TRY(check_floats(job, name, *factor, row_major(input.rank())));
  Dims sizes = Dims::filled(input.rank(), 1);
  sizes[0] = factor->size(0) == 1 ? 1 : input.size(0);
  sizes[input.rank() - 1] = n;
  // Upper bounds need not agree.
  RL_CHECK(job.is_loading() || factor->sizes() == sizes, "expected {} of sizes {}, got {}", name, sizes, *factor);
  return Factor{factor->data<const float>(), sizes[0] == 1 ? 0 : n};
}

// Calls body(x, out, rows, item) with runs of rows, each within one item of the batch if `by_item`.
void for_rows(const Job& job, const Tensor& input, int64_t n, bool by_item,
              FunctionRef<void(const float*, float*, int64_t, int64_t)> body) {
  if (job.is_shape_inference() || job.out().numel() == 0) return;
  const int64_t rows = job.out().numel() / n;
  const int64_t in_item = by_item ? rows / input.size(0) : rows;
  job.parallel_for(rows, 2 * n, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t item = begin / in_item; begin < end; ++item) {
      const int64_t count = std::min(end, (item + 1) * in_item) - begin;
      body(input.data<float>() + begin * n, job.out().data<float>() + begin * n, count, item);
      begin += count;
    }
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
  RL_ASSIGN(const Factor weight, read_factor(job, "the weight", args.weight, args.input));
  RL_ASSIGN(const Factor bias, read_factor(job, "the bias", args.bias, args.input));
  const auto eps = static_cast<float>(args.eps);
  for_rows(job, args.input, n, weight.varies() || bias.varies(),
           [&](const float* x, float* out, int64_t rows, int64_t item) {
             compute::layer_norm_rows(x, weight.of(item), bias.of(item), eps, out, rows, n);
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
  RL_ASSIGN(const Factor weight, read_factor(job, "the weight", args.weight, args.input));
  const auto eps = static_cast<float>(args.eps);
  for_rows(job, args.input, n, weight.varies(), [&](const float* x, float* out, int64_t rows, int64_t item) {
    for (int64_t i = 0; i < rows * n; i += n) compute::rms_norm_row(x + i, weight.of(item), eps, out + i, n);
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
