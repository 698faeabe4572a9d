// Sampling of images and volumes at the points of a grid.

#include <algorithm>
#include <cmath>

#include "runtime/kernels/aten/shared/cubic.h"
#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/plane.h"
#include "runtime/kernels/loops/vectorized.h"

namespace rushlight::kernels {
namespace {

// The codes are PyTorch's.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

struct Sampling {
  Interpolation interpolation;
  Padding padding;
  bool align_corners;
};

// How many points are worked on together, each in a lane of the loops below.
constexpr int kRun = 64;

// The elements of a channel that each point reads, and their weights.
template <class C, int kMost>
struct Taps {
  int count;
  int64_t offsets[kMost][kRun];
  C weights[kMost][kRun];
  C inside[kMost][kRun];  // 0 or 1. A tap outside is left out, since a weight of 0 would not hide a NaN.
  C all_inside[kRun];
};

template <class Body>
void for_each_point(int points, const Body& body) {
#pragma omp simd
  for (int i = 0; i < points; ++i) body(i);
}

template <class C>
void pad(const Sampling& how, C* positions, int points, C size) {
  if (how.padding == Padding::Zeros) return;
  if (how.padding == Padding::Reflection) {
    const C low = how.align_corners ? 0 : C(-0.5);
    const C span = how.align_corners ? size - 1 : size;
    for_each_point(points, [=](int i) {
      const C distance = std::abs(positions[i] - low);
      const C rest = distance - std::trunc(distance / (2 * span)) * 2 * span;
      positions[i] = (2 * span - rest < rest ? 2 * span - rest : rest) + low;
    });
  }
  for_each_point(points, [=](int i) { positions[i] = positions[i] > 0 ? smaller(positions[i], size - 1) : 0; });
}

// The positions are given from -1 to 1 across the axis, and are overwritten.
template <class C>
void find_taps_along(Taps<C, 4>& taps, const Sampling& how, C* positions, int points, int length, int64_t stride) {
  const auto size = static_cast<C>(length);
  const C scale = (how.align_corners ? size - 1 : size) / 2;
  const C shift = how.align_corners ? 0 : C(0.5);
  for_each_point(points, [=](int i) { positions[i] = (positions[i] + 1) * scale - shift; });
  if (how.interpolation != Interpolation::Cubic) pad(how, positions, points, size);
  taps.count = how.interpolation == Interpolation::Nearest ? 1 : (how.interpolation == Interpolation::Linear ? 2 : 4);
  for (int tap = 0; tap < taps.count; ++tap) {
    C at[kRun];
    C* weights = taps.weights[tap];
    if (how.interpolation == Interpolation::Nearest) {
      for_each_point(points, [&](int i) {
        at[i] = std::nearbyint(positions[i]);
        weights[i] = 1;
      });
    } else if (how.interpolation == Interpolation::Linear) {
      for_each_point(points, [&, step = C(tap)](int i) {
        const C left = std::floor(positions[i]);
        at[i] = left + step;
        weights[i] = (1 - step) + (2 * step - 1) * (positions[i] - left);
      });
    } else {
      for_each_point(points, [&, step = C(tap - 1)](int i) {
        const C left = std::floor(positions[i]);
        at[i] = left + step;
        weights[i] = cubic_weight(std::abs(positions[i] - left - step), C(-0.75));
      });
      pad(how, at, points, size);
    }
    for_each_point(points, [&](int i) {
      const bool is_inside = (int{at[i] >= 0} & int{at[i] < size}) != 0;
      taps.inside[tap][i] = is_inside ? 1 : 0;
      taps.offsets[tap][i] = smaller(static_cast<int>(is_inside ? at[i] : 0), length - 1) * stride;
    });
  }
}

// A point lists its coordinates from the last axis backwards.
template <class T, class C>
void find_taps(Taps<C, 16>& taps, const Sampling& how, const Tensor& x, const Tensor& grid, const T* first,
               int points) {
  const int last = x.rank() - 1;
  const int64_t apart = grid.stride(last - 1);
  taps.count = 1;
  for_each_point(points, [&](int i) {
    taps.offsets[0][i] = 0;
    taps.weights[0][i] = taps.inside[0][i] = taps.all_inside[i] = 1;
  });
  C nowhere[kRun] = {};  // NaN if a coordinate is not finite.
  for (int axis = last; axis >= 2; --axis, first += grid.stride(last)) {
    C positions[kRun];
    for (int i = 0; i < points; ++i) positions[i] = first[i * apart];
    for_each_point(points, [&](int i) { nowhere[i] += positions[i] * 0; });
    Taps<C, 4> along;
    find_taps_along(along, how, positions, points, static_cast<int>(x.size(axis)), x.stride(axis));
    for (int tap = 0; tap < along.count; ++tap) {
      for_each_point(points, [&](int i) { taps.all_inside[i] *= along.inside[tap][i]; });
    }
    // Backwards, so that the taps so far are overwritten last.
    for (int to = taps.count * along.count - 1; to >= 0; --to) {
      for_each_point(points, [&, old = to % taps.count, added = to / taps.count](int i) {
        taps.offsets[to][i] = taps.offsets[old][i] + along.offsets[added][i];
        taps.weights[to][i] = taps.weights[old][i] * along.weights[added][i];
        taps.inside[to][i] = taps.inside[old][i] * along.inside[added][i];
      });
    }
    taps.count *= along.count;
  }
  // Such a point is not outside the image, but nowhere: PyTorch's weights for it are NaN.
  if (how.padding != Padding::Zeros || how.interpolation == Interpolation::Nearest || x.rank() != 4) return;
  for_each_point(points, [&](int i) {
    taps.weights[0][i] += nowhere[i];
    taps.inside[0][i] = is_nan(nowhere[i]) ? 1 : taps.inside[0][i];
  });
}

// Several channels share the reading of the taps. They lie `apart` apart, and `out` has a row for each.
template <int kChannels, class T, class C>
void blend(const Taps<C, 16>& taps, int points, const T* first, int64_t apart, Plane out) {
  const int count = taps.count;
  for (int i = 0; i < points; ++i) {
    C sums[kChannels] = {};
    const auto add = [&](int tap) {
      const T* element = first + taps.offsets[tap][i];
#pragma GCC unroll 4
      for (int c = 0; c < kChannels; ++c) sums[c] += element[c * apart] * taps.weights[tap][i];
    };
    if (count == 4 && taps.all_inside[i] > 0) {
#pragma GCC unroll 4
      for (int tap = 0; tap < 4; ++tap) add(tap);
    } else {
      for (int tap = 0; tap < count; ++tap) {
        if (taps.inside[tap][i] > 0) add(tap);
      }
    }
#pragma GCC unroll 4
    for (int c = 0; c < kChannels; ++c) out.row<T>(c)[i * out.stride] = cast<T>(sums[c]);
  }
}

// Samples one row of the output. A run of points goes through one channel after another, which suits the cache.
template <class T>
void sample_row(const Job& job, const Sampling& how, const Tensor& x, const Tensor& grid, const Tensor& out,
                int64_t row, Range channels) {
  const int last = x.rank() - 1;
  const T* points = grid.data<T>();
  T* results = out.data<T>();
  int64_t image = row;
  for (int axis = last - 1; axis >= 2; image /= out.size(axis), --axis) {
    points += image % out.size(axis) * grid.stride(axis - 1);
    results += image % out.size(axis) * out.stride(axis);
  }
  points += image * grid.stride(0);
  results += image * out.stride(0);
  using C = Computed<T>;
  Taps<C, 16> taps;
  for (int64_t first = 0; first < out.size(last); first += kRun) {
    if (first % (Job::kIndicesInStep / 32) == 0 && first > 0 && job.must_stop()) return;
    const auto count = static_cast<int>(std::min<int64_t>(kRun, out.size(last) - first));
    find_taps(taps, how, x, grid, points + first * grid.stride(last - 1), count);
    for (int64_t c = channels.begin; c < channels.end;) {
      const T* channel = x.data<T>() + image * x.stride(0) + c * x.stride(1);
      const Plane own{results + c * out.stride(1) + first * out.stride(last), out.dtype(), out.stride(1),
                      out.stride(last)};
      if (c + 4 <= channels.end) {
        blend<4>(taps, count, channel, x.stride(1), own);
        c += 4;
      } else {
        blend<1>(taps, count, channel, 0, own);
        ++c;
      }
    }
  }
}

// Each row of the output may read all of a channel. So the channels go in groups that stay in the L2 cache, as long as
// those are large enough to share the cost of finding the taps.
template <class T>
void sample(const Job& job, const Sampling& how, const Tensor& x, const Tensor& grid, const Tensor& out) {
  constexpr int64_t kCachedElements = int64_t{128} * 1024;
  constexpr int64_t kFewestChannels = 16;
  const int64_t channels = x.size(1);
  const int64_t group = std::max(kCachedElements / (x.numel() / x.size(0) / channels), kFewestChannels);
  const int64_t width = out.sizes().back();
  const int64_t rows = out.numel() / (channels * width);
  job.parallel_for(divide_up(channels, group) * rows, width * (32 + 4 * std::min(group, channels)),
                   [&](int64_t begin, int64_t end, Worker&) {
                     const auto sample_rows = [&] {
                       for (int64_t i = begin; i < end; ++i) {
                         const int64_t first = i / rows * group;
                         const Range own{first, std::min(first + group, channels)};
                         sample_row<T>(job, how, x, grid, out, i % rows, own);
                       }
                     };
                     if constexpr (std::is_same_v<T, float>) {
                       vectorized(sample_rows);
                     } else {
                       sample_rows();
                     }
                   });
}

template <int kAxes>
Status grid_sample(Job& job) {
  const Tensor& x = job.tensor(0);
  const Tensor& grid = job.tensor(1);
  RL_TRY(check_dtype(x, kFloats));
  RL_TRY(check_same_dtype(x, grid));
  RL_TRY(check_rank(x, kAxes + 2, kAxes + 2));
  RL_CHECK(grid.rank() == x.rank() && grid.size(0) == x.size(0) && grid.sizes().back() == kAxes, "{} is no grid for {}",
           grid, x);
  RL_TRY(check_range("interpolation_mode", {job.integer(2)}, 0, kAxes == 2 ? 2 : 1));
  RL_TRY(check_range("padding_mode", {job.integer(3)}, 0, 2));
  Dims sizes = x.sizes();
  for (int axis = 2; axis < x.rank(); ++axis) {
    RL_CHECK(x.size(axis) > 0, "{} has nothing to sample", x);
    RL_TRY(check_range("the size of an image", {x.size(axis)}, 1));
    sizes[axis] = grid.size(axis - 1);
  }
  RL_TRY(job.shape(job.out(), x.dtype(), sizes));
  if (job.out().numel() == 0) return {};
  const Sampling how{static_cast<Interpolation>(job.integer(2)), static_cast<Padding>(job.integer(3)), job.boolean(4)};
  dispatch<kFloats>(x.dtype(), [&](auto zero) { sample<decltype(zero)>(job, how, x, grid, job.out()); });
  return {};
}

constexpr Operator kRows[] = {
    op<grid_sample<2>>("aten::grid_sampler_2d.out", "TTnnnO", kFloats),
    op<grid_sample<3>>("aten::grid_sampler_3d.out", "TTnnnO", kFloats),
};

}  // namespace

extern constexpr Span<const Operator> kSamplingOps = selected<kRows>();

}  // namespace rushlight::kernels
