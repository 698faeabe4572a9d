#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/dims.h"
#include "runtime/core/dtype.h"
#include "runtime/core/result.h"

namespace rushlight {

// A dtype, sizes and strides over memory that someone else owns. Copying a Tensor copies no elements.
//
// A tensor is either dense, in its dim order, with room for `capacity` bytes, or a view into another
// tensor, with any strides that are not negative.
class Tensor {
 public:
  Tensor() = default;
  // `dim_order` names the axes from outermost to innermost. The caller vouches for the arguments.
  static Tensor dense(DType dtype, const Dims& sizes, const Dims& dim_order, void* data, size_t capacity);
  static Tensor contiguous(DType dtype, const Dims& sizes, void* data);
  static Tensor strided(DType dtype, const Dims& sizes, const Dims& strides, void* data);
  // An output with no memory yet, which takes any rank, sizes and dtype from resize() until set_data() gives it some.
  static Tensor unsized(DType dtype);

  DType dtype() const { return dtype_; }
  int rank() const { return sizes_.size(); }
  const Dims& sizes() const { return sizes_; }
  const Dims& strides() const { return strides_; }  // In elements.
  int64_t size(int axis) const { return sizes_[axis]; }
  int64_t stride(int axis) const { return strides_[axis]; }
  int64_t numel() const { return numel_; }
  size_t nbytes() const { return static_cast<size_t>(numel_) * element_size(dtype_); }
  size_t capacity() const { return capacity_; }
  // The order that resize() lays the axes out in.
  Dims dim_order() const;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

  // Whether the elements lie without gaps in this order. Axes of size 1 may have any stride.
  bool is_dense_in(const Dims& dim_order) const;
  bool is_contiguous() const;

  // Gives a dense tensor new sizes. Fails on another rank, a negative size, more bytes than its capacity, or other
  // sizes than it was frozen with.
  Status resize(const Dims& sizes);
  // The same for a result of this dtype. Fails if the tensor has another, unless it is unsized.
  Status resize(DType dtype, const Dims& sizes);
  bool is_unsized() const { return unsized_; }
  void set_data(void* data, size_t capacity) {
    data_ = data;
    capacity_ = capacity;
    unsized_ = false;
  }

  // The executor's marks. It checks calls once against frozen tensors, and lets no call write to a read-only one.
  void freeze() { frozen_ = true; }
  void set_read_only(bool read_only) { read_only_ = read_only; }
  bool is_read_only() const { return read_only_; }

 private:
  void lay_out(const Dims& sizes);

  void* data_ = nullptr;
  size_t capacity_ = 0;
  int64_t numel_ = 1;
  DType dtype_ = DType::Float32;
  bool unsized_ = false;
  bool frozen_ = false;
  bool read_only_ = false;
  uint8_t dim_order_[kMaxRank] = {};
  Dims sizes_;
  Dims strides_;
};

// The product of `sizes`. Fails if one is negative, or if the bytes of that many elements could overflow 64 bits.
Result<int64_t> checked_numel(const Dims& sizes);
// Those bytes. Also fails if they are more than the address space, so every tensor's sizes must have passed this.
Result<size_t> checked_nbytes(DType dtype, const Dims& sizes);

// Copies between tensors of one dtype and the same sizes, on this thread. Strides may be negative here, and
// addresses unaligned, so either tensor can describe a caller's array.
void copy_elements(const Tensor& to, const Tensor& from);

}  // namespace rushlight
