#include "runtime/compute/quant/speed.h"

#include "runtime/compute/conv/winograd.h"
#include "runtime/compute/conv/winograd_transforms.h"
#include "runtime/compute/simd/target.h"
#include "runtime/platform/multipliers.h"

// Times are in float32 multiply-adds. Those for x86 were measured on a Zen 5, with and without AVX-512 and VNNI, and
// those for processors with fewer multipliers, and for NEON, are counts of instructions.
namespace rushlight::compute {
namespace {

constexpr double kFewestMultiplyAdds = 1 << 20;
constexpr int64_t kFewestWeights = 1 << 15;
constexpr double kRoundingATerm = 18;
constexpr double kGatheringATerm = 6;
constexpr double kReadingAByte = 2;
// Of the transforms of Winograd's convolution: the weights' counts as that many tiles, and the images' as a factor.
constexpr double kWeightTiles = 10;
constexpr double kImageTransforms = 1.2;

double integer_multiply_add(const QuantizedWeights& weights) {
  const Accumulation how = weights.accumulation();
  const bool is_wide = weights.format->bits > 8;
#if RL_X86
  if (how == Accumulation::Dot) return is_wide ? 0.55 : 0.3;
  if (has_few_integer_multipliers()) return how == Accumulation::Narrow ? 0.6 : 1;
  if (how == Accumulation::Narrow) return 0.37;
  return is_wide ? 0.58 : 0.7;
#elif RL_WASM
  // Those for 8 bits were measured under V8.
  if (is_wide) return 0.6;
  return how != Accumulation::Dot ? 1 : dot_product_saturates() ? 0.7 : 0.45;
#else
  if (is_wide) return 2;
  return how == Accumulation::Dot ? 0.35 : 2;
#endif
}

double float_multiply_add(const Geometry& geometry) {
  if (!suits_winograd(geometry)) return 1;
  const auto tiles = static_cast<double>(count_tiles(geometry));
  const double direct = static_cast<double>(geometry.out_pixels()) * static_cast<double>(geometry.taps());
  return std::min(kImageTransforms * (tiles + kWeightTiles) * kPoints / direct, 1.0);
}

}  // namespace

bool are_floats_quicker(const Geometry& geometry, const QuantizedWeights& weights) {
  const auto rows = static_cast<double>(geometry.out_pixels());
  const auto columns = static_cast<double>(round_up(geometry.out_channels, kPanel));
  if (rows * columns * static_cast<double>(weights.depth) < kFewestMultiplyAdds) return false;
  const double rounding = kRoundingATerm + (geometry.taps() > 1 ? kGatheringATerm : 0);
  const double saved_bytes = 4 - weights.format->bits / 8.0;
  return float_multiply_add(geometry) + saved_bytes * kReadingAByte / rows <
         integer_multiply_add(weights) + rounding / columns;
}

bool needs_bounds(const QuantizedWeights& weights, int64_t columns) {
  const bool adds_in_16_bits = uses_dot_product() ? dot_product_saturates() : !RL_WASM;
  return weights.format->bits == 8 && (adds_in_16_bits || weights.depth * columns < kFewestWeights);
}

}  // namespace rushlight::compute
