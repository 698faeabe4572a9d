#pragma once

#include "runtime/kernels/loops/job.h"

// The loop for indexing. Indices are first checked and turned into offsets, in scratch memory where nothing can
// change them. Then position p of a plain tensor pairs with the element that lies offsets[p] past position p of
// an indexed one, whose strides are 0 along the axes that the indices choose.
namespace rushlight::kernels {

// A temporary of zeroed int64 offsets.
Result<Tensor> start_offsets(const Job& job, const Dims& sizes);

enum class Negative : uint8_t { Refused, FromTheEnd };

Status check_indices(const Tensor& index, const Tensor& x, int axis, Negative negative);
// Adds the offsets of the positions that `index`, which broadcasts to them, names along an axis of `x`.
Status add_offsets(const Job& job, const Tensor& offsets, const Tensor& index, const Tensor& x, int axis,
                   Negative negative);

// Calls `body` with the offset of each true element's position in `x`, in logical order. The mask is bool, and
// `x` broadcasts to its sizes.
void for_each_true(const Tensor& mask, const Tensor& x, FunctionRef<void(const int64_t* offsets, int64_t n)> body);
int64_t count_true(const Tensor& mask);

// The two tensors have the same dtype, and all three broadcast to the sizes of the one that is written.
void gather(const Job& job, const Tensor& out, const Tensor& indexed, const Tensor& offsets);

// Indices along one axis can also stand for the offsets, which saves a pass. Each is then checked as it is used.
struct Picks {
  const Tensor& index;  // Of int64.
  int64_t size;         // Of that axis.
  int64_t stride;
};

// These return false, with the work half done, unless they found each index within [0, size). check_indices() then
// names the one that is not.
bool gather(const Job& job, const Tensor& out, const Tensor& indexed, const Picks& picks);

enum class Combine : uint8_t { Replace, Add, Multiply, Max, Min };

// In logical order on one thread, so that repeated indices always give the same result.
void scatter(const Job& job, const Tensor& indexed, const Tensor& offsets, const Tensor& values, Combine combine);
// Here the index has the sizes of `indexed`, and threads share out another axis than the one that it runs along.
bool scatter(const Job& job, const Tensor& indexed, int axis, const Picks& picks, const Tensor& values,
             Combine combine);

}  // namespace rushlight::kernels
