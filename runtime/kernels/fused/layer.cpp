#include "runtime/kernels/fused/layer.h"

#include <cmath>

#include "runtime/compute/gemm/microkernel.h"
#include "runtime/kernels/fused/program.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using compute::Activation;

constexpr std::pair<std::string_view, Activation::Kind> kActivations[] = {
    {"none", Activation::Kind::None},
    {"relu", Activation::Kind::Relu},
    {"clamp", Activation::Kind::Clamp},
    {"leaky_relu", Activation::Kind::LeakyRelu},
    {"gelu", Activation::Kind::Gelu},
    {"gelu_tanh", Activation::Kind::GeluTanh},
    {"quick_gelu", Activation::Kind::QuickGelu},
    {"silu", Activation::Kind::Silu},
    {"sigmoid", Activation::Kind::Sigmoid},
    {"tanh", Activation::Kind::Tanh},
    {"hardswish", Activation::Kind::Hardswish},
    {"hardsigmoid", Activation::Kind::Hardsigmoid},
};

}  // namespace

Status check_floats(const Job& job, const char* name, const Tensor& x, const Dims& dim_order) {
  RL_CHECK(x.dtype() == DType::Float32 && x.rank() == dim_order.size(), "{} must be float32 with {} dimensions, got {}",
           name, dim_order.size(), x);
  return job.check_layout(name, x, dim_order);
}

Status check_array(const char* name, const Tensor& x, DType dtype, const Dims& sizes) {
  RL_CHECK(x.dtype() == dtype && x.sizes() == sizes, "expected {} as {} of sizes {}, got {}", name, dtype, sizes, x);
  RL_CHECK(x.is_dense_in(row_major(x.rank())), "{} must be contiguous, but have strides {}", name, x.strides());
  return {};
}

Result<const float*> optional_vector(const Job& job, const char* name, const Tensor* vector, int64_t size) {
  if (vector == nullptr) return static_cast<const float*>(nullptr);
  RL_TRY(check_floats(job, name, *vector, {0}));
  RL_CHECK(vector->numel() == size, "{} needs {} elements, got {}", name, size, *vector);
  return vector->data<const float>();
}

bool is_scaled(const Tensor* panels, const Tensor* bias) {
  return panels != nullptr && panels->dtype() != DType::Float32 && bias != nullptr && bias->rank() == 2;
}

Result<compute::Weights> read_panels(const Job& job, const Tensor& panels, int64_t groups, int64_t depth,
                                     int64_t columns, const Tensor* bias) {
  RL_TRY(check_range("the number of features", {columns}, 1));
  const Dims sizes{groups, divide_up(columns, compute::kPanel), depth, compute::kPanel};
  RL_CHECK(panels.sizes() == sizes, "expected a weight packed as {}, got {}", sizes, panels);
  RL_CHECK(kPanelDTypes.has(panels.dtype()), "the weight must be float32, bfloat16 or float16, got {}", panels);
  RL_TRY(job.check_layout("the weight", panels, {0, 1, 2, 3}));
  if (!is_scaled(&panels, bias)) return compute::Weights(panels.data(), panels.dtype());
  RL_TRY(read_bias(job, bias, groups * columns, true));
  return compute::Weights(panels.data(), panels.dtype(), bias->data<float>());
}

Result<const float*> read_bias(const Job& job, const Tensor* bias, int64_t features, bool has_scales) {
  if (!has_scales) return optional_vector(job, "the bias", bias, features);
  RL_TRY(check_floats(job, "the bias", *bias, {0, 1}));
  const Dims sizes{2, features};
  RL_CHECK(bias->sizes() == sizes, "expected scales and a bias of sizes {}, got {}", sizes, *bias);
  return job.is_shape_inference() ? nullptr : bias->data<const float>() + features;
}

Status size_float_output(const Job& job, const Dims& sizes, const Dims& dim_order) {
  RL_TRY(job.shape(job.out(), DType::Float32, sizes));
  return job.check_layout("the output", job.out(), dim_order);
}

Result<Activation> read_activation(const ActivationArguments& args, int operands) {
  if (is_program(args.name)) {
    RL_TRY(parse_program(args.name, operands, args.expression));
    return Activation{Activation::Kind::Expression, 0, 0, &args.expression};
  }
  const auto alpha = static_cast<float>(args.alpha);
  const auto beta = static_cast<float>(args.beta);
  RL_CHECK(!std::isnan(alpha) && !std::isnan(beta), "an activation's parameters cannot be NaN");
  for (const auto& [name, kind] : kActivations) {
    if (name == args.name) return Activation{kind, alpha, beta};
  }
  return fail(Error::NotSupported, "there is no activation called '{}'", args.name);
}

Result<compute::Epilogue> read_epilogue(const Job& job, const EpilogueArguments& args, const Dims& sizes,
                                        const Dims& dim_order, bool has_scales) {
  RL_TRY(size_float_output(job, sizes, dim_order));
  return read_epilogue(job, args, sizes, static_cast<int>(dim_order.back()), has_scales);
}

Result<compute::Epilogue> read_epilogue(const Job& job, const EpilogueArguments& args, const Dims& sizes,
                                        int channel_axis, bool has_scales) {
  compute::Epilogue epilogue;
  RL_ASSIGN(epilogue.bias, read_bias(job, args.bias, sizes[channel_axis], has_scales));
  const Tensor* residual = args.residual;
  RL_ASSIGN(epilogue.activation, read_activation(args.activation, residual != nullptr ? 2 : 1));
  if (residual == nullptr) return epilogue;
  RL_CHECK(residual->dtype() == DType::Float32, "the residual must be float32, got {}", *residual);
  if (job.is_loading()) return epilogue;  // Its sizes and strides are not known yet.

  const bool is_operand = epilogue.activation.expression != nullptr;
  (is_operand ? epilogue.activation.operand : epilogue.residual) = residual->data<float>();
  if (is_operand && residual->sizes() != sizes && residual->rank() == sizes.size()) {
    RL_CHECK(residual->size(channel_axis) == sizes[channel_axis] && residual->numel() == sizes[channel_axis],
             "expected an operand of sizes {}, or with one number for each channel, got {}", sizes, *residual);
    epilogue.activation.is_by_channel = true;
    RL_TRY(job.check_layout("the operand", *residual, row_major(sizes.size())));
    return epilogue;
  }
  RL_CHECK(residual->sizes() == sizes, "expected a residual of sizes {}, got {}", sizes, *residual);
  for (int axis = 0; axis < sizes.size() && residual->numel() != 0; ++axis) {
    RL_CHECK(sizes[axis] == 1 || residual->stride(axis) == job.out().stride(axis),
             "the residual must have the output's strides, {}, got {}", job.out().strides(), residual->strides());
  }
  return epilogue;
}

}  // namespace rushlight::kernels
