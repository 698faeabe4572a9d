// Max and average pooling over two or three axes, with fixed or adaptive windows, and their gradients.

#include <algorithm>

#include "runtime/compute/conv/pooling.h"
#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/gather.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

constexpr DTypeSet kAveraged = kFloats | DTypeSet{DType::Int64};

// What a window's sum is divided by.
struct Divisor {
  bool counts_padding = false;
  int64_t fixed = 0;

  int64_t of(const Window& window) const {
    return fixed != 0 ? fixed : std::max<int64_t>(counts_padding ? window.padded_count : window.count, 1);
  }
};

struct Averaging {
  Pooling pooling;
  Divisor divisor;
};

struct AveragePool : NamedArguments {
  const Tensor& input = read.tensor();
  Ints kernel = read.ints();
  Ints stride = read.ints();
  Ints padding = read.ints();
  bool ceil_mode = read.boolean();
  bool counts_padding = read.boolean();
  const Value& divisor = read.value("n?");
};

struct AveragePoolBackward : NamedArguments {
  const Tensor& gradient = read.tensor();
  AveragePool forward{read};
};

Result<Averaging> sliding_average(const AveragePool& args, int axes) {
  RL_ASSIGN(const Pooling pooling,
            sliding_windows(args.input, axes, *args.kernel, *args.stride, *args.padding, {1}, args.ceil_mode));
  RL_CHECK(args.divisor.is_none() || args.divisor.to_int() != 0, "divisor_override cannot be 0");
  return Averaging{pooling, {args.counts_padding, args.divisor.is_none() ? 0 : args.divisor.to_int()}};
}

// The SIMD kernel sums in float32, which is too coarse for a large window.
bool suits_simd(const Tensor& x, const Tensor& out, int axes, const Pooling& pooling) {
  constexpr int64_t kMostTaps = 256;
  const int64_t taps = pooling.axes[1].kernel * pooling.axes[2].kernel;
  return axes == 2 && x.dtype() == DType::Float32 && x.rank() == 4 && x.size(1) > 1 && 0 < taps && taps <= kMostTaps &&
         pixel_gap(x) && pixel_gap(out);
}

// Of that many channels that lie apart, side by side so that no addition waits for the one before. Each sum has the
// order that it has across channels, so the layout changes no bit.
template <int kChannels, class T>
void sum_over(const Window& window, const Tensor& x, const T* first, Wide<T>* results) {
  const int64_t apart = x.stride(1);
  Wide<T> sums[kChannels] = {};
  window.for_each(x, [&](int64_t offset, int64_t /*position*/) {
#pragma GCC unroll 8
    for (int c = 0; c < kChannels; ++c) sums[c] = plus(sums[c], cast<Wide<T>>(first[offset + c * apart]));
  });
  std::copy_n(sums, kChannels, results);
}

Status average(const Job& job, int axes, const Averaging& how) {
  RL_TRY(check_dtype(job.tensor(0), kAveraged));
  RL_TRY(job.shape(job.out(), job.tensor(0).dtype(), how.pooling.out_sizes));
  if (!job.is_shape_inference() && suits_simd(job.tensor(0), job.out(), axes, how.pooling)) {
    compute::Geometry geometry = as_geometry(job.tensor(0), how.pooling);
    geometry.in_gap = pixel_gap(job.tensor(0)).value_or(0);
    geometry.out_gap = pixel_gap(job.out()).value_or(0);
    return job.with_threads({}, [&](const Workspace& threads) {
      compute::average_pool(geometry, how.divisor.counts_padding, how.divisor.fixed, job.tensor(0).data<float>(),
                            job.out().data<float>(), threads);
    });
  }
  const Tensor x = as_volumes(job.tensor(0), axes);
  const Tensor out = as_volumes(job.out(), axes);
  dispatch<kAveraged>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    for_each_window(job, how.pooling, x, out, [&](const Site& site, const Window& window) {
      Wide<T> sums[Site::kMaxChannels];
      const T* first = site.channel_of<T>(x);
      if (const int64_t apart = x.stride(1); apart != 1) {
        int64_t c = 0;
        for (; c + 4 <= site.channels; c += 4) sum_over<4>(window, x, first + c * apart, sums + c);
        for (; c < site.channels; ++c) sum_over<1>(window, x, first + c * apart, sums + c);
      } else {
        std::fill_n(sums, site.channels, 0);
        window.for_each(x, [&](int64_t offset, int64_t /*position*/) {
          for (int64_t c = 0; c < site.channels; ++c) sums[c] = plus(sums[c], cast<Wide<T>>(first[offset + c]));
        });
      }
      T* results = site.element_of<T>(out);
      const auto divisor = static_cast<Wide<T>>(how.divisor.of(window));
      for (int64_t c = 0; c < site.channels; ++c) {
        results[c * out.stride(1)] = cast<T>(kIsFloat<T> ? sums[c] / divisor : truncated_quotient(sums[c], divisor));
      }
    });
  });
  return {};
}

