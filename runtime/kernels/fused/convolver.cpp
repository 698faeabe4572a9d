#include "runtime/kernels/fused/convolver.h"

#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/conv/gradients.h"
#include "runtime/compute/gemm/microkernel.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using compute::Geometry;
using compute::kPanel;

constexpr DTypeSet kPlainlyComputed = {DType::Float64, DType::Int64};

// Calls body(image, weight, feature) with the offsets of three channels-last tensors, once for each tap of each
// feature. The first two start runs of in_channels.
void for_each_tap(const Job& job, const Geometry& geometry, FunctionRef<void(int64_t, int64_t, int64_t)> body) {
  const auto& [images, depth, height, width, groups, in_channels, out_channels, in_gap, out_gap] = geometry;
  for (int64_t pixel = 0; pixel < geometry.out_pixels() && !job.must_stop(); ++pixel) {
    const int64_t plane = pixel / width.out / height.out;
    for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
      const int64_t z = depth.source(plane % depth.out, tap / width.kernel / height.kernel);
      const int64_t y = height.source(pixel / width.out % height.out, tap / width.kernel % height.kernel);
      const int64_t x = width.source(pixel % width.out, tap % width.kernel);
      if (!depth.contains(z) || !height.contains(y) || !width.contains(x)) continue;
      const int64_t source = ((plane / depth.out * depth.in + z) * height.in + y) * width.in + x;
      for (int64_t feature = 0; feature < groups * out_channels; ++feature) {
        body((source * groups + feature / out_channels) * in_channels, (feature * geometry.taps() + tap) * in_channels,
             pixel * groups * out_channels + feature);
      }
    }
  }
}

Tensor move_axis(const Tensor& x, int from, int to) {
  Dims order = row_major(x.rank());
  order.erase(from);
  order.insert(to, from);
  return permute(x, order);
}

// With strides of 1, a convolution's transpose is another convolution, whose kernel is flipped.
std::optional<Geometry> reversed(Geometry geometry) {
  for (compute::Axis* axis : {&geometry.depth, &geometry.height, &geometry.width}) {
    axis->padding = (axis->kernel - 1) * axis->dilation - axis->padding;
    if (axis->stride != 1 || axis->padding < 0) return std::nullopt;
    std::swap(axis->in, axis->out);
  }
  std::swap(geometry.in_channels, geometry.out_channels);
  return geometry;
}

}  // namespace

Status Convolver::to_features(const Tensor& images, const Tensor* bias, const Tensor& out) const {
  if (dtype_ != DType::Float32) return solve_plainly(Unknown::Features, images, weight_, bias, out);
  return convolve(geometry_, move_axis(grouped_weight(), 1, weight_.rank()), images, bias, out);
}

Status Convolver::to_images(const Tensor& features, const Tensor* bias, const Tensor& out) const {
  if (dtype_ != DType::Float32) return solve_plainly(Unknown::Images, features, weight_, bias, out);
  if (const std::optional<Geometry> backwards = reversed(geometry_)) {
    Tensor matrices = move_axis(grouped_weight(), 1, weight_.rank() - 1);
    for (int axis = 1; axis < weight_.rank() - 1; ++axis) matrices = flip(matrices, axis);
    return convolve(*backwards, matrices, features, bias, out);
  }
  RL_ASSIGN(const float* offsets, float_bias(bias));
  RL_ASSIGN(const Tensor images, job_.stand_in(out, dtype_, order_));
  if (is_depthwise()) {
    RL_ASSIGN(const Tensor weights, job_.converted(weight_, dtype_, taps_first()));
    RL_TRY(job_.with_threads({}, [&](const Workspace& threads) {
      compute::convolve_depthwise_transposed(geometry_, features.data<float>(), weights.data<float>(), offsets,
                                             images.data<float>(), threads);
    }));
  } else {
    RL_ASSIGN(const Tensor weights, job_.converted(weight_, dtype_, order_));
    const Dims patch_sizes{geometry_.depth.out, geometry_.height.out, geometry_.width.out, geometry_.groups,
                           geometry_.patch_size()};
    RL_ASSIGN(const Tensor patches, job_.temporary(dtype_, patch_sizes));
    RL_TRY(job_.with_threads(compute::transposed_scratch(geometry_), [&](const Workspace& threads) {
      compute::convolve_transposed(geometry_, features.data<float>(), weights.data<float>(), offsets,
                                   patches.data<float>(), images.data<float>(), threads);
    }));
  }
  job_.deliver(out, images);
  return {};
}

Status Convolver::to_weight(const Tensor& images, const Tensor& features, const Tensor& out) const {
  if (dtype_ != DType::Float32) return solve_plainly(Unknown::Weight, images, features, nullptr, out);
  RL_ASSIGN(const Tensor sums, job_.temporary(dtype_, {compute::gradient_parts(geometry_), weight_.numel()}));
  return job_.with_threads(compute::weight_gradient_scratch(geometry_), [&](const Workspace& threads) {
    const auto sum = is_depthwise() ? compute::depthwise_weight_gradient : compute::weight_gradient;
    sum(geometry_, images.data<float>(), features.data<float>(), sums.data<float>(), threads);
    const Dims order = is_depthwise() ? taps_first() : order_;
    copy(job_, out, Tensor::dense(dtype_, weight_.sizes(), order, sums.data(), sums.nbytes()));
  });
}

