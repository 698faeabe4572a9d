// Interpolation to another size, in every mode. Each is separable: along an axis, an output position is a weighted
// sum of a few input positions, its taps. Positions are worked out in the compute type, as PyTorch works them out.

#include <algorithm>
#include <cmath>

#include "runtime/compute/conv/resampling.h"
#include "runtime/kernels/aten/shared/byte_filter.h"
#include "runtime/kernels/aten/shared/cubic.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/plane.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/window.h"

namespace rushlight::kernels {
namespace {

enum class Mode : uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic, Lanczos };

constexpr bool is_nearest(Mode mode) { return mode <= Mode::NearestExact; }
constexpr DTypeSet dtypes_of(Mode mode, int axes) {
  return is_nearest(mode) || axes == 2 ? kFloats | DTypeSet{DType::UInt8} : kFloats;
}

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

  // In the job's scratch.
  Result<compute::Taps<T>> taps(const Job& job) {
    RL_ASSIGN(const Tensor positions, job.temporary(DType::Int32, {width_, axis_.to}));
    RL_ASSIGN(const Tensor weights, job.temporary(kDTypeOf<T>, {width_, axis_.to}));
    positions_ = positions.data<int32_t>();
    weights_ = weights.data<T>();
    for (int64_t result = 0; result < axis_.to; ++result) {
      if (is_nearest(mode_)) {
        set(0, result, scale_ * (static_cast<T>(result) + (mode_ == Mode::Nearest ? 0 : T(0.5))), 1);
      } else if (mode_ >= Mode::SmoothLinear) {
        smooth(result);
      } else {
        interpolate(result);
      }
    }
    return compute::Taps<T>{width_, axis_.to, positions_, weights_};
  }

 private:
  static int64_t clamped(T x, int64_t most) {
    return std::min(x > 0 ? cast<int64_t>(std::min(x, T(0x1p32))) : 0, most);
  }
  T reach() const { return static_cast<T>(reach_of(mode_)) * std::max(scale_, T(1)); }

  void set(int64_t tap, int64_t result, T position, T weight) const {
    positions_[tap * axis_.to + result] = static_cast<int32_t>(clamped(position, axis_.from - 1));
    weights_[tap * axis_.to + result] = weight;
  }

  void interpolate(int64_t result) const {
    const auto position = static_cast<T>(result);
    T source = corners_ ? scale_ * position : scale_ * (position + T(0.5)) - T(0.5);
    if (mode_ == Mode::Linear) source = std::max(source, T(0));
    const T left = std::min(std::floor(source), static_cast<T>(axis_.from - 1));
    const T fraction = std::clamp(source - left, T(0), T(1));
    if (mode_ == Mode::Linear) {
      set(0, result, left, 1 - fraction);
      set(1, result, left + 1, fraction);
      return;
    }
    for (int i = -1; i < 3; ++i) set(i + 1, result, left + T(i), cubic_weight(std::abs(fraction - T(i)), T(-0.75)));
  }

  void smooth(int64_t result) const {
    const T center = scale_ * (static_cast<T>(result) + T(0.5));
    const int64_t first = clamped(center - reach() + T(0.5), axis_.from - 1);
    const int64_t count = std::clamp<int64_t>(clamped(center + reach() + T(0.5), axis_.from) - first, 1, width_);
    T total = 0;
    for (int64_t i = 0; i < width_; ++i) {
      const auto source = static_cast<T>(first + std::min(i, count - 1));
      const T weight =
          i < count ? smoothing_weight(mode_, std::abs(source - center + T(0.5)) / std::max(scale_, T(1))) : 0;
      set(i, result, source, weight);
      total += weight;
    }
    for (int64_t i = 0; i < width_ && total != 0; ++i) weights_[i * axis_.to + result] /= total;
  }

  Mode mode_;
  bool corners_;
  Axis axis_;
  T scale_;
  int64_t width_;
  int32_t* positions_ = nullptr;
  T* weights_ = nullptr;
};

// A thread's scratch holds a line that is being converted, and then up to kMostBlended more.
constexpr int64_t kScratchLines = 1 + compute::kMostBlended;

// Makes lines of the output, on one thread. Channels that lie together there are worked on together.
template <class T>
class Resizer {
 public:
  static int64_t channels_together(const Tensor& out) { return out.stride(1) == 1 ? out.size(1) : 1; }
  static uint64_t line_bytes(const Tensor& x, const Tensor& out) {
    return scratch_bytes(times(std::max(x.size(4), out.size(4)), channels_together(out)), sizeof(T));
  }

  Resizer(const compute::Taps<T>* taps, const Tensor& x, const Tensor& out, std::byte* scratch)
      : deep_(taps[0]),
        down_(taps[1]),
        across_(taps[2]),
        x_(x),
        out_(out),
        channels_(channels_together(out)),
        line_size_(line_bytes(x, out) / sizeof(T)),
        staged_(reinterpret_cast<T*>(scratch)) {}

