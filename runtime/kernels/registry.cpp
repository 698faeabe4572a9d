#include "runtime/kernels/registry.h"

namespace rushlight {
namespace kernels {

// The table of each family, in its file under fused/ or aten/. All are constant-initialized.
extern const Span<const Operator> kConvolutionOps, kQuantizedLayerOps, kCalibratedOps, kFusedImageOps, kFusedLinearOps,
    kFusedNormOps, kChainOps, kAttentionOps, kMatmulOps, kRecurrenceOps, kLinearRecurrenceOps, kBagOps, kGatheringOps,
    kTrainingOps, kActivationOps, kArithmeticOps, kComparisonOps, kCopyOps, kCreationOps, kGeometryOps, kIndexingOps,
    kJoinOps, kLogicOps, kMaskOps, kNormOps, kNumberOps, kPaddingOps, kPoolingOps, kQuantizedOps, kQuantizedWeightOps,
    kRandomOps, kReductionOps, kResizingOps, kSamplingOps, kScanOps, kSortingOps, kSpectrumOps, kSubscriptOps,
    kUnaryOps, kViewOps, kEliminationOps, kReflectionOps, kRegionOps, kSpecialOps, kSoftmaxOps, kSequenceOps;

}  // namespace kernels

OperatorTables builtin_operators() {
  using namespace kernels;
  static const Span<const Operator> tables[] = {kConvolutionOps,
                                                kQuantizedLayerOps,
                                                kCalibratedOps,
                                                kFusedImageOps,
                                                kFusedLinearOps,
                                                kFusedNormOps,
                                                kAttentionOps,
                                                kMatmulOps,
                                                kRecurrenceOps,
                                                kLinearRecurrenceOps,
                                                kBagOps,
                                                kGatheringOps,
                                                kTrainingOps,
                                                kActivationOps,
                                                kArithmeticOps,
                                                kComparisonOps,
                                                kCopyOps,
                                                kCreationOps,
                                                kGeometryOps,
                                                kIndexingOps,
                                                kJoinOps,
                                                kLogicOps,
                                                kMaskOps,
                                                kNormOps,
                                                kNumberOps,
                                                kPaddingOps,
                                                kPoolingOps,
                                                kQuantizedOps,
                                                kQuantizedWeightOps,
                                                kRandomOps,
                                                kReductionOps,
                                                kResizingOps,
                                                kSamplingOps,
                                                kScanOps,
                                                kSortingOps,
                                                kSpectrumOps,
                                                kSubscriptOps,
                                                kUnaryOps,
                                                kViewOps,
                                                kChainOps,
                                                kEliminationOps,
                                                kReflectionOps,
                                                kRegionOps,
                                                kSpecialOps,
                                                kSoftmaxOps,
                                                kSequenceOps};
  return tables;
}

}  // namespace rushlight
