// Interpolation to another size, in every mode. Each is separable: along an axis, an output position is a weighted
// sum of a few input positions, its taps. Positions are worked out in the compute type, as PyTorch works them out.

#include <algorithm>
#include <cmath>

#include "runtime/kernels/aten/shared/cubic.h"
#include "runtime/kernels/loops/plane.h"
#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

enum class Mode : uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic, Lanczos };

constexpr bool is_nearest(Mode mode) { return mode <= Mode::NearestExact; }
constexpr DTypeSet dtypes_of(Mode mode) { return is_nearest(mode) ? kFloats | DTypeSet{DType::UInt8} : kFloats; }

struct Axis {
  int64_t from = 1;
  int64_t to = 1;
  double factor = 0;  // The caller's, if it is positive.
};

struct Resize {
  Mode mode;
  bool align_corners;
  Axis axes[kSpatialAxes];
};

template <class T>
struct Tap {
  int32_t position;
  T weight;
};

// How far the filter of a smoothing mode reaches, in units of the coarser grid.
int reach_of(Mode mode) { return mode == Mode::SmoothLinear ? 1 : (mode == Mode::SmoothCubic ? 2 : 3); }

template <class T>
T smoothing_weight(Mode mode, T distance) {
  if (distance >= static_cast<T>(reach_of(mode))) return 0;
  if (mode == Mode::SmoothLinear) return 1 - distance;
  if (mode == Mode::SmoothCubic) return cubic_weight(distance, T(-0.5));
  const double angle = kPi * distance;
  return distance == 0 ? 1 : static_cast<T>(3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle));
}

// The taps of every output position along one axis.
template <class T>
class Filter {
 public:
  Filter(const Resize& resize, int axis)
      : mode_(resize.mode), corners_(resize.align_corners), axis_(resize.axes[axis]) {
    if (axis_.from == axis_.to && mode_ != Mode::Cubic && !is_nearest(mode_)) axis_.factor = 0;
    if (axis_.from == 1 || (axis_.from == axis_.to && axis_.factor <= 0)) mode_ = Mode::Nearest;
    if (corners_) {
      scale_ = axis_.to > 1 ? static_cast<T>(axis_.from - 1) / static_cast<T>(axis_.to - 1) : 0;
    } else {
      scale_ =
          axis_.factor > 0 ? static_cast<T>(1 / axis_.factor) : static_cast<T>(axis_.from) / static_cast<T>(axis_.to);
    }
    width_ = is_nearest(mode_) ? 1 : (mode_ == Mode::Linear ? 2 : 4);
    if (mode_ >= Mode::SmoothLinear) width_ = clamped(2 * std::ceil(reach()) + 1, axis_.from);
  }

  int64_t taps_needed() const { return axis_.to * width_; }
  int64_t width() const { return width_; }
  const Tap<T>* taps(int64_t position) const { return taps_ + position * width_; }

  void compute_in(std::byte* memory) {
    taps_ = reinterpret_cast<Tap<T>*>(memory);
    for (int64_t position = 0; position < axis_.to; ++position) {
      Tap<T>* taps = taps_ + position * width_;
      if (is_nearest(mode_)) {
        taps[0] = tap(scale_ * (static_cast<T>(position) + (mode_ == Mode::Nearest ? 0 : T(0.5))), 1);
      } else if (mode_ >= Mode::SmoothLinear) {
        smooth(static_cast<T>(position), taps);
      } else {
        interpolate(static_cast<T>(position), taps);
      }
    }
  }

 private:
  static int64_t clamped(T x, int64_t most) {
    return std::min(x > 0 ? cast<int64_t>(std::min(x, T(0x1p32))) : 0, most);
  }
  Tap<T> tap(T position, T weight) const { return {static_cast<int32_t>(clamped(position, axis_.from - 1)), weight}; }
  T reach() const { return static_cast<T>(reach_of(mode_)) * std::max(scale_, T(1)); }