// Arguments 0 and 1 are the gradient of the result, and the input.
Status start_gradient(const Job& job, const Dims& result_sizes) {
  RL_TRY(check_dtype(job.tensor(0), kFloats));
  RL_TRY(check_sizes(job.tensor(0), result_sizes));
  RL_TRY(job.shape(job.out(), job.tensor(0).dtype(), job.tensor(1).sizes()));
  fill_zeros(job, job.out());
  return {};
}

Status spread_average(const Job& job, int axes, const Averaging& how) {
  RL_TRY(start_gradient(job, how.pooling.out_sizes));
  const Tensor gradient = as_volumes(job.tensor(0), axes);
  const Tensor out = as_volumes(job.out(), axes);
  dispatch<kFloats>(out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    for_each_window(job, how.pooling, out, gradient, [&](const Site& site, const Window& window) {
      const auto divisor = static_cast<Computed<T>>(how.divisor.of(window));
      for (int64_t c = 0; c < site.channels; ++c) {
        const Computed<T> share = site.element_of<T>(gradient)[c * gradient.stride(1)] / divisor;
        T* channel = site.channel_of<T>(out) + c * out.stride(1);
        window.for_each(
            out, [&](int64_t offset, int64_t /*position*/) { channel[offset] = cast<T>(channel[offset] + share); });
      }
    });
  });
  return {};
}

template <int kAxes>
Status average_pool(Job& job, const AveragePool& args) {
  RL_ASSIGN(const Averaging how, sliding_average(args, kAxes));
  return average(job, kAxes, how);
}

template <int kAxes>
Status average_pool_gradient(Job& job, const AveragePoolBackward& args) {
  RL_ASSIGN(const Averaging how, sliding_average(args.forward, kAxes));
  return spread_average(job, kAxes, how);
}

template <int kAxes>
Status adaptive_average_pool(Job& job) {
  RL_ASSIGN(const Pooling pooling, adaptive_windows(job.tensor(0), kAxes, job.dims(1)));
  return average(job, kAxes, {pooling, {}});
}

template <int kAxes>
Status adaptive_average_pool_gradient(Job& job) {
  const Tensor& gradient = job.tensor(0);
  RL_TRY(check_rank(gradient, kAxes));
  const Dims sizes = slice(gradient.sizes(), gradient.rank() - kAxes, gradient.rank());
  RL_ASSIGN(const Pooling pooling, adaptive_windows(job.tensor(1), kAxes, sizes));
  return spread_average(job, kAxes, {pooling, {}});
}

// Where channels lie apart, a window of this many elements is read one channel at a time. A new maximum is then rare
// enough for a branch.
constexpr int64_t kLargeWindow = 64;

template <class T, class C>
void find_maximum(const Window& window, const Tensor& x, const T* channel, C& best, int64_t& place) {
  window.for_each(x, [&](int64_t offset, int64_t position) {
    const C element = channel[offset];
    if (__builtin_expect(element <= best, 1)) return;
    if (is_nan(best) && !is_nan(element)) return;
    best = element;
    place = position;
  });
}

// The first of equals wins, but the last NaN.
Status maximum(const Job& job, int axes, const Pooling& pooling) {
  RL_TRY(check_dtype(job.tensor(0), kRealNumbers));
  RL_TRY(job.shape(job.tensor(job.size() - 2), job.tensor(0).dtype(), pooling.out_sizes));
  RL_TRY(job.shape(job.out(), DType::Int64, pooling.out_sizes));
  const Tensor x = as_volumes(job.tensor(0), axes);
  const Tensor out = as_volumes(job.tensor(job.size() - 2), axes);
  const Tensor indices = as_volumes(job.out(), axes);
  dispatch<kRealNumbers>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using C = std::conditional_t<kIsFloat<T>, Computed<T>, T>;
    for_each_window(job, pooling, x, out, [&](const Site& site, const Window& window) {
      C best[Site::kMaxChannels];
      int64_t places[Site::kMaxChannels];
      std::fill_n(best, site.channels, kBottom<C>);
      std::fill_n(places, site.channels, (window.begin[0] * x.size(3) + window.begin[1]) * x.size(4) + window.begin[2]);
      const T* first = site.channel_of<T>(x);
      const int64_t apart = x.stride(1);
      if (apart != 1 && window.count >= kLargeWindow) {
        for (int64_t c = 0; c < site.channels; ++c) find_maximum(window, x, first + c * apart, best[c], places[c]);
      } else {
        window.for_each(x, [&](int64_t offset, int64_t position) {
          for (int64_t c = 0; c < site.channels; ++c) {
            const C element = first[offset + c * apart];
            // A mask, because a branch here could not be predicted.
            const int64_t wins = -(int64_t{element > best[c]} | int64_t{is_nan(element)});
            places[c] ^= (places[c] ^ position) & wins;
            best[c] = larger(best[c], element);
          }
        });
      }
      T* results = site.element_of<T>(out);
      auto* positions = site.element_of<int64_t>(indices);
      for (int64_t c = 0; c < site.channels; ++c) {
        results[c * out.stride(1)] = cast<T>(best[c]);
        positions[c * indices.stride(1)] = places[c];
      }
    });
  });
  return {};
}

