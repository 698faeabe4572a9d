#pragma once

#include <optional>

#include "runtime/core/tensor.h"

// Other ways to look at a tensor's elements. These check nothing, and a stride may come out negative, which
// the drivers accept although an operator's result may not have one.
namespace rushlight::kernels {

// `offset` is in elements.
Tensor restride(const Tensor& x, const Dims& sizes, const Dims& strides, int64_t offset = 0);

// `count` positions along an axis, from `start`, `step` apart.
Tensor narrow(const Tensor& x, int axis, int64_t start, int64_t count, int64_t step = 1);
Tensor select(const Tensor& x, int axis, int64_t index);
Tensor unsqueeze(const Tensor& x, int axis);
Tensor permute(const Tensor& x, const Dims& order);
Tensor transpose(const Tensor& x, int a, int b);
Tensor flip(const Tensor& x, int axis);
// Makes two axes of one, whose size must be outer * inner.
Tensor unflatten(const Tensor& x, int axis, int64_t outer, int64_t inner);
// A complex tensor's parts, along a new last axis.
Tensor view_as_real(const Tensor& x);
Tensor expand(const Tensor& x, const Dims& sizes);
Tensor at_least_1d(const Tensor& x);

// Nothing if the strides do not allow it. `sizes` must have as many elements as `x`.
std::optional<Tensor> reshape(const Tensor& x, const Dims& sizes);

Dims with_size(Dims sizes, int axis, int64_t size);
// The larger of each pair of sizes, lined up as for broadcasting: its bound, given the bounds of two tensors.
Dims cover(Dims a, const Dims& b);
Dims slice(const Dims& dims, int begin, int end);

}  // namespace rushlight::kernels