Status Convolver::to_bias(const Tensor& x, const Tensor& out) const {
  const int64_t channels = x.size(1);
  RL_ASSIGN(const Tensor sums, job_.temporary(DType::Float64, {channels}));
  if (job_.is_shape_inference()) return {};
  fill_zeros(job_, sums);
  dispatch<kComputedFloats>(dtype_, [&](auto zero) {
    for (int64_t pixel = 0; pixel < x.numel(); pixel += channels) {
#pragma omp simd
      for (int64_t i = 0; i < channels; ++i) sums.data<double>()[i] += x.data<decltype(zero)>()[pixel + i];
    }
  });
  job_.deliver(out, sums);
  return {};
}

// `matrices` is [groups, kernel..., in_channels, out_channels].
Status Convolver::convolve(const Geometry& geometry, const Tensor& matrices, const Tensor& in, const Tensor* bias,
                           const Tensor& out) const {
  compute::Epilogue epilogue;
  RL_ASSIGN(epilogue.bias, float_bias(bias));
  RL_ASSIGN(const Tensor result, job_.stand_in(out, dtype_, order_));
  const Tensor taps = move_axis(matrices, 0, weight_.rank());
  const auto copy_taps = [&](const Job& job, const Tensor& to) { copy(job, to, taps); };
  const bool has_lone_channels = geometry.in_channels == 1 && geometry.out_channels == 1;
  RL_ASSIGN(const Tensor weights,
            has_lone_channels ? job_.derived(weight_, taps.sizes(), copy_taps) : panels(matrices));
  return job_.with_threads(compute::convolution_scratch(geometry), [&](const Workspace& threads) {
    if (has_lone_channels) {
      compute::convolve_depthwise(geometry, in.data<float>(), weights.data<float>(), epilogue, result.data<float>(),
                                  threads);
    } else {
      compute::convolve(geometry, in.data<float>(), weights.data<float>(), epilogue, result.data<float>(), threads);
    }
    job_.deliver(out, result);
  });
}

// The dim order in which a depthwise weight lies as [taps, groups].
Dims Convolver::taps_first() const {
  Dims order = slice(order_, 1, order_.size());
  order.push_back(0);
  return order;
}

bool Convolver::is_depthwise() const {
  return geometry_.in_channels == 1 && geometry_.out_channels == 1 && weight_.rank() < 5;
}

// [groups, out_channels, kernel..., in_channels]
Tensor Convolver::grouped_weight() const {
  return unflatten(permute(weight_, order_), 0, geometry_.groups, geometry_.out_channels);
}

// Packs [groups, depth..., columns].
Result<Tensor> Convolver::panels(const Tensor& matrices) const {
  const int last = matrices.rank() - 1;
  const int64_t whole = matrices.size(last) / kPanel;
  const int64_t rest = matrices.size(last) % kPanel;
  Dims sizes = with_size(matrices.sizes(), last, kPanel);
  sizes.insert(1, divide_up(matrices.size(last), kPanel));
  return job_.derived(weight_, sizes, [&](const Job& job, const Tensor& to) {
    const Tensor columns = unflatten(narrow(matrices, last, 0, whole * kPanel), last, whole, kPanel);
    copy(job, narrow(to, 1, 0, whole), move_axis(columns, last, 1));
    if (rest == 0) return;
    fill_zeros(job, select(to, 1, whole));
    copy(job, narrow(select(to, 1, whole), last, 0, rest), narrow(matrices, last, whole * kPanel, rest));
  });
}

Result<const float*> Convolver::float_bias(const Tensor* bias) const {
  if (bias == nullptr) return static_cast<const float*>(nullptr);
  RL_ASSIGN(const Tensor floats, job_.converted(*bias, DType::Float32, {0}));
  return floats.data<const float>();
}

Status Convolver::solve_plainly(Unknown unknown, const Tensor& a, const Tensor& b, const Tensor* bias,
                                const Tensor& out) const {
  RL_ASSIGN(const Tensor second, operand(b));
  RL_ASSIGN(const Tensor result, job_.stand_in(out, dtype_, order_));
  if (job_.is_shape_inference()) return {};
  if (bias != nullptr) {
    copy(job_, permute(result, order_), *bias);
  } else {
    fill_zeros(job_, result);
  }
  dispatch<kPlainlyComputed>(dtype_, [&](auto zero) {
    using T = decltype(zero);
    const auto add = [&](int64_t to, int64_t from_a, int64_t from_b) {
      result.data<T>()[to] = plus(result.data<T>()[to], times(a.data<T>()[from_a], second.data<T>()[from_b]));
    };
    for_each_tap(job_, geometry_, [&](int64_t image, int64_t weight, int64_t feature) {
      for (int64_t i = 0; i < geometry_.in_channels; ++i) {
        if (unknown == Unknown::Features) add(feature, image + i, weight + i);
        if (unknown == Unknown::Images) add(image + i, feature, weight + i);
        if (unknown == Unknown::Weight) add(weight + i, image + i, feature);
      }
    });
  });
  job_.deliver(out, result);
  return {};
}

}  // namespace rushlight::kernels
