// Layer, group and batch normalization.

#include <cmath>

#include "runtime/kernels/aten/shared/functors.h"
#include "runtime/kernels/aten/shared/variance.h"
#include "runtime/kernels/aten/tables.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

struct InverseDeviation : Takes<kFloats> {
  template <class T>
  T operator()(T variance, T eps) const {
    return 1 / std::sqrt(variance + eps);
  }
};

struct Normalize : Takes<kFloats> {
  template <class T>
  T operator()(T x, T mean, T inverse_deviation, T weight, T bias) const {
    return (x - mean) * inverse_deviation * weight + bias;
  }
};

struct Blend : Takes<kFloats> {
  template <class T>
  T operator()(T a, T a_share, T b, T b_share) const {
    return a * a_share + b * b_share;
  }
};

// In scratch memory and the compute type, since the outputs for them may be too narrow to work from.
struct Statistics {
  Tensor mean;
  Tensor spread;  // The variance at first, and then the inverse of the deviation.
};

Scratch statistics_scratch(int64_t count) { return {2 * scratch_bytes(count, sizeof(double)), 0}; }

Result<Statistics> start_statistics(const Job& job, const Tensor& x, Axes axes) {
  const Dims sizes = reduced_sizes(x, axes, true);
  RL_ASSIGN(const int64_t count, checked_numel(sizes));
  const Scratch need = statistics_scratch(count);
  RL_ASSIGN(const Workspace* workspace, job.workspace(need));
  return Statistics{Tensor::contiguous(computed_as(x.dtype()), sizes, workspace->shared),
                    Tensor::contiguous(computed_as(x.dtype()), sizes, workspace->shared + need.shared / 2)};
}

Result<Statistics> measure(const Job& job, const Tensor& x, Axes axes) {
  RL_ASSIGN(const Statistics statistics, start_statistics(job, x, axes));
  reduce_to_variance(job, {x, axes, x.dtype(), statistics.spread, &statistics.mean});
  return statistics;
}

// An optional weight or bias.
using Factor = std::optional<Tensor>;

Result<Factor> factor_of(const Job& job, size_t argument, const Dims& sizes) {
  if (!job.has(argument)) return Factor();
  RL_TRY(check_dtype(job.tensor(argument), kFloats));
  RL_TRY(check_sizes(job.tensor(argument), sizes));
  return Factor(job.tensor(argument));
}

// Lines a tensor of channels up with an input that has `trailing` axes after those.
Factor per_channel(Factor factor, int trailing) {
  for (int i = 0; factor && i < trailing; ++i) factor = unsqueeze(*factor, factor->rank());
  return factor;
}

// The last three arguments are the result, the mean and the inverse of the deviation.
Status shape_outputs(const Job& job, const Dims& statistics_sizes) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_dtype(x, kFloats));
  RL_TRY(job.shape(job.tensor(job.size() - 3), x.dtype(), x.sizes()));
  // Beside float32 weights, a 16-bit input has float32 statistics.
  const size_t weight = job[1].kind() == Value::Kind::IntList ? 2 : 1;
  const DType usual = job.tensor(job.has(weight) ? weight : 0).dtype();
  for (const size_t i : {job.size() - 2, job.size() - 1}) {
    Tensor& out = job.tensor(i);
    RL_TRY(job.shape(out, out.is_unsized() || !kFloats.has(out.dtype()) ? usual : out.dtype(), statistics_sizes));
  }
  return {};
}

Status normalize(const Job& job, Tensor out, const Tensor& x, Statistics statistics, const Factor& weight,
                 const Factor& bias) {
  RL_TRY(map<InverseDeviation>(job, statistics.spread, {statistics.spread, job.real(job.size() - 4)}));
  copy_flat(job, job.tensor(job.size() - 2), statistics.mean);
  copy_flat(job, job.out(), statistics.spread);
  return map<Normalize>(
      job, out, {x, statistics.mean, statistics.spread, weight ? Operand(*weight) : 1.0, bias ? Operand(*bias) : 0.0});
}

bool is_plain_floats(const Factor& x) { return !x || (x->dtype() == DType::Float32 && x->is_contiguous()); }

// One pass through memory, where the general way takes two.
void normalize_float_rows(const Job& job, int64_t width) {
  const auto floats = [&](size_t argument) { return job.has(argument) ? job.tensor(argument).data<float>() : nullptr; };
  job.parallel_for(job.tensor(0).numel() / width, 4 * width, [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t row = begin; row < end; ++row) {
      const float* x = floats(0) + row * width;
      const compute::Moments moments = compute::moments_row(x, width);
      compute::layer_norm_rows(x, floats(2), floats(3), static_cast<float>(job.real(4)), floats(5) + row * width, 1,
                               width);
      floats(6)[row] = static_cast<float>(moments.mean);
      floats(7)[row] = static_cast<float>(1 / std::sqrt(moments.variance + job.real(4)));
    }
  });
}

