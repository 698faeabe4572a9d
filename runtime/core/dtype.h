#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace rushlight {

// The codes are PyTorch's, and the file's.
enum class DType : int8_t {
  UInt8 = 0,
  Int8 = 1,
  Int16 = 2,
  Int32 = 3,
  Int64 = 4,
  Float16 = 5,
  Float32 = 6,
  Float64 = 7,
  Complex64 = 9,
  Complex128 = 10,
  Bool = 11,
  BFloat16 = 15,
  UInt16 = 27,
  UInt32 = 28,
  UInt64 = 29,
};

class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (DType dtype : dtypes) bits_ |= 1U << static_cast<int>(dtype);
  }
  // Also says whether a code from a file is one of these.
  constexpr bool has_code(int64_t code) const { return 0 <= code && code < 32 && (bits_ >> code & 1U) != 0; }
  constexpr bool has(DType dtype) const { return has_code(static_cast<int64_t>(dtype)); }
  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  uint32_t bits_ = 0;
};

// Those that int64 holds. Only kernels that neither order nor divide their elements take uint64 too.
inline constexpr DTypeSet kIntegers = {DType::UInt8, DType::UInt16, DType::UInt32, DType::Int8,
                                       DType::Int16, DType::Int32,  DType::Int64};
inline constexpr DTypeSet kFloats = {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64};
inline constexpr DTypeSet kComplex = {DType::Complex64, DType::Complex128};
inline constexpr DTypeSet kReals = kIntegers | kFloats | DTypeSet{DType::Bool};
inline constexpr DTypeSet kAllDTypes = kReals | kComplex | DTypeSet{DType::UInt64};

size_t element_size(DType dtype);
// As NumPy and PyTorch spell it: "float32".
const char* dtype_name(DType dtype);

}  // namespace rushlight
