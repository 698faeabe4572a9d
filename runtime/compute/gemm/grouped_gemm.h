#pragma once

#include "runtime/compute/gemm/gemm.h"
#include "runtime/core/span.h"

// A product whose rows are sorted into groups, each with a right side of its own, as in a mixture of experts.
namespace rushlight::compute {

// Computes part of a product on one thread. Its right side starts at that panel, counted through all the groups.
using PartOfProduct = FunctionRef<void(const Gemm& part, int64_t first_panel, const Workspace& thread)>;

// `product` has contiguous rows, and no right side or epilogue. `ends` rise to at most its rows, and those after the
// last give zeros. The weights of an empty group are not read. `multiply` gets a worker's scratch, and no shared one.
void multiply_groups(const Gemm& product, Span<const int64_t> ends, PartOfProduct multiply, const Workspace& workspace);

}  // namespace rushlight::compute
