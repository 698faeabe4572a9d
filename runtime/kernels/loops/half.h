#pragma once

#include <cstdint>
#include <cstring>

// The two 16-bit storage types. They widen to float silently and round to nearest, ties to even, on request.
// The conversions select instead of branching, so that loops over them vectorize.
namespace rushlight::kernels {

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

struct Float16 {
  static constexpr uint32_t kRebias = (127U - 15U) << 23;

  Float16() = default;
  explicit Float16(float value) {
    const auto word = bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    const uint32_t normal = (magnitude - kRebias + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    // Floats just above 0.5 are 2^-24 apart, as float16's denormals are, so the addition does the rounding.
    const uint32_t denormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - bit_cast<uint32_t>(0.5F);
    uint32_t rounded = magnitude < 0x38800000U ? denormal : normal;
    rounded = magnitude >= 0x47800000U ? 0x7c00U : rounded;
    rounded = magnitude > 0x7f800000U ? 0x7e00U : rounded;
    bits = static_cast<uint16_t>(rounded | (word >> 16 & 0x8000U));
  }

  operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 2 * kRebias : kRebias);
    const auto denormal = bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
    return bit_cast<float>((magnitude < 0x400U ? denormal : normal) | (bits & 0x8000U) << 16);
  }

  uint16_t bits;
};

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = bit_cast<uint32_t>(value);
    const uint32_t rounded = (word + 0x7fffU + (word >> 16 & 1U)) >> 16;
    bits = static_cast<uint16_t>((word & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
  }

  operator float() const { return bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

  uint16_t bits;
};

}  // namespace rushlight::kernels
