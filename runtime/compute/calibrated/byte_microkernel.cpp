#include "runtime/compute/calibrated/byte_microkernel.h"

#define HWY_TARGET_INCLUDE "runtime/compute/calibrated/byte_microkernel.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/calibrated/bytes.h"
#include "runtime/compute/gemm/tile.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

constexpr int kMostVectors = kRegisters / 8;

template <bool Dot, bool IsSigned = false>
struct Products {
  // Arm's instruction takes only signed bytes, so 128 is taken off each, and the sums start from what that loses.
  static constexpr bool kIsSigned = IsSigned;
  static constexpr int kRegistersSpared = Dot ? 2 : 3;

  HWY_INLINE static Ints operand(Ints x) { return IsSigned ? hn::Xor(x, sign_flips(true)) : x; }
  HWY_INLINE static Ints add(Ints sum, Ints x, Ints w) {
    if constexpr (!Dot) return add_small_products(sum, x, w);
    RL_DOT_PRODUCT("vpdpbusd", sum, x, w);
    return sum;
  }
};

template <class Products, bool IsDepthwise, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const ByteStrip& strip, const uint8_t* left, const int64_t* starts, const int8_t* right,
                              Prefetch& prefetch, Ints (&sums)[Rows][Vectors]) {
  const int64_t panel_bytes = strip.panel_bytes;
  const uint8_t* rows[Rows];
  RL_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = left + starts[r];
  const auto step = [&](int64_t offset) RL_SIMD {
    Ints weights[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = pinned(load_words(right + place_of(v, panel_bytes)));
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      const Ints shared = IsDepthwise ? hn::Zero(kIntTag) : Products::operand(splat_word(rows[r] + offset));
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Ints x = IsDepthwise ? Products::operand(load_words(rows[r] + offset + v * kByteLanes)) : shared;
        sums[r][v] = Products::add(sums[r][v], x, weights[v]);
      }
    }
  };
  // One loop over all runs: GCC shuffles the sums between registers at each level of a nest.
  int64_t offset = 0;
  int64_t line = 0;
  int64_t runs_left = strip.runs.count;
  const int8_t* const last = right + panel_bytes;
  for (int64_t end = 4 * strip.words; right != last; right += ByteLayer::kStepBytes) {
    // In the loop below, WebAssembly's compiler would move the products past the branch, and run out of registers.
    if constexpr (RL_WASM && !IsDepthwise) {
      for (; offset + 4 != end; offset += 4, right += ByteLayer::kStepBytes) step(offset);
    }
    step(offset);
    if constexpr (!IsDepthwise) {
      prefetch.advance();
      offset += 4;
      if (HWY_LIKELY(offset != end)) continue;
      offset -= 4 * strip.words;
    }
    offset += strip.runs.stride;
    if (--runs_left == 0) {
      offset = line += strip.lines.stride;
      runs_left = strip.runs.count;
    }
    end = offset + 4 * strip.words;
  }
  // GCC would otherwise carry a second copy of each sum through the loop, in the type that the next step wants.
  RL_UNROLL for (auto& row : sums) { RL_UNROLL for (Ints& sum : row) sum = pinned(sum); }
}

// All the strip's pixels, for one tile's width of its features.
template <class Products, bool IsDepthwise, int Vectors>
HWY_NOINLINE void multiply_columns(const ByteLayer& layer, const ByteStrip& strip, int64_t column) {
  constexpr int kRows = HWY_MIN((kUsableRegisters - Products::kRegistersSpared) / Vectors - 1, Vectors > 2 ? 6 : 8);
  const Range features{strip.features.begin + column,
                       HWY_MIN(strip.features.begin + column + Vectors * kLanes, strip.features.end)};
  const TileWriter<Vectors> writer(layer.requantization, features);
  HWY_ALIGN int32_t first_sums[Vectors * kLanes] = {};
  if constexpr (Products::kIsSigned) {
    for (int64_t i = 0; i < features.size(); ++i)
      first_sums[i] = static_cast<int32_t>(static_cast<uint32_t>(layer.weight_sums[features.begin + i]) * 128);
  }
  const uint8_t* left = strip.left + (IsDepthwise ? 4 * column : 0);
  const int64_t place = place_of(column / kLanes, strip.panel_bytes);
  const int64_t rows = strip.pixels.size();
  const int64_t bands = divide_up(rows, kRows);
  constexpr int64_t kPanels = divide_up(Vectors * kLanes, kPanel);
  Prefetch prefetch;
  if (strip.upcoming != nullptr) prefetch = {strip.upcoming + place, Prefetch::step_for(bands / kPanels)};

  const auto band = [&](auto height, int64_t row) RL_SIMD {
    Ints sums[height][Vectors];
    RL_UNROLL for (auto& sums_of_row : sums) {
      RL_UNROLL for (int v = 0; v < Vectors; ++v) sums_of_row[v] =
          Products::kIsSigned ? load_words(first_sums + v * kLanes) : hn::Zero(kIntTag);
    }
    multiply_tile<Products, IsDepthwise>(strip, left, strip.starts + row, strip.panels + place, prefetch, sums);
    writer.write(sums, strip.pixels.begin + row, HWY_MIN(rows, int64_t{height}));
    if (strip.upcoming != nullptr && prefetch.has_reached(strip.upcoming + place + kPanels * strip.panel_bytes))
      prefetch = {};
  };
  // Two heights cover most counts exactly. Otherwise the last band repeats some rows.
  int64_t row = 0;
  for (int64_t tall = rows - bands * (kRows - 1); tall > 0; --tall, row += kRows)
    band(std::integral_constant<int, kRows>(), row);
  for (; row < rows; row += kRows - 1)
    band(std::integral_constant<int, kRows - 1>(), HWY_MAX(HWY_MIN(row, rows - (kRows - 1)), 0));
}

template <class Products, bool IsDepthwise, int Vectors = kMostVectors>
void multiply_strip(const ByteLayer& layer, const ByteStrip& strip, int64_t column = 0) {
  for (; strip.features.size() - column > (Vectors - 1) * kLanes; column += Vectors * kLanes)
    multiply_columns<Products, IsDepthwise, Vectors>(layer, strip, column);
  if constexpr (Vectors > 1) multiply_strip<Products, IsDepthwise, Vectors - 1>(layer, strip, column);
}

template <class Products>
void multiply_with(const ByteLayer& layer, const ByteStrip& strip) {
  strip.words == 0 ? multiply_strip<Products, true>(layer, strip) : multiply_strip<Products, false>(layer, strip);
}

void run_microkernel(const ByteLayer& layer, const ByteStrip& strip) {
  if (!kMayHaveDot || !uses_dot_product()) return multiply_with<Products<false>>(layer, strip);
  if constexpr (RL_RELAXED_WASM) {
    if (dot_product_is_signed()) return multiply_with<Products<true, true>>(layer, strip);
  }
  multiply_with<Products<kMayHaveDot, RL_NEON64>>(layer, strip);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void run_microkernel(const ByteLayer& layer, const ByteStrip& strip) { RL_DISPATCH(run_microkernel)(layer, strip); }

}  // namespace rushlight::compute
#endif