  void interpolate(T position, Tap<T>* taps) const {
    T source = corners_ ? scale_ * position : scale_ * (position + T(0.5)) - T(0.5);
    if (mode_ == Mode::Linear) source = std::max(source, T(0));
    const T left = std::min(std::floor(source), static_cast<T>(axis_.from - 1));
    const T fraction = std::clamp(source - left, T(0), T(1));
    if (mode_ == Mode::Linear) {
      taps[0] = tap(left, 1 - fraction);
      taps[1] = tap(left + 1, fraction);
      return;
    }
    for (int i = -1; i < 3; ++i) taps[i + 1] = tap(left + T(i), cubic_weight(std::abs(fraction - T(i)), T(-0.75)));
  }

  void smooth(T position, Tap<T>* taps) const {
    const T center = scale_ * (position + T(0.5));
    const int64_t first = clamped(center - reach() + T(0.5), axis_.from - 1);
    const int64_t count = std::clamp<int64_t>(clamped(center + reach() + T(0.5), axis_.from) - first, 1, width_);
    T total = 0;
    for (int64_t i = 0; i < width_; ++i) {
      const auto source = static_cast<T>(first + std::min(i, count - 1));
      taps[i] = tap(
          source, i < count ? smoothing_weight(mode_, std::abs(source - center + T(0.5)) / std::max(scale_, T(1))) : 0);
      total += taps[i].weight;
    }
    for (int64_t i = 0; i < width_ && total != 0; ++i) taps[i].weight /= total;
  }

  Mode mode_;
  bool corners_;
  Axis axis_;
  T scale_;
  int64_t width_;
  Tap<T>* taps_ = nullptr;
};

template <class T>
void add_scaled(T* sums, const T* row, T weight, int64_t n, bool is_first) {
  if (is_first) {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) sums[i] = row[i] * weight;
  } else {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) sums[i] += row[i] * weight;
  }
}

// For one channel. A width that is known here, unlike 0, lets the inner loop unroll.
template <int64_t kWidth, class T>
void resize_line(T* out, const T* row, const Filter<T>& filter, int64_t length) {
  const int64_t width = kWidth != 0 ? kWidth : filter.width();
  const Tap<T>* taps = filter.taps(0);
  for (int64_t w = 0; w < length; ++w, taps += width) {
    T sum = row[taps[0].position] * taps[0].weight;
#pragma GCC unroll 4
    for (int64_t i = 1; i < width; ++i) sum += row[taps[i].position] * taps[i].weight;
    out[w] = sum;
  }
}

template <class T>
void resize_row(T* out, const T* row, const Filter<T>& filter, Extent extent) {
  const int64_t width = filter.width();
  if (extent.columns == 1) {
    if (width == 1) return resize_line<1>(out, row, filter, extent.rows);
    if (width == 2) return resize_line<2>(out, row, filter, extent.rows);
    return width == 4 ? resize_line<4>(out, row, filter, extent.rows) : resize_line<0>(out, row, filter, extent.rows);
  }
  for (int64_t w = 0; w < extent.rows; ++w) {
    for (int64_t i = 0; i < width; ++i) {
      const Tap<T> tap = filter.taps(w)[i];
      add_scaled(out + w * extent.columns, row + tap.position * extent.columns, tap.weight, extent.columns, i == 0);
    }
  }
}

