// The quantized_decomposed operators that go between real numbers and the integers that stand for them:
// real = (stored - zero_point) * scale.

#include <algorithm>
#include <cmath>

#include "runtime/compute/vecmath/rows.h"
#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/rounding.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

constexpr DTypeSet kStored = {DType::UInt8, DType::Int8, DType::Int16, DType::Int32};

// The integers that a result may be.
struct Range {
  // A NaN becomes 0, or the nearest that is allowed.
  template <class T>
  int32_t saturate(T whole) const {
    // The largest int32 is no float32, and would round up to what no int32 can hold.
    constexpr T kLargest = std::is_same_v<T, float> ? T(0x1.fffffep30F) : T(0x7fffffff);
    const T number = std::isnan(whole) ? T(0) : whole;
    return static_cast<int32_t>(
        std::min(std::max(number, static_cast<T>(low)), std::min(static_cast<T>(high), kLargest)));
  }

  DType dtype;
  int64_t low;
  int64_t high;
};

struct Limits : NamedArguments {
  int64_t quant_min = read.integer();
  int64_t quant_max = read.integer();
};

Result<Range> read_range(const Limits& limits, int64_t dtype_code) {
  RL_CHECK(kStored.has_code(dtype_code), "the stored dtype must be uint8, int8, int16 or int32, got code {}",
           dtype_code);
  const Range range{static_cast<DType>(dtype_code), limits.quant_min, limits.quant_max};
  const int64_t count = int64_t{1} << 8 * element_size(range.dtype);
  const int64_t least = range.dtype == DType::UInt8 ? 0 : -count / 2;
  RL_CHECK(least <= range.low && range.low <= range.high && range.high < least + count, "[{}, {}] is not a range of {}",
           range.low, range.high, range.dtype);
  return range;
}

// Calls body(results, operands, n) on runs of consecutive Out and T. The operands broadcast to `out`.
template <class Out, class T, size_t kCount, class Body>
void for_each_run(const Job& job, const Tensor& out, const Tensor* const (&operands)[kCount], const Body& body) {
  if (job.is_shape_inference()) return;
  const Tensor* tensors[kCount + 1] = {&out};
  std::copy_n(operands, kCount, tensors + 1);
  const Walk walk(out.sizes(), Span<const Tensor* const>(tensors), Walk::Order::Memory);
  walk.visit(job, walk.tile_size(kBlockBytes / sizeof(T)), 2, [&](const Tile& tile, Worker&) {
    Block blocks[kCount + 1];
    const T* runs[kCount];
    for (size_t i = 0; i < kCount; ++i) {
      convert(Plane::packed(blocks[i].bytes, kDTypeOf<T>, tile.extent), tile.planes[i + 1], tile.extent);
      runs[i] = reinterpret_cast<const T*>(blocks[i].bytes);
    }
    body(reinterpret_cast<Out*>(blocks[kCount].bytes), runs, tile.extent.count());
    convert(tile.planes[0], Plane::packed(blocks[kCount].bytes, kDTypeOf<Out>, tile.extent), tile.extent);
  });
}

enum class Sharing : uint8_t { Tensor, Channel, Token };

// The arguments of every overload of quantize and dequantize.
struct Conversion : NamedArguments {
  Sharing sharing;
  const Tensor& input = read.tensor();
  const Value& scale = read.value();
  const Value& zero_point = read.value();
  int64_t axis = sharing == Sharing::Channel ? read.integer() : 0;
  Limits limits{read};
  int64_t stored_dtype = read.integer();
  const Value& real_dtype = read.value();  // For quantize, this is the output.
};

// The scales and zero points, as tensors that broadcast to the input.
struct Parameters {
  explicit Parameters(const Conversion& args)
      : scale_number(args.scale.is_number() ? args.scale : Value::of_int(0)),
        zero_number(args.zero_point.is_number() ? args.zero_point : Value::of_int(0)),
        scales(args.scale.is_tensor() ? args.scale.tensor() : scale_number.tensor()),
        zero_points(args.zero_point.is_tensor() ? args.zero_point.tensor() : zero_number.tensor()) {}

  Status fit(const Conversion& args) {
    RL_TRY(fit(args, scales));
    return args.zero_point.is_none() ? Status() : fit(args, zero_points);
  }

  static Status fit(const Conversion& args, Tensor& parameter) {
    const Tensor& x = args.input;
    RL_TRY(check_dtype(parameter, kRealNumbers));
    if (args.sharing == Sharing::Token) return check_broadcasts_to(parameter, x.sizes());
    if (args.sharing == Sharing::Tensor) {
      RL_CHECK(parameter.numel() == 1, "expected one scale and one zero point, got {}", parameter);
      parameter = restride(parameter, {}, {});
      return {};
    }
    RL_ASSIGN(const int axis, axis_of(x, args.axis));
    RL_TRY(check_sizes(parameter, {x.size(axis)}));
    while (parameter.rank() < x.rank() - axis) parameter = unsqueeze(parameter, parameter.rank());
    return {};
  }

