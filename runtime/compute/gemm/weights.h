#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/dtype.h"

namespace rushlight::compute {

// Points into panels of float32, bfloat16 or float16. Kernels widen the last two, and compute in float32.
class Weights {
 public:
  Weights(const float* floats = nullptr) : Weights(floats, DType::Float32) {}
  // Only 16-bit panels have `scales`. There is one for each column, and a weight is its product with that, in float32.
  Weights(const void* data, DType dtype, const float* scales = nullptr)
      : bytes_(static_cast<const std::byte*>(data)), scales_(scales), dtype_(dtype) {}

  DType dtype() const { return dtype_; }
  bool is_narrow() const { return dtype_ != DType::Float32; }
  int64_t weight_bytes() const { return is_narrow() ? 2 : 4; }
  const std::byte* bytes() const { return bytes_; }
  const float* floats() const { return reinterpret_cast<const float*>(bytes_); }
  const float* scales() const { return scales_; }

  // That many weights on, which is that many columns on. Columns are counted through all matrices, without padding.
  Weights at(int64_t offset, int64_t column) const {
    return {bytes_ + offset * weight_bytes(), dtype_, scales_ != nullptr ? scales_ + column : nullptr};
  }
  Weights operator+(int64_t offset) const { return at(offset, 0); }
  bool operator==(std::nullptr_t) const { return bytes_ == nullptr; }
  bool operator!=(std::nullptr_t) const { return bytes_ != nullptr; }

 private:
  const std::byte* bytes_;
  const float* scales_;
  DType dtype_;
};

}  // namespace rushlight::compute
