#include "runtime/compute/quant/quantized_weights.h"

#include <cstring>
#include <iterator>

#include "runtime/compute/simd/target.h"

namespace rushlight::compute {
namespace {

template <class T>
T read(const std::byte* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <size_t Format>
float scale_at(const QuantizedWeights& weights, int64_t group, int64_t column) {
  constexpr WeightFormat kFormat = kWeightFormats[Format];
  const int64_t index = (kFormat.has_group_scales ? group : 0) * kPanel + column;
  if (kFormat.scale == DType::Float32) return read<float>(weights.scales, index);
  const uint32_t widened = uint32_t{read<uint16_t>(weights.scales, index)} << 16;
  return read<float>(reinterpret_cast<const std::byte*>(&widened), 0);
}

// Neighbouring columns of one panel. With a whole panel, the inner loop is one of vectors.
template <size_t Format, int Columns>
void dequantize(const QuantizedWeights weights, int64_t first, float* out, int64_t stride) {
  constexpr WeightFormat kFormat = kWeightFormats[Format];
  constexpr int kStepDepth = kFormat.per_word();
  for (int64_t group = 0; group < weights.groups(); ++group) {
    float scales[Columns];
    for (int column = 0; column < Columns; ++column) scales[column] = scale_at<Format>(weights, group, first + column);
    const int64_t end = std::min((group + 1) * weights.group, weights.depth);
    for (int64_t k = group * weights.group; k < end; k += kStepDepth) {
      uint32_t words[Columns];
      std::memcpy(words, weights.panels + k / kStepDepth * QuantizedWeights::kStepBytes + first * 4, sizeof(words));
#pragma GCC unroll 8
      for (int i = 0; i < kStepDepth; ++i) {
        if (k + i == end) break;
        float* row = out + (k + i) * stride;
        for (int column = 0; column < Columns; ++column) {
          row[column] = static_cast<float>(kFormat.decode(words[column], i)) * scales[column];
        }
      }
    }
  }
}

template <int Columns, size_t Format = 0>
auto dequantizer(const WeightFormat* format) {
  if constexpr (Format + 1 < std::size(kWeightFormats)) {
    if (format != &kWeightFormats[Format]) return dequantizer<Columns, Format + 1>(format);
  }
  return &dequantize<Format, Columns>;
}

}  // namespace

Accumulation QuantizedWeights::accumulation() const {
  // Weights of 4 bits are small enough for any relaxed dot product.
  if (RL_RELAXED_WASM && format->bits < 8) return Accumulation::Dot;
  if (uses_dot_product() && (is_bounded || !dot_product_saturates())) return Accumulation::Dot;
  return !RL_WASM && (is_bounded || format->bits < 8) ? Accumulation::Narrow : Accumulation::Wide;
}

bool QuantizedWeights::widens_rows() const {
  return RL_WASM && format->activation_bytes == 1 && accumulation() == Accumulation::Wide;
}

bool QuantizedWeights::are_made_signed() const {
  return RL_WASM && format->bits == 8 && accumulation() == Accumulation::Dot && dot_product_is_signed();
}

void dequantize_panel(const QuantizedWeights& weights, int64_t columns, float* out, int64_t stride) {
  if (columns == kPanel) return dequantizer<kPanel>(weights.format)(weights, 0, out, stride);
  for (int64_t column = 0; column < columns; ++column) {
    dequantizer<1>(weights.format)(weights, column, out + column, stride);
  }
}

void dequantize_column(const QuantizedWeights& weights, int64_t column, float* out) {
  const QuantizedWeights panel = weights.from_panel(column / kPanel);
  // A table is mostly far from the cache, and each word of a column is in a line of its own.
  for (int64_t step = 0; step < panel.steps(); ++step)
    __builtin_prefetch(panel.panels + step * QuantizedWeights::kStepBytes);
  dequantizer<1>(weights.format)(panel, column % kPanel, out, 1);
}

}  // namespace rushlight::compute