  Number scale_number;
  Number zero_number;
  Tensor scales;
  Tensor zero_points;
};

// As in PyTorch, a tensor of float64 scales makes the arithmetic float64, and a single scale does not.
DType arithmetic_dtype(Sharing sharing, const Parameters& parameters, const Tensor& real) {
  const bool is_wide = sharing != Sharing::Tensor && parameters.scales.dtype() == DType::Float64;
  return is_wide ? DType::Float64 : computed_as(real.dtype());
}

Status quantize(const Job& job, const Conversion& args) {
  const Tensor& x = args.input;
  RL_TRY(check_dtype(x, kFloats));
  RL_ASSIGN(const Range range, read_range(args.limits, args.stored_dtype));
  Parameters parameters(args);
  RL_TRY(parameters.fit(args));
  RL_TRY(job.shape(job.out(), range.dtype, x.sizes()));
  if (job.is_shape_inference()) return {};
  dispatch<kComputedFloats>(arithmetic_dtype(args.sharing, parameters, x), [&](auto zero) {
    using T = decltype(zero);
    if (args.sharing == Sharing::Tensor) {
      const auto inverse = static_cast<T>(1 / element_at<double>(parameters.scales, 0));
      const T offset = element_at<T>(parameters.zero_points, 0);
      for_each_run<int32_t, T>(job, job.out(), {&x}, [&](int32_t* out, const T* const* in, int64_t n) {
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) out[i] = range.saturate(nearest_whole(in[0][i] * inverse) + offset);
      });
      return;
    }
    // PyTorch adds a token's zero point before it rounds, which moves ties.
    const T early = args.sharing == Sharing::Token ? 1 : 0;
    const auto body = [&](int32_t* out, const T* const* in, int64_t n) {
#pragma omp simd
      for (int64_t i = 0; i < n; ++i) {
        out[i] = range.saturate(nearest_whole(in[0][i] * (1 / in[1][i]) + early * in[2][i]) + (1 - early) * in[2][i]);
      }
    };
    for_each_run<int32_t, T>(job, job.out(), {&x, &parameters.scales, &parameters.zero_points}, body);
  });
  return {};
}

Status dequantize(const Job& job, const Conversion& args) {
  const Tensor& x = args.input;
  RL_TRY(check_dtype(x, kStored));
  const int64_t code = args.real_dtype.is_none() ? static_cast<int64_t>(DType::Float32) : args.real_dtype.to_int();
  RL_CHECK(kFloats.has_code(code), "the result must be floating point, got dtype code {}", code);
  Parameters parameters(args);
  RL_TRY(parameters.fit(args));
  RL_TRY(job.shape(job.out(), static_cast<DType>(code), x.sizes()));
  dispatch<kComputedFloats>(arithmetic_dtype(args.sharing, parameters, job.out()), [&](auto zero) {
    using T = decltype(zero);
    const auto body = [](T* out, const T* const* in, int64_t n) {
#pragma omp simd
      for (int64_t i = 0; i < n; ++i) out[i] = (in[0][i] - in[2][i]) * in[1][i];
    };
    for_each_run<T, T>(job, job.out(), {&x, &parameters.scales, &parameters.zero_points}, body);
  });
  return {};
}

template <Status (*kKernel)(const Job&, const Conversion&), Sharing kSharing>
Status shared_by(Job& job) {
  Reader read(job);
  return kKernel(job, {read, kSharing});
}

struct Affine : NamedArguments {
  double scale = read.real();
  double zero_point = read.real();
  Limits limits{read};
};

struct Add : NamedArguments {
  const Tensor& a = read.tensor();
  Affine of_a{read};
  const Tensor& b = read.tensor();
  Affine of_b{read};
  Affine of_sum{read};
};

Status add(Job& job, const Add& args) {
  RL_TRY(check_same_dtype(args.a, args.b));
  RL_ASSIGN(const Range range, read_range(args.of_sum.limits, static_cast<int64_t>(args.a.dtype())));
  RL_ASSIGN(const Dims sizes, broadcast(args.a.sizes(), args.b.sizes()));
  RL_TRY(job.shape(job.out(), range.dtype, sizes));
  const auto narrowed = [](double number) { return static_cast<float>(number); };
  const float scales[] = {narrowed(args.of_a.scale), narrowed(args.of_b.scale), narrowed(1 / args.of_sum.scale)};
  const float zero_points[] = {narrowed(args.of_a.zero_point), narrowed(args.of_b.zero_point),
                               narrowed(args.of_sum.zero_point)};
  for_each_run<int32_t, float>(
      job, job.out(), {&args.a, &args.b}, [&](int32_t* out, const float* const* in, int64_t n) {
        for (int64_t i = 0; i < n; ++i) {
          const float sum = (in[0][i] - zero_points[0]) * scales[0] + (in[1][i] - zero_points[1]) * scales[1];
          out[i] = range.saturate(nearest_whole(sum * scales[2]) + zero_points[2]);
        }
      });
  return {};
}