struct MaxPool : NamedArguments {
  MaxPoolArguments pool{read};
  Tensor& out = read.output();
  Tensor& indices = read.output();
};

struct MaxPoolBackward : NamedArguments {
  const Tensor& gradient = read.tensor();
  MaxPoolArguments pool{read};
  const Tensor& indices = read.tensor();
};

template <int kAxes>
Status max_pool(Job& job, const MaxPool& args) {
  RL_ASSIGN(const Pooling pooling, max_windows(args.pool, kAxes));
  return maximum(job, kAxes, pooling);
}

template <int kAxes>
Status adaptive_max_pool(Job& job) {
  RL_ASSIGN(const Pooling pooling, adaptive_windows(job.tensor(0), kAxes, job.dims(1)));
  return maximum(job, kAxes, pooling);
}

template <int kAxes>
Status max_pool_gradient(Job& job, const MaxPoolBackward& args) {
  RL_ASSIGN(const Pooling pooling, max_windows(args.pool, kAxes));
  const Tensor& indices = args.indices;
  RL_TRY(check_dtype(indices, {DType::Int64}));
  RL_TRY(check_sizes(indices, pooling.out_sizes));
  RL_TRY(start_gradient(job, pooling.out_sizes));
  const int first = indices.rank() - kAxes;
  Dims flat_sizes = slice(job.out().sizes(), 0, first + 1);
  for (int axis = first + 1; axis < indices.rank(); ++axis) flat_sizes.back() *= job.out().size(axis);
  const std::optional<Tensor> channels = reshape(job.out(), flat_sizes);
  RL_CHECK(channels, "the output cannot be in dim order {}", job.out().dim_order());
  if (job.is_shape_inference()) return {};
  RL_ASSIGN(const Tensor offsets, start_offsets(job, indices.sizes()));
  RL_TRY(add_offsets(job, offsets, indices, *channels, first, Negative::Refused));
  Dims strides = job.out().strides();
  std::fill(strides.begin() + first, strides.end(), 0);
  scatter(job, restride(job.out(), indices.sizes(), strides), offsets, args.gradient, Combine::Add);
  return {};
}

constexpr Operator kRows[] = {
    op<adaptive_average_pool<2>>("aten::_adaptive_avg_pool2d.out", "TDO", kFloats),
    op<adaptive_average_pool_gradient<2>>("aten::_adaptive_avg_pool2d_backward.out", "TTO", kFloats),
    op<adaptive_average_pool<3>>("aten::_adaptive_avg_pool3d.out", "TDO", kFloats),
    op<adaptive_average_pool_gradient<3>>("aten::_adaptive_avg_pool3d_backward.out", "TTO", kFloats),
    op<adaptive_max_pool<2>>("aten::adaptive_max_pool2d.out", "TDOO", kRealNumbers),
    op<adaptive_max_pool<3>>("aten::adaptive_max_pool3d.out", "TDOO", kRealNumbers),
    named_op<average_pool<2>>("aten::avg_pool2d.out", kAveraged),
    named_op<average_pool_gradient<2>>("aten::avg_pool2d_backward.grad_input", kFloats),
    named_op<average_pool<3>>("aten::avg_pool3d.out", kAveraged),
    named_op<average_pool_gradient<3>>("aten::avg_pool3d_backward.grad_input", kFloats),
    named_op<max_pool<2>>("aten::max_pool2d_with_indices.out", kRealNumbers),
    named_op<max_pool_gradient<2>>("aten::max_pool2d_with_indices_backward.grad_input", kFloats,
                                   temporaries<int64_t, 7>),
    named_op<max_pool<3>>("aten::max_pool3d_with_indices.out", kRealNumbers),
    named_op<max_pool_gradient<3>>("aten::max_pool3d_with_indices_backward.grad_input", kFloats,
                                   temporaries<int64_t, 7>),
};

}  // namespace

extern constexpr Span<const Operator> kPoolingOps = selected<kRows>();

}  // namespace rushlight::kernels
