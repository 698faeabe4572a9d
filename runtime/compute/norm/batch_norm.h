#pragma once

#include <cstdint>

#include "runtime/compute/vecmath/activation.h"
#include "runtime/core/workspace.h"

// Normalization of channels-last data by its own statistics: batch norm in training mode, and group norm.
// Each direction reads its inputs twice, once for the statistics.
namespace rushlight::compute {

// Every tensor is either [rows, channels], in row-major order, or has one number for each channel.
struct BatchNorm {
  int64_t rows = 1;  // At least 1.
  int64_t channels = 0;
  const float* in = nullptr;
  const float* weight = nullptr;  // Null for ones.
};

Scratch batch_norm_scratch(int64_t channels);

// `bias` may be null. The variance is divided by the number of rows.
void batch_norm(const BatchNorm& norm, const float* bias, double eps, float* out, float* mean, float* variance,
                const Workspace& workspace);

// For one image, whose pixels are the rows. `groups` divides the channels.
void group_norm(const BatchNorm& norm, int64_t groups, const float* bias, double eps, Activation activation, float* out,
                const Workspace& workspace);

void batch_norm_gradients(const BatchNorm& norm, const float* out_gradient, const float* mean,
                          const float* inverse_deviation, float* in_gradient, float* weight_gradient,
                          float* bias_gradient, const Workspace& workspace);

}  // namespace rushlight::compute
