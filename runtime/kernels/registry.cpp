#include "runtime/kernels/registry.h"

#include "runtime/kernels/ops/tables.h"
#include "runtime/kernels/tuned/tables.h"

namespace rushlight {

OperatorTables builtin_operators() {
  using namespace kernels;
  static const Span<const Operator> tables[] = {
      kConvolutionOps, kFusedOps,     kMatmulOps,   kActivationOps, kArithmeticOps, kComparisonOps,
      kCopyOps,        kCreationOps,  kIndexingOps, kJoinOps,       kLogicOps,      kMaskOps,
      kNormOps,        kNumberOps,    kPaddingOps,  kPoolingOps,    kReductionOps,  kScanOps,
      kSortingOps,     kSubscriptOps, kUnaryOps,    kViewOps};
  return tables;
}

}  // namespace rushlight
