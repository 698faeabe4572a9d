#include "runtime/training/finite.h"

#include <cstring>

namespace rushlight {
namespace {

// A number is not finite if all the bits of its exponent are set.
template <class Bits>
bool none_has(const Tensor& tensor, Bits exponent) {
  int found = 0;
  const size_t count = tensor.nbytes() / sizeof(Bits);
#pragma omp simd reduction(| : found)
  for (size_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, tensor.data() + i * sizeof bits, sizeof bits);
    found |= static_cast<int>((bits & exponent) == exponent);
  }
  return found == 0;
}

}  // namespace

bool is_finite(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::Float16:
      return none_has<uint16_t>(tensor, 0x7C00);
    case DType::BFloat16:
      return none_has<uint16_t>(tensor, 0x7F80);
    case DType::Float32:
    case DType::Complex64:
      return none_has<uint32_t>(tensor, 0x7F800000);
    case DType::Float64:
    case DType::Complex128:
      return none_has<uint64_t>(tensor, 0x7FF0000000000000);
    default:
      return true;
  }
}

}  // namespace rushlight
