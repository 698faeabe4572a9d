#include "runtime/kernels/registry.h"

#include "runtime/kernels/aten/tables.h"
#include "runtime/kernels/fused/tables.h"

namespace rushlight {

OperatorTables builtin_operators() {
  using namespace kernels;
  static const Span<const Operator> tables[] = {
      kConvolutionOps, kQuantizedLayerOps, kFusedImageOps, kFusedLinearOps, kFusedNormOps,  kAttentionOps,
      kMatmulOps,      kTrainingOps,       kActivationOps, kArithmeticOps,  kComparisonOps, kCopyOps,
      kCreationOps,    kGeometryOps,       kIndexingOps,   kJoinOps,        kLogicOps,      kMaskOps,
      kNormOps,        kNumberOps,         kPaddingOps,    kPoolingOps,     kQuantizedOps,  kQuantizedWeightOps,
      kRandomOps,      kReductionOps,      kResizingOps,   kSamplingOps,    kScanOps,       kSortingOps,
      kSpectrumOps,    kSubscriptOps,      kUnaryOps,      kViewOps};
  return tables;
}

}  // namespace rushlight
