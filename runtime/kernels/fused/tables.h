#pragma once

#include "runtime/core/kernel.h"

// The operators that run on the matrix, convolution and attention kernels of compute/. Each table is
// constant-initialized.
namespace rushlight::kernels {

// The rushlight:: operators that the native backend emits.
extern const Span<const Operator> kAttentionOps;
extern const Span<const Operator> kFusedImageOps;
extern const Span<const Operator> kFusedLinearOps;
extern const Span<const Operator> kFusedNormOps;
extern const Span<const Operator> kQuantizedLayerOps;  // Those whose weights are integers.
extern const Span<const Operator> kMatmulOps;          // ATen's mm, addmm and bmm.
extern const Span<const Operator> kConvolutionOps;     // ATen's convolution and its gradient.
extern const Span<const Operator> kTrainingOps;        // The rushlight:: operators of training graphs.

}  // namespace rushlight::kernels