  // They are counted through all of the output.
  void make_lines(Range lines) {
    const int64_t height = out_.size(3);
    const bool enlarges =
        out_.size(2) * height >= x_.size(2) * x_.size(3) && deep_.width * down_.width <= compute::kMostBlended;
    for (int64_t plane = lines.begin / height; plane * height < lines.end; ++plane) {
      const int64_t channel = plane / out_.size(2) * channels_;
      const int64_t d = plane % out_.size(2);
      const auto start_in = [&](const Tensor& volumes) {
        return channel / x_.size(1) * volumes.stride(0) + channel % x_.size(1) * volumes.stride(1);
      };
      const int64_t from = start_in(x_);
      const int64_t to = start_in(out_) + d * out_.stride(2);
      for (int64_t h = std::max<int64_t>(lines.begin - plane * height, 0);
           h < std::min(lines.end - plane * height, height); ++h) {
        const Plane target = line_of(out_, to + h * out_.stride(3));
        const compute::PixelLine<T> result = is_direct(target)
                                                 ? compute::PixelLine<T>{target.row<T>(0), target.row_stride}
                                                 : compute::PixelLine<T>{staged_, channels_};
        if (enlarges) {
          resample_then_blend(from, d, h, result);
        } else {
          blend_then_resample(from, d, h, result);
        }
        const Extent extent{out_.size(4), channels_};
        if (!is_direct(target)) convert(target, Plane::packed(staged_, kDTypeOf<T>, extent), extent);
      }
    }
  }

 private:
  static Plane line_of(const Tensor& volumes, int64_t offset) {
    return {volumes.data() + offset * element_size(volumes.dtype()), volumes.dtype(), volumes.stride(4),
            volumes.stride(1)};
  }

  bool is_direct(const Plane& line) const {
    return line.dtype == kDTypeOf<T> && (channels_ == 1 ? line.row_stride : line.stride) == 1;
  }

  T* scratch_line(int64_t index) const { return staged_ + (1 + index) * line_size_; }

  compute::PixelLine<const T> read(int64_t offset, bool allows_gaps) const {
    const Plane line = line_of(x_, offset);
    if (is_direct(line) && (allows_gaps || line.row_stride == channels_)) return {line.row<T>(0), line.row_stride};
    const Extent extent{x_.size(4), channels_};
    convert(Plane::packed(staged_, kDTypeOf<T>, extent), line, extent);
    return {staged_, channels_};
  }

  // Calls body(index, offset, weight) for each line of the input that goes into one of the output.
  template <class Body>
  void for_each_source(int64_t start, int64_t d, int64_t h, const Body& body) const {
    for (int64_t i = 0; i < deep_.width; ++i) {
      for (int64_t j = 0; j < down_.width; ++j) {
        body(i * down_.width + j, start + deep_.position(i, d) * x_.stride(2) + down_.position(j, h) * x_.stride(3),
             deep_.weight(i, d) * down_.weight(j, h));
      }
    }
  }

  // Each resampled line is kept for the next lines of the output.
  void resample_then_blend(int64_t start, int64_t d, int64_t h, const compute::PixelLine<T>& result) {
    int64_t needed[compute::kMostBlended];
    T weights[compute::kMostBlended];
    const T* lines[compute::kMostBlended];
    const int64_t count = deep_.width * down_.width;
    for_each_source(start, d, h, [&](int64_t index, int64_t offset, T weight) {
      needed[index] = offset;
      weights[index] = weight;
    });
    const auto is_spare = [&](int64_t offset) { return std::count(needed, needed + count, offset) == 0; };
    for (int64_t i = 0; i < count; ++i) {
      int64_t* place = std::find(held_, held_ + count, needed[i]);
      if (place == held_ + count) {
        place = std::find_if(held_, held_ + count, is_spare);
        *place = needed[i];
        compute::resample_line(across_, read(needed[i], true), x_.size(4), channels_,
                               {scratch_line(place - held_), channels_});
      }
      lines[i] = scratch_line(place - held_);
    }
    compute::blend_lines(lines, weights, count, out_.size(4), channels_, result);
  }

  void blend_then_resample(int64_t start, int64_t d, int64_t h, const compute::PixelLine<T>& result) const {
    T* blend = scratch_line(0);
    for_each_source(start, d, h, [&](int64_t index, int64_t offset, T weight) {
      const T* lines[] = {read(offset, false).data, blend};
      const T weights[] = {weight, 1};
      compute::blend_lines<T>(lines, weights, index == 0 ? 1 : 2, x_.size(4), channels_, {blend, channels_});
    });
    compute::resample_line<T>(across_, {blend, channels_}, x_.size(4), channels_, result);
  }

