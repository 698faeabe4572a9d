// Layer, group and batch normalization.

#include <cmath>

#include "runtime/kernels/aten/shared/functors.h"
#include "runtime/kernels/aten/shared/variance.h"
#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

RL_FUNCTOR(InverseDeviation, (T variance, T eps), 1 / std::sqrt(variance + eps), Takes<kFloats>);
RL_FUNCTOR(Normalize, (T x, T mean, T inverse_deviation, T weight, T bias),
           (x - mean) * inverse_deviation * weight + bias, Takes<kFloats>);
RL_FUNCTOR(Blend, (T a, T a_share, T b, T b_share), (a * a_share + b * b_share), Takes<kFloats>);

// In scratch memory and the compute type, since the outputs for them may be too narrow to work from.
struct Statistics {
  Tensor mean;
  Tensor spread;  // The variance at first, and then the inverse of the deviation.
};

Result<Statistics> start_statistics(const Job& job, const Tensor& x, Axes axes) {
  RL_ASSIGN(const Tensor mean, job.temporary(computed_as(x.dtype()), reduced_sizes(x, axes, true)));
  RL_ASSIGN(const Tensor spread, job.temporary(mean.dtype(), mean.sizes()));
  return Statistics{mean, spread};
}

Result<Statistics> measure(const Job& job, const Tensor& x, Axes axes) {
  RL_ASSIGN(const Statistics statistics, start_statistics(job, x, axes));
  reduce_to_variance(job, {x, axes, x.dtype(), statistics.spread, &statistics.mean});
  return statistics;
}

// An optional weight or bias.
using Factor = std::optional<Tensor>;

Result<Factor> factor_of(const Tensor* x, const Dims& sizes) {
  if (x == nullptr) return Factor();
  RL_TRY(check_dtype(*x, kFloats));
  RL_TRY(check_sizes(*x, sizes));
  return Factor(*x);
}

// Lines a tensor of channels up with an input that has `trailing` axes after those.
Factor per_channel(Factor factor, int trailing) {
  for (int i = 0; factor && i < trailing; ++i) factor = unsqueeze(*factor, factor->rank());
  return factor;
}

struct Affine : NamedArguments {
  const Tensor* weight = read.optional_tensor();
  const Tensor* bias = read.optional_tensor();
};

// How the arguments of every norm end.
struct Ending : NamedArguments {
  double eps = read.real();
  Tensor& out = read.output();
  Tensor& mean = read.output();
  Tensor& inverse_deviation = read.output();
};

Status shape_outputs(const Job& job, const Tensor& x, const Tensor* weight, const Ending& end, const Dims& statistics) {
  RL_TRY(check_dtype(x, kFloats));
  RL_TRY(job.shape(end.out, x.dtype(), x.sizes()));
  // Beside float32 weights, a 16-bit input has float32 statistics.
  const DType usual = (weight != nullptr ? *weight : x).dtype();
  for (Tensor* out : {&end.mean, &end.inverse_deviation}) {
    RL_TRY(job.shape(*out, out->is_unsized() || !kFloats.has(out->dtype()) ? usual : out->dtype(), statistics));
  }
  return {};
}

// For float32 images whose channels lie apart, so that a row has one mean. The general loop would spread that over a
// row of its own, and likewise the other three.
bool normalize_planes(const Job& job, const Tensor& out, const Tensor& x, const Statistics& statistics,
                      const Factor& weight, const Factor& bias) {
  if (job.is_shape_inference()) return false;
  const Number one(Value::of_int(1), DType::Float32);
  const Number zero(Value::of_int(0), DType::Float32);
  const Tensor* operands[] = {&out,
                              &x,
                              &statistics.mean,
                              &statistics.spread,
                              weight ? &*weight : &one.tensor(),
                              bias ? &*bias : &zero.tensor()};
  const Walk walk(out.sizes(), operands, Walk::Order::Memory);
  for (int i = 0; i < kMaxOperands; ++i) {
    if (operands[i]->dtype() != DType::Float32 || walk.column_stride(i) != (i < 2 ? 1 : 0)) return false;
  }
  walk.visit(job, walk.tile_size(Job::kIndicesInStep / 8), 1, [](const Tile& tile, Worker&) {
    for (int64_t row = 0; row < tile.extent.rows; ++row) {
      const auto of = [&](int operand) { return tile.planes[operand].row<float>(row); };
      fill_row(of(0), tile.extent.columns,
               [in = of(1), mean = *of(2), spread = *of(3), scale = *of(4), shift = *of(5)](int64_t i) {
                 return Normalize()(in[i], mean, spread, scale, shift);
               });
    }
  });
  return true;
}

