// Sampling of images and volumes at the points of a grid.

#include <algorithm>
#include <cmath>

#include "runtime/kernels/aten/shared/cubic.h"
#include "runtime/kernels/loops/job.h"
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

// The elements of a channel that one point reads, and their weights.
template <class C>
struct Taps {
  static constexpr int kMost = 16;

  int count = 0;
  int64_t offsets[kMost];
  C weights[kMost];

  void add(int64_t offset, C weight) {
    offsets[count] = offset;
    weights[count++] = weight;
  }
};

template <class C>
C pad(const Sampling& how, C position, C size) {
  if (how.padding == Padding::Zeros) return position;
  if (how.padding == Padding::Reflection) {
    const C low = how.align_corners ? 0 : C(-0.5);
    const C span = how.align_corners ? size - 1 : size;
    const C distance = std::abs(position - low);
    const C rest = distance - std::trunc(distance / (2 * span)) * 2 * span;
    position = std::min(rest, 2 * span - rest) + low;
  }
  return position > 0 ? std::min(position, size - 1) : 0;
}

// `coordinate` runs from -1 to 1 across the axis. Taps that fall outside are left out.
template <class C>
Taps<C> taps_along(const Sampling& how, C coordinate, int64_t length, int64_t stride) {
  const auto size = static_cast<C>(length);
  C position = how.align_corners ? (coordinate + 1) * ((size - 1) / 2) : (coordinate + 1) * (size / 2) - C(0.5);
  Taps<C> taps;
  const auto add = [&](C at, C weight) {
    if (at >= 0 && at < size) taps.add(std::min(static_cast<int64_t>(at), length - 1) * stride, weight);
  };
  if (how.interpolation != Interpolation::Cubic) position = pad(how, position, size);
  const C left = std::floor(position);
  if (how.interpolation == Interpolation::Nearest) {
    add(std::nearbyint(position), 1);
  } else if (how.interpolation == Interpolation::Linear) {
    add(left, 1 - (position - left));
    add(left + 1, position - left);
  } else {
    for (int i = -1; i < 3; ++i)
      add(pad(how, left + C(i), size), cubic_weight(std::abs(position - left - C(i)), C(-0.75)));
  }
  return taps;
}

// `point` lists its coordinates from the last axis backwards, `apart` elements apart.
template <class T>
void find_taps(Taps<Computed<T>>& taps, const Sampling& how, const Tensor& x, const T* point, int64_t apart) {
  using C = Computed<T>;
  taps.count = 0;
  // Such a point is not outside the image, but nowhere: PyTorch's weights for it are NaN.
  if (how.padding == Padding::Zeros && how.interpolation != Interpolation::Nearest && x.rank() == 4 &&
      !(std::isfinite(static_cast<C>(point[0])) && std::isfinite(static_cast<C>(point[apart])))) {
    return taps.add(0, std::numeric_limits<C>::quiet_NaN());
  }
  taps.add(0, 1);
  for (int axis = x.rank() - 1; axis >= 2; --axis, point += apart) {
    const Taps<C> along = taps_along<C>(how, *point, x.size(axis), x.stride(axis));
    const int before = taps.count;
    // Backwards, so that the taps so far are overwritten last.
    for (int j = along.count - 1; j >= 0; --j) {
      for (int i = 0; i < before; ++i) {
        taps.offsets[j * before + i] = taps.offsets[i] + along.offsets[j];
        taps.weights[j * before + i] = taps.weights[i] * along.weights[j];
      }
    }
    taps.count *= along.count;
  }
}

// Samples one row of the output. A run of points goes through one channel after another, which suits the cache.
template <class T>
void sample_row(const Job& job, const Sampling& how, const Tensor& x, const Tensor& grid, const Tensor& out,
                int64_t row) {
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
  constexpr int64_t kRun = 32;
  Taps<Computed<T>> taps[kRun];
  for (int64_t first = 0; first < out.size(last); first += kRun) {
    if (first % (Job::kIndicesInStep / kRun) == 0 && first > 0 && job.must_stop()) return;
    const int64_t count = std::min(kRun, out.size(last) - first);
    for (int64_t w = 0; w < count; ++w)
      find_taps(taps[w], how, x, points + (first + w) * grid.stride(last - 1), grid.stride(last));
    for (int64_t c = 0; c < x.size(1); ++c) {
      const T* channel = x.data<T>() + image * x.stride(0) + c * x.stride(1);
      for (int64_t w = 0; w < count; ++w) {
        Computed<T> sum = 0;
        for (int i = 0; i < taps[w].count; ++i) sum += channel[taps[w].offsets[i]] * taps[w].weights[i];
        results[c * out.stride(1) + (first + w) * out.stride(last)] = cast<T>(sum);
      }
    }
  }
}

template <class T>
void sample(const Job& job, const Sampling& how, const Tensor& x, const Tensor& grid, const Tensor& out) {
  const int64_t width = out.sizes().back();
  job.parallel_for(out.numel() / (x.size(1) * width), width * (32 + 4 * x.size(1)),
                   [&](int64_t begin, int64_t end, Worker&) {
                     const auto rows = [&] {
                       for (int64_t row = begin; row < end; ++row) sample_row<T>(job, how, x, grid, out, row);
                     };
                     if constexpr (std::is_same_v<T, float>) {
                       vectorized(rows);
                     } else {
                       rows();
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
