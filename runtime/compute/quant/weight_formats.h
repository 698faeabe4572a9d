#pragma once

#include <cstdint>

#include "runtime/core/dtype.h"

// The formats of integer weights. exir/quantize/formats.py has the exporter's table of them.
namespace rushlight::compute {

// A column of a panel keeps its weights in words of four bytes.
struct WeightFormat {
  int bits;  // Of a weight. Files name the format by this.
  // What is added to each weight. Narrow ones are unsigned because x86 multiplies unsigned bytes by signed ones, and
  // activations have signs.
  int zero;
  DType stored;
  DType scale;
  bool has_group_scales;  // Otherwise a column's groups share one.
  int activation_bytes;
  int64_t longest_group;  // Whose sum cannot leave int32. quantize_rows.h says why that holds for 16 bits.

  constexpr int per_word() const { return 32 / bits; }
  constexpr int scale_bytes() const { return scale == DType::BFloat16 ? 2 : 4; }
  // Where weight `i` of a word starts. Those that share a byte are four apart, so that one mask gives four in a row.
  constexpr int shift(int i) const { return bits < 8 ? i % 4 * 8 + i / 4 * bits : i * bits; }

  constexpr uint32_t encode(int weight, int i) const {
    return (static_cast<uint32_t>(weight + zero) & ((1U << bits) - 1)) << shift(i);
  }
  constexpr int decode(uint32_t word, int i) const {
    if (zero == 0) return static_cast<int32_t>(word << (32 - bits - shift(i))) >> (32 - bits);
    return static_cast<int>(word >> shift(i) & ((1U << bits) - 1)) - zero;
  }
};

// How products are added up.
enum class Accumulation : uint8_t {
  Dot,     // In 32 bits, by the processor's dot product instruction.
  Wide,    // In 32 bits, without one.
  Narrow,  // In 16 bits, which is nearly as quick as Dot. Of 32 terms, every other pair goes to one sum.
};

// Each has a `Step` in dot_products.h, which is the heart of its microkernel. No weight of 8 bits is -128.
inline constexpr WeightFormat kWeightFormats[] = {
    {4, 8, DType::UInt8, DType::BFloat16, true, 1, 16384},
    {8, 128, DType::UInt8, DType::Float32, false, 1, 16384},
    {16, 0, DType::Int16, DType::Float32, true, 2, 128},
};

// Null if there is none.
constexpr const WeightFormat* weight_format(int64_t bits) {
  for (const WeightFormat& format : kWeightFormats) {
    if (format.bits == bits) return &format;
  }
  return nullptr;
}

}  // namespace rushlight::compute
