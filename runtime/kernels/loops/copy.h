#pragma once

#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/plane.h"

// The strided copy, which also broadcasts and casts.
namespace rushlight::kernels {

// A Scalar argument as a 0-d tensor: of int64, float64 or bool, unless a dtype is given.
class Number {
 public:
  explicit Number(const Value& value);
  Number(const Value& value, DType dtype);
  Number(const Number&) = delete;
  Number& operator=(const Number&) = delete;

  const Tensor& tensor() const { return tensor_; }

 private:
  alignas(Complex) std::byte bytes_[sizeof(Complex)];
  Tensor tensor_;
};

// `from` must broadcast to the sizes of `to`.
void copy(const Job& job, const Tensor& to, const Tensor& from);
// In logical order, from a tensor with any sizes and at least as many elements. Reading starts at position `first`,
// and wraps around.
void copy_flat(const Job& job, const Tensor& to, const Tensor& from, int64_t first = 0);
void fill(const Job& job, const Tensor& to, const Value& number);
void fill_zeros(const Job& job, const Tensor& to);

// The element that lies `offset` elements into a tensor of any dtype.
template <class T>
T element_at(const Tensor& x, int64_t offset) {
  T element{};
  std::byte* place = x.data() + offset * static_cast<int64_t>(element_size(x.dtype()));
  convert({&element, kDTypeOf<T>, 1, 1}, {place, x.dtype(), 1, 1}, {1, 1});
  return element;
}

// Gives `out` the sizes of `x`, whose dtype it must have, and copies the elements.
Status copy_out(const Job& job, Tensor& out, const Tensor& x);

// Fails if the number is too large for the dtype, where PyTorch refuses to fill a tensor with it.
Status check_fits(const Value& number, DType dtype);

}  // namespace rushlight::kernels
