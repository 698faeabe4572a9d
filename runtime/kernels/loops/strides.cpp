#include "runtime/kernels/loops/strides.h"

#include <algorithm>

#include "runtime/kernels/loops/elements.h"

namespace rushlight::kernels {

Tensor restride(const Tensor& x, const Dims& sizes, const Dims& strides, int64_t offset) {
  // A tensor may have no memory yet, and an empty view may start past the end.
  const bool moves = x.data() != nullptr && std::find(sizes.begin(), sizes.end(), 0) == sizes.end();
  const int64_t bytes = moves ? offset * static_cast<int64_t>(element_size(x.dtype())) : 0;
  return Tensor::strided(x.dtype(), sizes, strides, x.data() + bytes);
}

Tensor narrow(const Tensor& x, int axis, int64_t start, int64_t count, int64_t step) {
  const int64_t stride = count > 1 ? x.stride(axis) * step : x.stride(axis);
  return restride(x, with_size(x.sizes(), axis, count), with_size(x.strides(), axis, stride), start * x.stride(axis));
}

Tensor select(const Tensor& x, int axis, int64_t index) {
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  sizes.erase(axis);
  strides.erase(axis);
  return restride(x, sizes, strides, index * x.stride(axis));
}

Tensor unsqueeze(const Tensor& x, int axis) {
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  strides.insert(axis, axis < x.rank() ? x.size(axis) * x.stride(axis) : 1);
  sizes.insert(axis, 1);
  return restride(x, sizes, strides);
}

Tensor permute(const Tensor& x, const Dims& order) {
  Dims sizes = order;
  Dims strides = order;
  for (int axis = 0; axis < order.size(); ++axis) {
    sizes[axis] = x.sizes()[order[axis]];
    strides[axis] = x.strides()[order[axis]];
  }
  return restride(x, sizes, strides);
}

Tensor transpose(const Tensor& x, int a, int b) {
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  std::swap(sizes[a], sizes[b]);
  std::swap(strides[a], strides[b]);
  return restride(x, sizes, strides);
}

Tensor flip(const Tensor& x, int axis) { return narrow(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Tensor unflatten(const Tensor& x, int axis, int64_t outer, int64_t inner) {
  Dims sizes = with_size(x.sizes(), axis, inner);
  Dims strides = x.strides();
  sizes.insert(axis, outer);
  strides.insert(axis, inner * x.stride(axis));
  return restride(x, sizes, strides);
}

Tensor view_as_real(const Tensor& x) {
  Dims sizes = x.sizes();
  Dims strides = x.strides();
  for (int64_t& stride : strides) stride *= 2;
  sizes.push_back(2);
  strides.push_back(1);
  return Tensor::strided(real_type(x.dtype()), sizes, strides, x.data());
}

Tensor expand(const Tensor& x, const Dims& sizes) {
  Dims strides = Dims::filled(sizes.size(), 0);
  const int added = sizes.size() - x.rank();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == sizes[added + axis]) strides[added + axis] = x.stride(axis);
  }
  return restride(x, sizes, strides);
}

Tensor at_least_1d(const Tensor& x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

std::optional<Tensor> reshape(const Tensor& x, const Dims& sizes) {
  if (x.is_contiguous()) return Tensor::contiguous(x.dtype(), sizes, x.data());
  // From the innermost outwards, each new axis takes its share of a run of evenly spaced elements.
  Dims strides = sizes;
  int source = x.rank();
  int64_t run = 1;
  int64_t stride = 1;
  for (int axis = sizes.size() - 1; axis >= 0; --axis) {
    while (run % sizes[axis] != 0) {
      if (x.size(--source) == 1) continue;
      if (run == 1) stride = x.stride(source);
      if (x.stride(source) != run * stride) return std::nullopt;
      run *= x.size(source);
    }
    strides[axis] = stride;
    stride *= sizes[axis];
    run /= sizes[axis];
  }
  return restride(x, sizes, strides);
}

Dims with_size(Dims sizes, int axis, int64_t size) {
  sizes[axis] = size;
  return sizes;
}

Dims cover(Dims a, const Dims& b) {
  while (a.size() < b.size()) a.insert(0, 1);
  int64_t* shared = a.end() - b.size();
  std::transform(b.begin(), b.end(), shared, shared, [](int64_t one, int64_t other) { return std::max(one, other); });
  return a;
}

Dims slice(const Dims& dims, int begin, int end) {
  Dims part = Dims::filled(end - begin, 0);
  std::copy(dims.begin() + begin, dims.begin() + end, part.begin());
  return part;
}

}  // namespace rushlight::kernels