// The least and the greatest of some numbers and 0. Both are NaN if one of those is.
struct Extremes {
  void include(const float* x, int64_t n) {
    low = smaller(low, compute::min_row(x, n));
    high = larger(high, compute::max_row(x, n));
  }
  float scale(const Range& range, float least) const {
    return larger((high - low) / static_cast<float>(range.high - range.low), least);
  }

  float low = 0;
  float high = 0;
};

Status shape_parameters(const Job& job, const Dims& sizes) {
  RL_TRY(check_dtype(job.tensor(0), kFloats));
  RL_TRY(job.shape(job.tensor(job.size() - 2), DType::Float64, sizes));
  return job.shape(job.out(), DType::Int64, sizes);
}

struct Choice : NamedArguments {
  const Tensor& input = read.tensor();
  Limits limits{read};
  double eps = read.real();
  int64_t dtype = read.integer();
  Tensor& scale = read.output();
  Tensor& zero_point = read.output();
};

Status choose_for_tensor(Job& job, const Choice& args) {
  const Tensor& x = args.input;
  RL_ASSIGN(const Range range, read_range(args.limits, args.dtype));
  RL_TRY(shape_parameters(job, {1}));
  if (job.is_shape_inference()) return {};
  Extremes extremes;
  const Walk walk(x.sizes(), {&x}, Walk::Order::Memory);
  walk.visit(walk.tile_size(kBlockBytes / sizeof(float)), [&](const Tile& tile) {
    Block block;
    convert(Plane::packed(block.bytes, DType::Float32, tile.extent), tile.planes[0], tile.extent);
    extremes.include(reinterpret_cast<const float*>(block.bytes), tile.extent.count());
  });
  const float scale = extremes.scale(range, static_cast<float>(args.eps));
  *args.scale.data<double>() = scale;
  *args.zero_point.data<int64_t>() =
      range.saturate(static_cast<float>(range.low) - nearest_whole(extremes.low / scale));
  return {};
}

Status choose_for_tokens(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_rank(x, 1));
  const int last = x.rank() - 1;
  RL_TRY(shape_parameters(job, with_size(x.sizes(), last, 1)));
  const auto choose = [](const Lane& lane) {
    constexpr Range kRange{DType::Int8, -128, 127};
    Extremes extremes;
    extremes.include(lane.of<float>(0), lane.lengths[0]);
    const float scale = extremes.scale(kRange, std::numeric_limits<float>::epsilon());
    // The zero point is worked out from the end at which that loses less.
    const float low = extremes.low / scale;
    const float high = extremes.high / scale;
    const float zero_point = (-128 + low) + (127 + high) > 0 ? -128 - low : 127 - high;
    *lane.of<double>(1) = scale;
    *lane.of<int64_t>(2) = kRange.saturate(nearest_whole(zero_point));
  };
  return for_each_lane(job, {last, {{x, DType::Float32}, {job.tensor(2), DType::Float64}, {job.out(), DType::Int64}}},
                       choose);
}

constexpr Operator kRows[] = {
    named_op<add>("quantized_decomposed::add.out", kStored),
    named_op<choose_for_tensor>("quantized_decomposed::choose_qparams.Tensor_out", kFloats),
    op<choose_for_tokens>("quantized_decomposed::choose_qparams_per_token_asymmetric.out", "TnOO", kFloats,
                          prepare_lanes<>),
    op<shared_by<dequantize, Sharing::Channel>>("quantized_decomposed::dequantize_per_channel.out", "TTT?nnnnn?O",
                                                kRealNumbers),
    op<shared_by<dequantize, Sharing::Tensor>>("quantized_decomposed::dequantize_per_tensor.Tensor_out", "TTTnnnn?O",
                                               kRealNumbers),
    op<shared_by<dequantize, Sharing::Tensor>>("quantized_decomposed::dequantize_per_tensor.out", "Tnnnnnn?O",
                                               kRealNumbers),
    op<shared_by<dequantize, Sharing::Token>>("quantized_decomposed::dequantize_per_token.out", "TTTnnnnO",
                                              kRealNumbers),
    op<shared_by<quantize, Sharing::Channel>>("quantized_decomposed::quantize_per_channel.out", "TTTnnnnO",
                                              kRealNumbers),
    op<shared_by<quantize, Sharing::Tensor>>("quantized_decomposed::quantize_per_tensor.Tensor_out", "TTTnnnO",
                                             kRealNumbers),
    op<shared_by<quantize, Sharing::Tensor>>("quantized_decomposed::quantize_per_tensor.out", "TnnnnnO", kRealNumbers),
    op<shared_by<quantize, Sharing::Token>>("quantized_decomposed::quantize_per_token.out", "TTTnnnO", kRealNumbers),
};

}  // namespace

extern constexpr Span<const Operator> kQuantizedOps = selected<kRows>();

}  // namespace rushlight::kernels