Status normalize(const Job& job, const Ending& end, Tensor out, const Tensor& x, Statistics statistics,
                 const Factor& weight, const Factor& bias) {
  RL_TRY(map<InverseDeviation>(job, statistics.spread, {statistics.spread, end.eps}));
  copy_flat(job, end.mean, statistics.mean);
  copy_flat(job, end.inverse_deviation, statistics.spread);
  if (normalize_planes(job, out, x, statistics, weight, bias)) return {};
  return map<Normalize>(
      job, out, {x, statistics.mean, statistics.spread, weight ? Operand(*weight) : 1.0, bias ? Operand(*bias) : 0.0});
}

struct LayerNorm : NamedArguments {
  const Tensor& input = read.tensor();
  Ints normalized_shape = read.ints();
  Affine affine{read};
  Ending end{read};
};

bool is_plain_floats(const Value* x) {
  return !x->is_tensor() || (x->tensor().dtype() == DType::Float32 && x->tensor().is_contiguous());
}

// One pass through memory, where the general way takes two.
void normalize_float_rows(const Job& job, const LayerNorm& args, int64_t width) {
  const auto floats = [](const Tensor* x) { return x != nullptr ? x->data<float>() : nullptr; };
  job.parallel_for(args.input.numel() / width, 4 * width, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t row = begin; row < end; ++row) {
      const float* x = args.input.data<float>() + row * width;
      const compute::Moments moments = compute::moments_row(x, width);
      compute::layer_norm_rows(x, floats(args.affine.weight), floats(args.affine.bias),
                               static_cast<float>(args.end.eps), args.end.out.data<float>() + row * width, 1, width);
      args.end.mean.data<float>()[row] = static_cast<float>(moments.mean);
      args.end.inverse_deviation.data<float>()[row] =
          static_cast<float>(1 / std::sqrt(moments.variance + args.end.eps));
    }
  });
}

Status layer_norm(Job& job, const LayerNorm& args) {
  const Tensor& x = args.input;
  const Dims normalized = *args.normalized_shape;
  const int first = x.rank() - normalized.size();
  RL_CHECK(!normalized.empty() && first >= 0 && slice(x.sizes(), first, x.rank()) == normalized,
           "{} does not end in normalized_shape {}", x, normalized);
  const Axes axes = Axes().set() << first;
  RL_ASSIGN(const Factor weight, factor_of(args.affine.weight, normalized));
  RL_ASSIGN(const Factor bias, factor_of(args.affine.bias, normalized));
  RL_TRY(shape_outputs(job, x, args.affine.weight, args.end, reduced_sizes(x, axes, true)));
  if (job.is_shape_inference()) return {};
  if (x.numel() > 0 && std::all_of(job.args().begin(), job.args().end(), is_plain_floats)) {
    normalize_float_rows(job, args, x.numel() / args.end.mean.numel());
    return {};
  }
  RL_ASSIGN(const Statistics statistics, measure(job, x, axes));
  // PyTorch gives an empty row a mean of 0.
  if (x.numel() == 0) fill_zeros(job, statistics.mean);
  return normalize(job, args.end, args.end.out, x, statistics, weight, bias);
}

struct GroupNorm : NamedArguments {
  const Tensor& input = read.tensor();
  Affine affine{read};
  int64_t images_channels_pixels[3] = {read.integer(), read.integer(), read.integer()};  // The input tells these.
  int64_t groups = read.integer();
  Ending end{read};
};

