#pragma once

#include "runtime/compute/conv/geometry.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/vecmath/activation.h"
#include "runtime/kernels/fused/tuned_job.h"

// The kernels of the rushlight:: operators. exir/backends/native/operators.py says what each computes.
namespace rushlight::kernels {

Status fused_linear(TunedJob& job);
Status fused_embedding(TunedJob& job);
Status fused_conv2d(TunedJob& job);
Status fused_depthwise_conv2d(TunedJob& job);
Status fused_separable_conv2d(TunedJob& job);
Status fused_max_pool2d(TunedJob& job);
Status fused_spatial_mean(TunedJob& job);
Status fused_channel_affine(TunedJob& job);
Status fused_group_norm(TunedJob& job);
Status fused_attention(TunedJob& job);
Status fused_layer_norm(TunedJob& job);
Status fused_rms_norm(TunedJob& job);

// Checks that `x` is float32, and dense in that order.
Status check_floats(const TunedJob& job, const char* name, const Tensor& x, const Dims& dim_order);
// The elements of an argument that is None or `size` contiguous floats.
Result<const float*> optional_vector(const TunedJob& job, const char* name, size_t argument, int64_t size);
// Checks that `weight` holds `groups` matrices of [depth, columns] as panels.
Status check_panels(const TunedJob& job, const Tensor& weight, int64_t groups, int64_t depth, int64_t columns);
Status size_float_output(const TunedJob& job, const Dims& sizes, const Dims& dim_order);

// All of a linear layer but its weight. Sizes the output.
Result<compute::Gemm> read_linear(const TunedJob& job);
// From the arguments that a convolution starts with: input, weight, features, kernel, stride, padding and dilation.
Result<compute::Geometry> read_convolution(const TunedJob& job, int64_t groups);
// Sizes the output of an embedding, and calls fetch(row, out) for each index in the argument before it.
Status look_up_rows(TunedJob& job, int64_t rows, int64_t width, FunctionRef<void(int64_t, float*)> fetch);

// From the three arguments that start at `first`: activation, alpha and beta.
Result<compute::Activation> read_activation(const Call& call, size_t first);
// Sizes the output, and reads the five arguments before it: bias, residual, activation, alpha and beta. The channels
// are the last axis of `dim_order`.
Result<compute::Epilogue> read_epilogue(const TunedJob& job, const Dims& sizes, const Dims& dim_order);

}  // namespace rushlight::kernels