// Each output row is made from one blend of input rows. Channels that lie together are worked on together.
template <class T>
Status resize_volumes(const Job& job, const Resize& resize, const Tensor& x, const Tensor& out) {
  Filter<T> filters[] = {{resize, 0}, {resize, 1}, {resize, 2}};
  const int64_t together = x.stride(1) == 1 ? x.size(1) : 1;
  const Extent source{x.size(4), together};
  const Extent result{out.size(4), together};
  const size_t row_bytes = scratch_bytes(std::max(source.count(), result.count()), sizeof(T));
  for (Filter<T>& filter : filters) {
    RL_ASSIGN(const Tensor room, job.temporary(DType::UInt8, {filter.taps_needed(), sizeof(Tap<T>)}));
    filter.compute_in(room.data());
  }
  RL_TRY(job.reserve({0, 2 * row_bytes}));

  job.parallel_for(out.numel() / result.count(), 8 * result.count(), [&](int64_t begin, int64_t end, Worker& worker) {
    T* blend = reinterpret_cast<T*>(worker.scratch);
    T* staged = reinterpret_cast<T*>(worker.scratch + row_bytes);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t channel = row / (out.size(2) * out.size(3)) * together;
      const auto row_of = [&](const Tensor& volumes, int64_t d, int64_t h) {
        const int64_t offset = channel / x.size(1) * volumes.stride(0) + channel % x.size(1) * volumes.stride(1) +
                               d * volumes.stride(2) + h * volumes.stride(3);
        return Plane{volumes.data() + offset * element_size(volumes.dtype()), volumes.dtype(), volumes.stride(4),
                     volumes.stride(1)};
      };
      const int64_t d = row / out.size(3) % out.size(2);
      const int64_t h = row % out.size(3);
      for (int64_t i = 0; i < filters[0].width(); ++i) {
        for (int64_t j = 0; j < filters[1].width(); ++j) {
          const Tap<T> deep = filters[0].taps(d)[i];
          const Tap<T> down = filters[1].taps(h)[j];
          const Plane input = row_of(x, deep.position, down.position);
          const bool direct = input.dtype == kDTypeOf<T> && input.is_packed(source);
          if (!direct) convert(Plane::packed(staged, kDTypeOf<T>, source), input, source);
          add_scaled(blend, direct ? input.row<T>(0) : staged, deep.weight * down.weight, source.count(), i + j == 0);
        }
      }
      const Plane target = row_of(out, d, h);
      const bool direct = target.dtype == kDTypeOf<T> && target.is_packed(result);
      resize_row(direct ? target.row<T>(0) : staged, blend, filters[2], result);
      if (!direct) convert(target, Plane::packed(staged, kDTypeOf<T>, result), result);
    }
  });
  return {};
}

// The arguments are the input, output_size, align_corners unless the mode is a nearest one, and the factors: a
// number or None for each axis, or one list that stands in for output_size.
Result<Resize> read_resize(const Job& job, Mode mode, int axes) {
  const Tensor& x = job.tensor(0);
  const size_t first_factor = is_nearest(mode) ? 2 : 3;
  const bool from_list = job[first_factor].kind() == Value::Kind::DoubleList;
  RL_CHECK(from_list != job.has(1), "expected either output_size or scale_factors");
  const size_t count = from_list ? job[first_factor].doubles().size() : job[1].items().size();
  RL_CHECK(count == static_cast<size_t>(axes), "expected {} sizes or factors, got {}", axes, count);
  Resize resize{mode, !is_nearest(mode) && job.boolean(2), {}};
  for (int i = 0; i < axes; ++i) {
    Axis& axis = resize.axes[kSpatialAxes - axes + i];
    axis.from = x.size(2 + i);
    if (from_list) axis.factor = job[first_factor].doubles()[i];
    if (first_factor + i < job.size() && job[first_factor + i].is_number()) axis.factor = job.real(first_factor + i);
    axis.to = from_list ? cast<int64_t>(static_cast<double>(axis.from) * axis.factor) : job.dims(1)[i];
    RL_TRY(check_range("each output size", {axis.to}, 1));
  }
  // On small images, PyTorch lets the same or twice the size overrule the factor.
  if (mode == Mode::Nearest && axes == 2 && resize.axes[1].to + resize.axes[2].to <= 128) {
    for (Axis& axis : resize.axes) axis.factor = axis.to == axis.from || axis.to == 2 * axis.from ? 0 : axis.factor;
  }
  return resize;
}

