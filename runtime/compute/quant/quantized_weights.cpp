#include "runtime/compute/quant/quantized_weights.h"

#include <cstring>

namespace rushlight::compute {
namespace {

template <class T>
T read(const std::byte* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <int Bits>
float scale_at(const QuantizedWeights& weights, int64_t group, int64_t column) {
  if (Bits != 4) return read<float>(weights.scales, (Bits == 8 ? 0 : group) * kPanel + column);
  const uint32_t widened = uint32_t{read<uint16_t>(weights.scales, group * kPanel + column)} << 16;
  return read<float>(reinterpret_cast<const std::byte*>(&widened), 0);
}

// Weight `i` of a column's four bytes.
template <int Bits>
int weight_in(uint32_t word, int i) {
  if (Bits == 16) return static_cast<int16_t>(word >> (16 * i));
  if (Bits == 8) return static_cast<int>(word >> (8 * i) & 255) - 128;
  return static_cast<int>(word >> (i % 4 * 8 + i / 4 * 4) & 15) - 8;
}

// Neighbouring columns of one panel. With a whole panel, the inner loop is one of vectors.
template <int Bits, int Columns>
void dequantize(const QuantizedWeights weights, int64_t first, float* out, int64_t stride) {
  constexpr int kStepDepth = 32 / Bits;
  for (int64_t group = 0; group < weights.groups(); ++group) {
    float scales[Columns];
    for (int column = 0; column < Columns; ++column) scales[column] = scale_at<Bits>(weights, group, first + column);
    const int64_t end = std::min((group + 1) * weights.group, weights.depth);
    for (int64_t k = group * weights.group; k < end; k += kStepDepth) {
      uint32_t words[Columns];
      std::memcpy(words, weights.panels + k / kStepDepth * QuantizedWeights::kStepBytes + first * 4, sizeof(words));
#pragma GCC unroll 8
      for (int i = 0; i < kStepDepth; ++i) {
        if (k + i == end) break;
        float* row = out + (k + i) * stride;
        for (int column = 0; column < Columns; ++column) {
          row[column] = static_cast<float>(weight_in<Bits>(words[column], i)) * scales[column];
        }
      }
    }
  }
}

template <int Columns>
auto dequantizer(int bits) {
  return bits == 16 ? dequantize<16, Columns> : bits == 8 ? dequantize<8, Columns> : dequantize<4, Columns>;
}

}  // namespace

void dequantize_panel(const QuantizedWeights& weights, int64_t columns, float* out, int64_t stride) {
  if (columns == kPanel) return dequantizer<kPanel>(weights.bits)(weights, 0, out, stride);
  for (int64_t column = 0; column < columns; ++column) {
    dequantizer<1>(weights.bits)(weights, column, out + column, stride);
  }
}

void dequantize_column(const QuantizedWeights& weights, int64_t column, float* out) {
  dequantizer<1>(weights.bits)(weights.from_panel(column / kPanel), column % kPanel, out, 1);
}

}  // namespace rushlight::compute
