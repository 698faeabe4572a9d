#include "runtime/kernels/fused/layer.h"

#include <cmath>

#include "runtime/compute/gemm/microkernel.h"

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

Result<const float*> optional_vector(const Job& job, const char* name, const Tensor* vector, int64_t size) {
  if (vector == nullptr) return static_cast<const float*>(nullptr);
  RL_TRY(check_floats(job, name, *vector, {0}));
  RL_CHECK(vector->numel() == size, "{} needs {} elements, got {}", name, size, *vector);
  return vector->data<const float>();
}

Status check_panels(const Job& job, const Tensor& weight, int64_t groups, int64_t depth, int64_t columns) {
  RL_TRY(check_range("the number of features", {columns}, 1));
  const Dims sizes{groups, divide_up(columns, compute::kPanel), depth, compute::kPanel};
  RL_CHECK(weight.sizes() == sizes, "expected a weight packed as {}, got {}", sizes, weight);
  return check_floats(job, "the weight", weight, {0, 1, 2, 3});
}

Status size_float_output(const Job& job, const Dims& sizes, const Dims& dim_order) {
  RL_TRY(job.shape(job.out(), DType::Float32, sizes));
  return job.check_layout("the output", job.out(), dim_order);
}

Result<Activation> read_activation(const ActivationArguments& args) {
  const auto alpha = static_cast<float>(args.alpha);
  const auto beta = static_cast<float>(args.beta);
  RL_CHECK(!std::isnan(alpha) && !std::isnan(beta), "an activation's parameters cannot be NaN");
  for (const auto& [name, kind] : kActivations) {
    if (name == args.name) return Activation{kind, alpha, beta};
  }
  return fail(Error::NotSupported, "there is no activation called '{}'", args.name);
}

Result<compute::Epilogue> read_epilogue(const Job& job, const EpilogueArguments& args, const Dims& sizes,
                                        const Dims& dim_order) {
  RL_TRY(size_float_output(job, sizes, dim_order));
  compute::Epilogue epilogue;
  RL_ASSIGN(epilogue.bias, optional_vector(job, "the bias", args.bias, sizes[dim_order.back()]));
  if (const Tensor* residual = args.residual) {
    RL_TRY(check_floats(job, "the residual", *residual, dim_order));
    RL_CHECK(job.is_loading() || residual->sizes() == sizes, "expected a residual of sizes {}, got {}", sizes,
             *residual);
    epilogue.residual = residual->data<float>();
  }
  RL_ASSIGN(epilogue.activation, read_activation(args.activation));
  return epilogue;
}

}  // namespace rushlight::kernels