Status resize_images(const Job& job, Mode mode, int axes) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_dtype(x, dtypes_of(mode)));
  RL_TRY(check_rank(x, axes + 2, axes + 2));
  RL_TRY(check_images(x, axes));
  RL_ASSIGN(const Resize resize, read_resize(job, mode, axes));
  Dims sizes = {x.size(0), x.size(1)};
  for (int axis = kSpatialAxes - axes; axis < kSpatialAxes; ++axis) sizes.push_back(resize.axes[axis].to);
  RL_TRY(job.shape(job.out(), x.dtype(), sizes));
  if (job.is_shape_inference() || x.numel() == 0) return {};
  const auto run = x.dtype() == DType::Float64 ? resize_volumes<double> : resize_volumes<float>;
  return run(job, resize, as_volumes(x, axes), as_volumes(job.out(), axes));
}

Status prepare_resize(Call& call, Preparation& preparation) {
  const Tensor& x = call.tensor(0);
  const Tensor& out = call.tensor(call.size() - 1);
  RL_TRY(check_rank(x, 3));
  RL_TRY(check_rank(out, x.rank(), x.rank()));
  // The widest filter has 6 taps for each step of the coarser grid, which aligned corners can make twice as long.
  Scratch need{kSpatialAxes * Allocator::kAlignment, 0};
  for (int axis = 2; axis < x.rank(); ++axis)
    need.shared += scratch_bytes(12 * x.size(axis) + 9 * out.size(axis), sizeof(Tap<double>));
  need.per_worker = 2 * scratch_bytes(times(x.size(1), std::max(x.sizes().back(), out.sizes().back())), sizeof(double));
  preparation.reserve(need);
  return {};
}

template <Mode kMode, int kAxes>
Status resize_kernel(Job& job) {
  return resize_images(job, kMode, kAxes);
}

template <Mode kMode, int kAxes>
constexpr Operator resize_op(const char* name, const char* signature) {
  return op<resize_kernel<kMode, kAxes>>(name, signature, dtypes_of(kMode), prepare_resize);
}

constexpr Operator kRows[] = {
    resize_op<Mode::SmoothCubic, 2>("aten::_upsample_bicubic2d_aa.out", "TDnn?n?O"),
    resize_op<Mode::SmoothLinear, 2>("aten::_upsample_bilinear2d_aa.out", "TDnn?n?O"),
    resize_op<Mode::Lanczos, 2>("aten::_upsample_lanczos2d_aa.out", "TDnn?n?O"),
    resize_op<Mode::NearestExact, 1>("aten::_upsample_nearest_exact1d.out", "TDn?O"),
    resize_op<Mode::NearestExact, 2>("aten::_upsample_nearest_exact2d.out", "TDn?n?O"),
    resize_op<Mode::NearestExact, 3>("aten::_upsample_nearest_exact3d.out", "TDn?n?n?O"),
    resize_op<Mode::Cubic, 2>("aten::upsample_bicubic2d.out", "TDnn?n?O"),
    resize_op<Mode::Linear, 2>("aten::upsample_bilinear2d.out", "TDnn?n?O"),
    resize_op<Mode::Linear, 2>("aten::upsample_bilinear2d.vec_out", "TD?nF?O"),
    resize_op<Mode::Linear, 1>("aten::upsample_linear1d.out", "TDnn?O"),
    resize_op<Mode::Nearest, 1>("aten::upsample_nearest1d.out", "TDn?O"),
    resize_op<Mode::Nearest, 2>("aten::upsample_nearest2d.out", "TDn?n?O"),
    resize_op<Mode::Nearest, 2>("aten::upsample_nearest2d.vec_out", "TD?F?O"),
    resize_op<Mode::Nearest, 3>("aten::upsample_nearest3d.out", "TDn?n?n?O"),
    resize_op<Mode::Linear, 3>("aten::upsample_trilinear3d.out", "TDnn?n?n?O"),
};

}  // namespace

extern constexpr Span<const Operator> kResizingOps = selected<kRows>();

}  // namespace rushlight::kernels
