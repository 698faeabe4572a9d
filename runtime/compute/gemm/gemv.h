#pragma once

#include "runtime/compute/gemm/gemm.h"

namespace rushlight::compute {

// GEMV: does a product of one row or one column straight from its operands, where packing them would take longer than
// the arithmetic. Returns false, and does nothing, if the product or its strides are of another kind.
bool multiply_if_vector(const Gemm& product, const Workspace& workspace);

}  // namespace rushlight::compute