Status layer_norm(Job& job) {
  const Tensor& x = job.tensor(0);
  const Dims normalized = job.dims(1);
  const int first = x.rank() - normalized.size();
  RL_CHECK(!normalized.empty() && first >= 0 && slice(x.sizes(), first, x.rank()) == normalized,
           "{} does not end in normalized_shape {}", x, normalized);
  const Axes axes = Axes().set() << first;
  RL_ASSIGN(const Factor weight, factor_of(job, 2, normalized));
  RL_ASSIGN(const Factor bias, factor_of(job, 3, normalized));
  RL_TRY(shape_outputs(job, reduced_sizes(x, axes, true)));
  if (job.is_shape_inference()) return {};
  bool plain = x.numel() > 0;
  for (size_t i = 0; i < job.size(); ++i) plain = plain && (!job[i].is_tensor() || is_plain_floats(job.tensor(i)));
  if (plain) {
    normalize_float_rows(job, x.numel() / job.out().numel());
    return {};
  }
  RL_ASSIGN(const Statistics statistics, measure(job, x, axes));
  // PyTorch gives an empty row a mean of 0.
  if (x.numel() == 0) fill_zeros(job, statistics.mean);
  return normalize(job, job.tensor(5), x, statistics, weight, bias);
}

Status group_norm(Job& job) {
  const Tensor& x = job.tensor(0);
  const int64_t groups = job.integer(6);
  RL_TRY(check_rank(x, 2, kMaxRank - 1));
  RL_CHECK(groups > 0 && x.size(1) % groups == 0, "the channels of {} do not make {} groups", x, groups);
  RL_ASSIGN(Factor weight, factor_of(job, 1, {x.size(1)}));
  RL_ASSIGN(Factor bias, factor_of(job, 2, {x.size(1)}));
  RL_TRY(shape_outputs(job, {x.size(0), groups}));
  if (job.is_shape_inference()) return {};
  const auto grouped = [&](const Tensor& tensor, int axis) {
    return unflatten(tensor, axis, groups, x.size(1) / groups);
  };
  if (weight) weight = per_channel(grouped(*weight, 0), x.rank() - 2);
  if (bias) bias = per_channel(grouped(*bias, 0), x.rank() - 2);
  RL_ASSIGN(const Statistics statistics, measure(job, grouped(x, 1), Axes().set() << 2));
  return normalize(job, grouped(job.tensor(8), 1), grouped(x, 1), statistics, weight, bias);
}

// The running statistics are arguments 3 and 4, if `tracks`.
Status batch_norm(const Job& job, bool tracks, bool training) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_rank(x, 2));
  RL_CHECK(tracks || training, "there are no running statistics to evaluate with");
  Factor factors[4];
  for (size_t i = 0; i < (tracks ? 4 : 2); ++i) {
    RL_ASSIGN(const Factor factor, factor_of(job, i + 1, {x.size(1)}));
    factors[i] = per_channel(factor, x.rank() - 2);
  }
  auto& [weight, bias, running_mean, running_variance] = factors;
  RL_TRY(shape_outputs(job, {training ? x.size(1) : 0}));
  if (job.is_shape_inference()) return {};
  const Axes axes = Axes().set().reset(1);
  RL_ASSIGN(const Statistics statistics, training ? measure(job, x, axes) : start_statistics(job, x, axes));
  if (!training) {
    copy(job, statistics.mean, *running_mean);
    copy(job, statistics.spread, *running_variance);
  } else if (tracks && x.numel() > 0) {
    const double momentum = job.real(job.size() - 5);
    const double count = static_cast<double>(x.numel()) / static_cast<double>(x.size(1));
    RL_TRY(map<Blend>(job, *running_mean, {*running_mean, 1 - momentum, select(statistics.mean, 0, 0), momentum}));
    RL_TRY(
        map<Blend>(job, *running_variance,
                   {*running_variance, 1 - momentum, select(statistics.spread, 0, 0), momentum * count / (count - 1)}));
  }
  return normalize(job, job.tensor(job.size() - 3), x, statistics, weight, bias);
}

Status batch_norm_tracking(Job& job) { return batch_norm(job, true, job.boolean(5)); }
Status batch_norm_untracked(Job& job) { return batch_norm(job, false, job.boolean(3)); }
Status batch_norm_frozen(Job& job) { return batch_norm(job, true, false); }

// Each mean that is worked out also has a place in the output for it, or is one of the running means.
template <size_t kMeans>
Status prepare_statistics(Call& call, Preparation& preparation) {
  preparation.reserve(statistics_scratch(call.tensor(kMeans).numel()));
  return {};
}

constexpr Operator kRows[] = {
    op<batch_norm_untracked>("aten::_native_batch_norm_legit.no_stats_out", "TT?T?nnnOOO", kFloats,
                             prepare_statistics<7>),
    op<batch_norm_tracking>("aten::_native_batch_norm_legit.out", "TT?T?MMnnnOOO", kFloats, prepare_statistics<3>),
    op<batch_norm_frozen>("aten::_native_batch_norm_legit_no_training.out", "TT?T?TTnnOOO", kFloats,
                          prepare_statistics<3>),
    op<group_norm>("aten::native_group_norm.out", "TT?T?nnnnnOOO", kFloats, prepare_statistics<9>),
    op<layer_norm>("aten::native_layer_norm.out", "TDT?T?nOOO", kFloats, prepare_statistics<6>),
};

}  // namespace

const Span<const Operator> kNormOps = selected<kRows>();

}  // namespace rushlight::kernels
