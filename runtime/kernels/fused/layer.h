#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/grouped_gemm.h"
#include "runtime/compute/vecmath/activation.h"
#include "runtime/compute/vecmath/expression.h"
#include "runtime/kernels/loops/arguments.h"

// What the kernels of the rushlight:: operators share. exir/backends/native/operators.py says what each computes.
namespace rushlight::kernels {

inline constexpr DTypeSet kPanelDTypes = {DType::Float32, DType::BFloat16, DType::Float16};

struct ActivationArguments : NamedArguments {
  std::string_view name = read.string();
  double alpha = read.real();
  double beta = read.real();
  mutable compute::Expression expression = {};  // Room for `name`, if that is a program.
};

struct EpilogueArguments : NamedArguments {
  const Tensor* bias = read.optional_tensor();
  const Tensor* residual = read.optional_tensor();
  ActivationArguments activation{read};
};

// How a float or a quantized convolution starts.
struct ConvolutionArguments : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& panels = read.tensor();
  int64_t features = read.integer();
  Ints kernel = read.ints();
  Ints stride = read.ints();
  Ints padding = read.ints();
  Ints dilation = read.ints();
};

// How a float or a quantized layer of experts starts.
struct GroupedArguments : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& panels = read.tensor();
  int64_t features = read.integer();
  const Tensor& ends = read.tensor();
};

// Checks that `x` is float32, and dense in that order.
Status check_floats(const Job& job, const char* name, const Tensor& x, const Dims& dim_order);
// Checks that `x` has that dtype and those sizes, and is contiguous.
Status check_array(const char* name, const Tensor& x, DType dtype, const Dims& sizes);
// The elements of an argument that is None or `size` contiguous floats.
Result<const float*> optional_vector(const Job& job, const char* name, const Tensor* vector, int64_t size);
// Whether a layer's bias has two rows: a scale for each feature's weights, and then the bias itself.
bool is_scaled(const Tensor* panels, const Tensor* bias);
// Checks that `panels` holds `groups` matrices of [depth, columns].
Result<compute::Weights> read_panels(const Job& job, const Tensor& panels, int64_t groups, int64_t depth,
                                     int64_t columns, const Tensor* bias = nullptr);
Result<const float*> read_bias(const Job& job, const Tensor* bias, int64_t features, bool has_scales);
Status size_float_output(const Job& job, const Dims& sizes, const Dims& dim_order);

// All of a linear layer but its weight. Sizes the output.
Result<compute::Gemm> read_linear(const Job& job, const Tensor& input, int64_t features,
                                  const EpilogueArguments& epilogue, bool has_scales = false);
// The same for a layer of experts.
Result<compute::Gemm> read_grouped_linear(const Job& job, const GroupedArguments& args);
// Checks the ends of the groups, and multiplies. `scratch` is what one thread needs for that.
Status run_grouped_linear(Job& job, const GroupedArguments& args, const compute::Gemm& product, Scratch scratch,
                          compute::PartOfProduct multiply);
Result<compute::Geometry> read_convolution(const Job& job, const ConvolutionArguments& args, int64_t groups);
// The same, for an input whose dtype and layout the caller has checked.
Result<compute::Geometry> convolution_geometry(const ConvolutionArguments& args, int64_t groups);
// Sizes the output of an embedding, and calls fetch(row, out) for each index.
Status look_up_rows(Job& job, const Tensor& indices, int64_t rows, int64_t width,
                    FunctionRef<void(int64_t, float*)> fetch);

// The result refers to `args`.
Result<compute::Activation> read_activation(const ActivationArguments& args, int operands = 1);
// Also sizes the output. The channels are the last axis of `dim_order`.
Result<compute::Epilogue> read_epilogue(const Job& job, const EpilogueArguments& args, const Dims& sizes,
                                        const Dims& dim_order, bool has_scales = false);
// For an output that has those sizes already. The residual must lie as it does.
Result<compute::Epilogue> read_epilogue(const Job& job, const EpilogueArguments& args, const Dims& sizes,
                                        int channel_axis, bool has_scales);

}  // namespace rushlight::kernels
