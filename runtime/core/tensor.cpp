#include "runtime/core/tensor.h"

#include <algorithm>
#include <cstring>

#include "runtime/core/allocator.h"

namespace rushlight {
namespace {

// At 16 bytes each, this many elements still fit an int64_t.
constexpr int64_t kMaxNumel = int64_t{1} << 58;

template <int64_t kSize>
void copy_from_axis(int axis, const Tensor& to, std::byte* target, const Tensor& from, const std::byte* source) {
  const int64_t count = to.size(axis);
  const int64_t target_step = to.stride(axis) * kSize;
  const int64_t source_step = from.stride(axis) * kSize;
  if (axis + 1 < to.rank()) {
    for (int64_t i = 0; i < count; ++i) {
      copy_from_axis<kSize>(axis + 1, to, target + i * target_step, from, source + i * source_step);
    }
  } else if (target_step == kSize && source_step == kSize) {
    std::memmove(target, source, count * kSize);
  } else {
    for (int64_t i = 0; i < count; ++i) std::memmove(target + i * target_step, source + i * source_step, kSize);
  }
}

}  // namespace

Tensor Tensor::dense(DType dtype, const Dims& sizes, const Dims& dim_order, void* data, size_t capacity) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  std::copy(dim_order.begin(), dim_order.end(), tensor.dim_order_);
  tensor.lay_out(sizes);
  tensor.set_data(data, capacity);
  return tensor;
}

Tensor Tensor::contiguous(DType dtype, const Dims& sizes, void* data) {
  Tensor tensor = dense(dtype, sizes, row_major(sizes.size()), data, 0);
  tensor.capacity_ = tensor.nbytes();
  return tensor;
}

Tensor Tensor::strided(DType dtype, const Dims& sizes, const Dims& strides, void* data) {
  Tensor tensor = dense(dtype, sizes, row_major(sizes.size()), data, 0);
  tensor.strides_ = strides;
  return tensor;
}

Tensor Tensor::unsized(DType dtype) {
  Tensor tensor = dense(dtype, {}, row_major(kMaxRank), nullptr, SIZE_MAX);
  tensor.unsized_ = true;
  return tensor;
}

Dims Tensor::dim_order() const {
  Dims order;
  for (int i = 0; i < rank(); ++i) order.push_back(dim_order_[i]);
  return order;
}

bool Tensor::is_dense_in(const Dims& dim_order) const {
  if (dim_order.size() != rank()) return false;
  if (numel_ == 0) return true;
  int64_t expected = 1;
  for (int i = rank() - 1; i >= 0; --i) {
    const int64_t axis = dim_order[i];
    if (sizes_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= sizes_[axis];
  }
  return true;
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (sizes_[axis] != 1 && strides_[axis] != expected) return numel_ == 0;
    expected *= sizes_[axis];
  }
  return true;
}

Status Tensor::resize(const Dims& sizes) {
  if (sizes == sizes_ && nbytes() <= capacity_) return {};
  RL_REQUIRE(!frozen_, InvalidArgument, "a result of sizes {} does not fit the tensor planned for it, {}", sizes,
             *this);
  RL_REQUIRE(unsized_ || sizes.size() == rank(), InvalidArgument,
             "a result of sizes {} does not have the rank of the tensor planned for it, {}", sizes, *this);
  RL_ASSIGN(const size_t bytes, checked_nbytes(dtype_, sizes));
  RL_REQUIRE(bytes <= capacity_, InvalidArgument, "{}{} has {} elements, but there is room for {}", dtype_, sizes,
             bytes / element_size(dtype_), capacity_ / element_size(dtype_));
  lay_out(sizes);
  return {};
}

Status Tensor::resize(DType dtype, const Dims& sizes) {
  if (unsized_) dtype_ = dtype;
  RL_REQUIRE(dtype == dtype_, InvalidArgument, "the result is {}, but the output is {}", dtype, dtype_);
  return resize(sizes);
}

void Tensor::lay_out(const Dims& sizes) {
  sizes_ = sizes;
  strides_ = sizes;
  numel_ = 1;
  int64_t stride = 1;
  for (int i = rank() - 1; i >= 0; --i) {
    const int axis = dim_order_[i];
    strides_[axis] = stride;
    stride *= std::max<int64_t>(sizes_[axis], 1);
    numel_ *= sizes_[axis];
  }
}

Result<int64_t> checked_numel(const Dims& sizes) {
  // An empty axis counts as 1 here, as it does in strides, so that those cannot overflow either.
  int64_t extent = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    RL_REQUIRE(size >= 0, InvalidArgument, "sizes cannot be negative, got {}", sizes);
    empty = empty || size == 0;
    RL_REQUIRE(!__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent) && extent <= kMaxNumel,
               InvalidArgument, "sizes {} are too large", sizes);
  }
  return empty ? 0 : extent;
}

Result<size_t> checked_nbytes(DType dtype, const Dims& sizes) {
  RL_ASSIGN(const int64_t numel, checked_numel(sizes));
  const uint64_t bytes = static_cast<uint64_t>(numel) * element_size(dtype);
  RL_REQUIRE(bytes <= kMaxBlockSize, OutOfMemory, "{}{} takes {} bytes, which is more than the address space", dtype,
             sizes, bytes);
  return static_cast<size_t>(bytes);
}

void copy_elements(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0) return;
  if (to.is_contiguous() ? from.is_contiguous() : to.strides() == from.strides() && to.is_dense_in(to.dim_order())) {
    std::memmove(to.data(), from.data(), to.nbytes());
    return;
  }
  switch (element_size(to.dtype())) {
    case 1:
      return copy_from_axis<1>(0, to, to.data(), from, from.data());
    case 2:
      return copy_from_axis<2>(0, to, to.data(), from, from.data());
    case 4:
      return copy_from_axis<4>(0, to, to.data(), from, from.data());
    case 8:
      return copy_from_axis<8>(0, to, to.data(), from, from.data());
    default:
      return copy_from_axis<16>(0, to, to.data(), from, from.data());
  }
}

}  // namespace rushlight