Status group_norm(Job& job, const GroupNorm& args) {
  const Tensor& x = args.input;
  const int64_t groups = args.groups;
  RL_TRY(check_rank(x, 2, kMaxRank - 1));
  RL_CHECK(groups > 0 && x.size(1) % groups == 0, "the channels of {} do not make {} groups", x, groups);
  RL_ASSIGN(Factor weight, factor_of(args.affine.weight, {x.size(1)}));
  RL_ASSIGN(Factor bias, factor_of(args.affine.bias, {x.size(1)}));
  RL_TRY(shape_outputs(job, x, args.affine.weight, args.end, {x.size(0), groups}));
  if (job.is_shape_inference()) return {};
  const auto grouped = [&](const Tensor& tensor, int axis) {
    return unflatten(tensor, axis, groups, x.size(1) / groups);
  };
  if (weight) weight = per_channel(grouped(*weight, 0), x.rank() - 2);
  if (bias) bias = per_channel(grouped(*bias, 0), x.rank() - 2);
  RL_ASSIGN(const Statistics statistics, measure(job, grouped(x, 1), Axes().set() << 2));
  return normalize(job, args.end, grouped(args.end.out, 1), grouped(x, 1), statistics, weight, bias);
}

// The overloads differ in whether they have running statistics, and whether they can train.
struct BatchNorm : NamedArguments {
  bool tracks;
  bool can_train;
  const Tensor& input = read.tensor();
  Affine affine{read};
  const Tensor* running_mean = tracks ? &read.tensor() : nullptr;
  const Tensor* running_variance = tracks ? &read.tensor() : nullptr;
  bool training = can_train && read.boolean();
  double momentum = read.real();
  Ending end{read};
};

Status batch_norm(const Job& job, const BatchNorm& args) {
  const Tensor& x = args.input;
  RL_TRY(check_rank(x, 2));
  RL_CHECK(args.tracks || args.training, "there are no running statistics to evaluate with");
  Factor factors[4];
  Factor* next = factors;
  for (const Tensor* given : {args.affine.weight, args.affine.bias, args.running_mean, args.running_variance}) {
    RL_ASSIGN(const Factor factor, factor_of(given, {x.size(1)}));
    *next++ = per_channel(factor, x.rank() - 2);
  }
  auto& [weight, bias, running_mean, running_variance] = factors;
  RL_TRY(shape_outputs(job, x, args.affine.weight, args.end, {args.training ? x.size(1) : 0}));
  if (job.is_shape_inference()) return {};
  const Axes axes = Axes().set().reset(1);
  RL_ASSIGN(const Statistics statistics, args.training ? measure(job, x, axes) : start_statistics(job, x, axes));
  if (!args.training) {
    copy(job, statistics.mean, *running_mean);
    copy(job, statistics.spread, *running_variance);
  } else if (args.tracks && x.numel() > 0) {
    const double momentum = args.momentum;
    const double count = static_cast<double>(x.numel()) / static_cast<double>(x.size(1));
    RL_TRY(map<Blend>(job, *running_mean, {*running_mean, 1 - momentum, select(statistics.mean, 0, 0), momentum}));
    RL_TRY(
        map<Blend>(job, *running_variance,
                   {*running_variance, 1 - momentum, select(statistics.spread, 0, 0), momentum * count / (count - 1)}));
  }
  return normalize(job, args.end, args.end.out, x, statistics, weight, bias);
}

template <bool kTracks, bool kCanTrain>
Status batch_norm_overload(Job& job) {
  Reader read(job);
  return batch_norm(job, {read, kTracks, kCanTrain});
}

// Each mean that is worked out also has a place in the output for it, or is one of the running means.
constexpr Operator kRows[] = {
    op<batch_norm_overload<false, true>>("aten::_native_batch_norm_legit.no_stats_out", "TT?T?nnnOOO", kFloats,
                                         temporaries<double, 7, 7>),
    op<batch_norm_overload<true, true>>("aten::_native_batch_norm_legit.out", "TT?T?MMnnnOOO", kFloats,
                                        temporaries<double, 3, 3>),
    op<batch_norm_overload<true, false>>("aten::_native_batch_norm_legit_no_training.out", "TT?T?TTnnOOO", kFloats,
                                         temporaries<double, 3, 3>),
    named_op<group_norm>("aten::native_group_norm.out", kFloats, temporaries<double, 9, 9>),
    named_op<layer_norm>("aten::native_layer_norm.out", kFloats, temporaries<double, 6, 6>),
};

}  // namespace

extern constexpr Span<const Operator> kNormOps = selected<kRows>();

}  // namespace rushlight::kernels
