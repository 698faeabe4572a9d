#pragma once

#include "runtime/core/kernel.h"

// One table for each family of operators, in the file of that name. All are constant-initialized.
namespace rushlight::kernels {

extern const Span<const Operator> kActivationOps;
extern const Span<const Operator> kArithmeticOps;
extern const Span<const Operator> kComparisonOps;
extern const Span<const Operator> kCopyOps;
extern const Span<const Operator> kCreationOps;
extern const Span<const Operator> kGeometryOps;
extern const Span<const Operator> kIndexingOps;
extern const Span<const Operator> kJoinOps;
extern const Span<const Operator> kLogicOps;
extern const Span<const Operator> kMaskOps;
extern const Span<const Operator> kNormOps;
extern const Span<const Operator> kNumberOps;
extern const Span<const Operator> kPaddingOps;
extern const Span<const Operator> kPoolingOps;
extern const Span<const Operator> kQuantizedOps;
extern const Span<const Operator> kQuantizedWeightOps;
extern const Span<const Operator> kRandomOps;
extern const Span<const Operator> kReductionOps;
extern const Span<const Operator> kResizingOps;
extern const Span<const Operator> kSamplingOps;
extern const Span<const Operator> kScanOps;
extern const Span<const Operator> kSortingOps;
extern const Span<const Operator> kSpectrumOps;
extern const Span<const Operator> kSubscriptOps;
extern const Span<const Operator> kUnaryOps;
extern const Span<const Operator> kViewOps;

}  // namespace rushlight::kernels