  compute::Taps<T> deep_;
  compute::Taps<T> down_;
  compute::Taps<T> across_;
  const Tensor& x_;
  const Tensor& out_;
  int64_t channels_;
  int64_t line_size_;
  T* staged_;
  int64_t held_[compute::kMostBlended] = {-1, -1, -1, -1};  // Where each resampled line starts in the input.
};

template <class T>
Status resize_volumes(const Job& job, const Resize& resize, const Tensor& x, const Tensor& out) {
  compute::Taps<T> taps[kSpatialAxes];
  for (int axis = 0; axis < kSpatialAxes; ++axis) {
    RL_ASSIGN(taps[axis], Filter<T>(resize, axis).taps(job));
  }
  RL_TRY(job.reserve({0, kScratchLines * Resizer<T>::line_bytes(x, out)}));
  const int64_t line = out.size(4) * Resizer<T>::channels_together(out);
  job.parallel_for(out.numel() / line, 2 * line, [&](int64_t begin, int64_t end, Worker& worker) {
    Resizer<T>(taps, x, out, worker.scratch).make_lines({begin, end});
  });
  return {};
}

// The width comes first, and an axis that keeps its size is left alone.
Status resize_bytes(const Job& job, const Resize& resize, Tensor x, const Tensor& out) {
  if (x.sizes() == out.sizes()) copy(job, out, x);
  for (const int axis : {3, 2}) {
    if (x.size(axis) == out.size(axis)) continue;
    const Dims sizes = with_size(x.sizes(), axis, out.size(axis));
    RL_ASSIGN(const Tensor result, sizes == out.sizes() ? Result<Tensor>(out) : job.temporary(DType::UInt8, sizes));
    RL_ASSIGN(const compute::Taps<double> taps, Filter<double>(resize, axis - 1).taps(job));
    RL_TRY(filter_bytes(job, taps, axis, x, result));
    x = result;
  }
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
  RL_TRY(check_dtype(x, dtypes_of(mode, axes)));
  RL_TRY(check_rank(x, axes + 2, axes + 2));
  RL_TRY(check_images(x, axes));
  RL_ASSIGN(const Resize resize, read_resize(job, mode, axes));
  Dims sizes = {x.size(0), x.size(1)};
  for (int axis = kSpatialAxes - axes; axis < kSpatialAxes; ++axis) sizes.push_back(resize.axes[axis].to);
  RL_TRY(job.shape(job.out(), x.dtype(), sizes));
  if (job.is_shape_inference() || x.numel() == 0) return {};
  if (x.dtype() == DType::UInt8 && !is_nearest(mode)) return resize_bytes(job, resize, x, job.out());
  const auto run = x.dtype() == DType::Float64 ? resize_volumes<double> : resize_volumes<float>;
  return run(job, resize, as_volumes(x, axes), as_volumes(job.out(), axes));
}

Status prepare_resize(Call& call, Preparation& preparation) {
  const Tensor& x = call.tensor(0);
  const Tensor& out = call.tensor(call.size() - 1);
  RL_TRY(check_rank(x, 3));
  RL_TRY(check_rank(out, x.rank(), x.rank()));
  // The widest filter has 6 taps for each step of the coarser grid, which aligned corners can make twice as long.
  Scratch need{4 * kSpatialAxes * Allocator::kAlignment, 0};
  const size_t size = x.dtype() == DType::Float64 ? sizeof(double) : sizeof(float);
  need.per_worker =
      kScratchLines * scratch_bytes(times(x.size(1), std::max(x.sizes().back(), out.sizes().back())), size);
  const bool of_bytes = x.dtype() == DType::UInt8;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t weights = 12 * x.size(axis) + 9 * out.size(axis);
    const Scratch more = of_bytes ? byte_filter_scratch(weights, x.size(axis) + out.size(axis)) : Scratch();
    need.shared += scratch_bytes(weights, sizeof(int32_t) + sizeof(double)) + more.shared;
    need.per_worker = std::max(need.per_worker, more.per_worker);
  }
  if (of_bytes) {
    RL_ASSIGN(const int64_t between, checked_numel(with_size(x.sizes(), x.rank() - 1, out.sizes().back())));
    need.shared += scratch_bytes(between, 1);
  }
  preparation.reserve(need);
  return {};
}

template <Mode kMode, int kAxes>
Status resize_kernel(Job& job) {
  return resize_images(job, kMode, kAxes);
}

template <Mode kMode, int kAxes>
constexpr Operator resize_op(const char* name, const char* signature) {
  return op<resize_kernel<kMode, kAxes>>(name, signature, dtypes_of(kMode, kAxes), prepare_resize);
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
