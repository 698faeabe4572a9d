#include "runtime/kernels/fused/convolver.h"
#include "runtime/kernels/fused/tables.h"
#include "runtime/kernels/fused/windows.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/selection.h"

namespace rushlight::kernels {
namespace {

using compute::Geometry;

// Where both operators have their arguments, counting from `stride`.
enum Option : uint8_t { kStride, kPadding, kDilation, kTransposed, kOutputPadding, kGroups };

// A transposed convolution has the geometry of the plain one that leads from its output to its input.
Result<Geometry> geometry_of(const Call& call, const Tensor& input, const Tensor& weight, size_t options) {
  RL_TRY(check_rank(weight, 3, 5));
  RL_TRY(check_rank(input, weight.rank(), weight.rank()));
  RL_TRY(check_same_dtype(input, weight));
  RL_TRY(check_range("each size of the weight", weight.sizes(), 1));
  const int64_t groups = call.integer(options + kGroups);
  RL_CHECK(groups > 0 && weight.size(0) % groups == 0, "a weight of {} cannot be split into {} groups", weight, groups);
  const bool transposed = call.boolean(options + kTransposed);
  const int64_t channels = transposed ? weight.size(0) : weight.size(1) * groups;
  RL_CHECK(input.size(1) == channels, "a weight of {} in {} groups takes {} channels, got {}", weight, groups, channels,
           input);

  const Dims padding = call.dims(options + kPadding);
  const WindowArguments windows{slice(weight.sizes(), 2, weight.rank()), call.dims(options + kStride), padding, padding,
                                call.dims(options + kDilation)};
  RL_ASSIGN(Geometry geometry, transposed ? slide_onto(input.sizes(), windows, call.dims(options + kOutputPadding))
                                          : slide_over(input.sizes(), windows));
  geometry.groups = groups;
  geometry.in_channels = weight.size(1);
  geometry.out_channels = weight.size(0) / groups;
  return geometry;
}

Dims output_sizes(const Geometry& geometry, int rank, bool transposed) {
  return transposed ? image_sizes(geometry, rank) : feature_sizes(geometry, rank);
}

Status convolution(TunedJob& job) {
  constexpr size_t kOptions = 3;
  const Tensor& weight = job.tensor(1);
  const Tensor* bias = job.optional_tensor(2);
  const bool transposed = job.boolean(kOptions + kTransposed);
  RL_TRY(check_dtype(weight, kRealNumbers));
  RL_ASSIGN(const Geometry geometry, geometry_of(job, job.tensor(0), weight, kOptions));
  const Dims sizes = output_sizes(geometry, weight.rank(), transposed);
  if (bias != nullptr) {
    RL_TRY(check_same_dtype(*bias, weight));
    RL_CHECK(bias->sizes() == Dims{sizes[1]}, "expected a bias for {} channels, got {}", sizes[1], *bias);
  }
  RL_TRY(job.size_output(job.out(), weight.dtype(), sizes));

  const Convolver convolver(job, geometry, weight);
  RL_ASSIGN(const Tensor input, convolver.operand(job.tensor(0)));
  return transposed ? convolver.to_images(input, bias, job.out()) : convolver.to_features(input, bias, job.out());
}

Status convolution_backward(TunedJob& job) {
  constexpr size_t kOptions = 4;
  constexpr size_t kMask = 10;
  const Tensor& weight = job.tensor(2);
  const bool transposed = job.boolean(kOptions + kTransposed);
  RL_TRY(check_dtype(weight, kFloats));
  RL_TRY(check_same_dtype(job.tensor(0), weight));
  RL_ASSIGN(const Geometry geometry, geometry_of(job, job.tensor(1), weight, kOptions));
  const Dims sizes = output_sizes(geometry, weight.rank(), transposed);
  RL_CHECK(job.tensor(0).sizes() == sizes, "expected a gradient of sizes {}, got {}", sizes, job.tensor(0));

  const Span<const uint8_t> mask = job[kMask].bools();
  RL_CHECK(mask.size() == 3, "output_mask needs 3 items, got {}", mask.size());
  const Dims gradient_sizes[] = {job.tensor(1).sizes(), weight.sizes(), {sizes[1]}};
  Tensor* gradients[3] = {};
  for (size_t i = 0; i < 3; ++i) {
    if (mask[i] == 0) continue;
    gradients[i] = job.optional_tensor(kMask + 1 + i);
    RL_CHECK(gradients[i] != nullptr, "output_mask asks for gradient {}, which has no output", i);
    RL_TRY(job.size_output(*gradients[i], weight.dtype(), gradient_sizes[i]));
  }

  const Convolver convolver(job, geometry, weight);
  RL_ASSIGN(const Tensor upstream, convolver.operand(job.tensor(0)));
  if (gradients[0] != nullptr) {
    RL_TRY(transposed ? convolver.to_features(upstream, nullptr, *gradients[0])
                      : convolver.to_images(upstream, nullptr, *gradients[0]));
  }
  if (gradients[1] != nullptr) {
    RL_ASSIGN(const Tensor input, convolver.operand(job.tensor(1)));
    RL_TRY(convolver.to_weight(transposed ? upstream : input, transposed ? input : upstream, *gradients[1]));
  }
  return gradients[2] != nullptr ? convolver.to_bias(upstream, *gradients[2]) : Status();
}

constexpr Operator kOps[] = {
    tuned_op<convolution>("aten::convolution.out", "TTT?DDDnDnO", kRealNumbers),
    tuned_op<convolution_backward>("aten::convolution_backward.out", "TTTD?DDDnDnBO?O?O?", kFloats),
};

}  // namespace

constexpr Span<const Operator> kConvolutionOps = selected<kOps>();

}  // namespace rushlight::kernels
