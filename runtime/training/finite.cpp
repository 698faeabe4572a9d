#include "runtime/training/finite.h"

#include <cstring>

namespace rushlight {
namespace {

// A number is not finite if all the bits of its exponent are set.
template <class Bits>
uint8_t kinds_in(const Tensor& tensor, Bits exponent) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  int found = 0;
  const size_t count = tensor.nbytes() / sizeof(Bits);
#pragma omp simd reduction(| : found)
  for (size_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, tensor.data() + i * sizeof bits, sizeof bits);
    found |= (static_cast<Bits>(bits & ~kSign) > exponent ? 1 : 0) | (bits == exponent ? 2 : 0) |
             (bits == (exponent | kSign) ? 4 : 0);
  }
  return found;
}

}  // namespace

uint8_t non_finite_kinds(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::Float16:
      return kinds_in<uint16_t>(tensor, 0x7C00);
    case DType::BFloat16:
      return kinds_in<uint16_t>(tensor, 0x7F80);
    case DType::Float32:
    case DType::Complex64:
      return kinds_in<uint32_t>(tensor, 0x7F800000);
    case DType::Float64:
    case DType::Complex128:
      return kinds_in<uint64_t>(tensor, 0x7FF0000000000000);
    default:
      return 0;
  }
}

}  // namespace rushlight
