#include "runtime/compute/gemm/microkernel.h"

#include <array>
#include <type_traits>
#include <utility>

#include "runtime/compute/gemm/shallow.h"
#define HWY_TARGET_INCLUDE "runtime/compute/gemm/microkernel.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/gemm/tile.h"
#include "runtime/compute/vecmath/widening.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// A tile's sums live in registers, with one row of the right side and one number of the left: 6 x 4 + 4 + 1 of 32
// registers, or 6 x 2 + 2 + 1 of 16. Narrower tiles are taller where there is room.
constexpr int kTileVectors = kRegisters / 8;
// With relaxed SIMD, V8 and Firefox just fit six rows, which are a twentieth quicker than five.
constexpr int kMostRows = kIsPortable ? 1 : RL_RELAXED_WASM ? 6 : HWY_MIN((kUsableRegisters - 4) / 2, 8);
constexpr int tile_rows(int64_t vectors) { return vectors == kTileVectors ? HWY_MIN(6, kMostRows) : kMostRows; }
// Streamed rows that just miss one band take tiles of two panels: during a second band, memory would be idle.
constexpr bool kHasWideTiles = kTileVectors * kLanes > 2 * kPanel;
constexpr int kTallVectors = kHasWideTiles ? 2 * kPanel / kLanes : kTileVectors;
// Whether such tiles make up whole strips, and not only a product's edge.
constexpr bool is_main_tile(int rows, int vectors) {
  return vectors >= kTileVectors || (vectors == kTallVectors && rows > tile_rows(kTileVectors));
}
// A single row needs a wider tile, with sums enough to hide the latency of adding to them.
constexpr int kRowVectors = kIsPortable ? kTileVectors : HWY_MIN(8, kStripPanels* kPanel / kLanes);

// With up to this many rows, a strip of 16-bit weights is through before `Lookahead` could fetch all of the next.
constexpr int64_t kStreamedRows = 18;
// Neither SSE nor WebAssembly has an instruction that widens float16.
constexpr bool kIsSse = (RL_X86 && HWY_TARGET > HWY_AVX2) || RL_WASM;
// Timed on a Zen 5. Up to this many bands, it is quicker for each to widen the weights than for the first to keep them.
constexpr int kMostWideningBands = kIsSse ? 1 : 4;

HWY_INLINE Vector load_weights(const float* from) { return load(from); }

HWY_INLINE Vector load_weights(const hwy::bfloat16_t* from) {
  return hn::PromoteTo(kFloatTag, hn::LoadU(hn::Rebind<hwy::bfloat16_t, Floats>(), from));
}

HWY_INLINE Vector load_weights(const hwy::float16_t* from) {
  const hn::Rebind<hwy::float16_t, Floats> tag;
  if constexpr (kIsPortable || RL_NEON32) return widened(hn::LoadU(tag, from));
  if constexpr (!kIsSse) return hn::PromoteTo(kFloatTag, hn::LoadU(tag, from));
  // SSE has no instruction for it. With each field moved to its place in a float, only the exponent's bias is wrong.
  const auto bits = hn::BitCast(kIntTag, load_weights(reinterpret_cast<const hwy::bfloat16_t*>(from)));
  const auto moved = hn::AndNot(hn::Set(kIntTag, 0x70000000), hn::ShiftRight<3>(bits));
  const Vector finite = hn::Mul(hn::BitCast(kFloatTag, moved), splat(0x1p112F));
  // Infinity and NaN are now numbers from 65536 up. Those alone overflow here, and so get all of the exponent's bits.
  return hn::Or(finite, hn::Mul(hn::Mul(finite, splat(0x1p112F)), splat(0x1p-112F)));
}

// Calls body(weights) with a pointer of their own type.
template <class Body>
HWY_INLINE void with_narrow_type(const Weights& weights, const Body& body) {
  if (weights.dtype() == DType::BFloat16) return body(reinterpret_cast<const hwy::bfloat16_t*>(weights.bytes()));
  body(reinterpret_cast<const hwy::float16_t*>(weights.bytes()));
}

// Where a column starts, in panels `stride` apart.
constexpr int64_t offset_of(int64_t column, int64_t stride) { return column / kPanel * stride + column % kPanel; }

// Takes sums through memory in WebAssembly, which parts a loop from the code around it. Where that code is short of
// registers, Firefox would keep a sum on its stack all through the loop, and take twice as long.
template <int Rows, int Vectors>
HWY_INLINE void reload(Vector (&sums)[Rows][Vectors]) {
  if constexpr (RL_WASM) {
    Vector kept[Rows][Vectors];
    RL_UNROLL for (int i = 0; i < Rows * Vectors; ++i) kept[i / Vectors][i % Vectors] = sums[i / Vectors][i % Vectors];
    keep_in_memory(kept);
    RL_UNROLL for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = kept[i / Vectors][i % Vectors];
  }
}

// Each vector of weights goes through prepare(weights, v) before it is used.
template <bool IsOnlyBand = false, int Rows, int Vectors, class T, class Prepare>
HWY_INLINE void add_products(Vector (&sums)[Rows][Vectors], const Strip& strip, const T* right, int64_t row,
                             int64_t column, Prefetch prefetch, const Prepare& prepare) {
  constexpr int64_t kRowBytes = kPanel * sizeof(T);
  const int64_t left_stride = strip.left_stride;
  const int64_t panel_stride = strip.right.stride;
  const float* left = strip.left + row * left_stride;
  right += offset_of(column, panel_stride);
  // Two rows of 16-bit weights share a cache line, and the one at this place in it prefetches. None is at 1.
  const uintptr_t prefetching_place = row == 0 && strip.rows <= kStreamedRows && !strip.is_cached ? 0 : 1;
  reload(sums);
  for (int64_t run = strip.runs; run > 0; --run, left += strip.run_stride - strip.depth) {
    for (const float* end = left + strip.depth; left != end; ++left, right += kPanel) {
      if constexpr (Rows > 1 && !IsOnlyBand) prefetch.advance();
      if (std::is_same_v<T, float> ? IsOnlyBand || (Rows == 1 && !strip.is_cached)
                                   : (reinterpret_cast<uintptr_t>(right) & kRowBytes) == prefetching_place) {
        const int64_t rows_left = (run - 1) * strip.depth + (end - left);
        prefetch_own_panels<Vectors>(right, panel_stride / kPanel * kRowBytes, rows_left * kRowBytes);
      }
      Vector weights[Vectors];
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = prepare(load_weights(right + offset_of(v * kLanes, panel_stride)), v);
        // A wide tile has no registers for all its weights at once.
        if constexpr (Rows == 1) sums[0][v] = hn::MulAdd(splat(*left), weights[v], sums[0][v]);
      }
      RL_UNROLL for (int r = 0; r < Rows && Rows > 1; ++r) {
        const Vector x = splat(left[r * left_stride]);
        RL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
      }
    }
  }
  reload(sums);
}

struct AsTheyAre {
  HWY_INLINE Vector operator()(Vector weights, int /*v*/) const { return weights; }
};

template <int Rows, int Vectors, class T>
HWY_INLINE void add_narrow_products(Vector (&sums)[Rows][Vectors], const Strip& strip, const T* right, int64_t row,
                                    int64_t column, Prefetch prefetch) {
  const float* scales = strip.right.data.scales();
  // The first of several bands is more than half as tall as a tile can be.
  const bool keeps = Rows > HWY_MIN(3, kMostRows / 2) && strip.widened != nullptr;
  // The tiles at a product's edge are not worth a loop for this case alone.
  if (is_main_tile(Rows, Vectors) && scales == nullptr && !keeps) {
    return add_products(sums, strip, right, row, column, prefetch, AsTheyAre());
  }
  HWY_ALIGN float factors[Vectors * kLanes];
  for_each_place<Vectors>(strip.right.columns - column, [&](int v, auto place) RL_SIMD {
    store(scales != nullptr ? place.read(scales + column) : splat(1), factors + v * kLanes);
  });
  const int64_t kept_stride = strip.runs * strip.depth * kPanel;
  float* kept = keeps ? strip.widened + offset_of(column, kept_stride) : nullptr;
  add_products(sums, strip, right, row, column, prefetch, [&](Vector weights, int v) RL_SIMD {
    weights = hn::Mul(weights, load(factors + v * kLanes));
    if (keeps) store(weights, kept + offset_of(v * kLanes, kept_stride));
    if (keeps && v + 1 == Vectors) kept += kPanel;
    return weights;
  });
}

template <int Rows, int Vectors>
void multiply_tile(const Strip& strip, int64_t row, int64_t column, Prefetch prefetch) {
  const int64_t columns = strip.right.columns - column;
  Vector sums[Rows][Vectors];
  const float* bias = strip.epilogue.bias;
  for_each_place<Vectors>(columns, [&](int v, auto place) RL_SIMD {
    const Vector start = bias != nullptr ? place.read(bias + column) : splat(0);
    RL_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = start;
  });
  if (strip.right.data.is_narrow()) {
    with_narrow_type(strip.right.data, [&](const auto* right)
                                           RL_SIMD { add_narrow_products(sums, strip, right, row, column, prefetch); });
  } else if (kHasWideTiles && is_main_tile(Rows, Vectors) && Rows > 1 && Rows == strip.rows && strip.is_streamed) {
    // `Lookahead` has a tile fetch one panel, which is too few where a tile takes several.
    add_products<true>(sums, strip, strip.right.data.floats(), row, column, prefetch, AsTheyAre());
  } else {
    add_products(sums, strip, strip.right.data.floats(), row, column, prefetch, AsTheyAre());
  }
  finish_tile(sums, strip.epilogue, columns, strip.out, row * strip.out_stride + column, strip.out_stride);
}

using TileFunction = void (*)(const Strip&, int64_t, int64_t, Prefetch);

// Entry (vectors - 1) * kMostRows + rows - 1 is the tile of that shape.
template <int... I>
constexpr std::array<TileFunction, sizeof...(I)> tile_table(std::integer_sequence<int, I...> /*entries*/) {
  return {multiply_tile<HWY_MIN(I % kMostRows + 1, tile_rows(I / kMostRows + 1)), I / kMostRows + 1>...};
}
constexpr auto kTiles = tile_table(std::make_integer_sequence<int, kTileVectors * kMostRows>());

// Deals the upcoming panels out to a strip's tiles, so that they arrive from memory at an even pace.
class Lookahead {
 public:
  Lookahead(const Strip& strip, int tiles)
      : strip_(strip),
        panels_((strip.upcoming.columns + kPanel - 1) / kPanel),
        row_bytes_(kPanel * strip.upcoming.data.weight_bytes()) {
    if (panels_ == 0) return;
    const int64_t calls = HWY_MAX(tiles / static_cast<int>(panels_), 1);
    step_ = Prefetch::step_for(strip.upcoming.data.is_narrow() ? 2 * calls : calls);
  }

  Prefetch next() {
    if (panels_ == 0 || fetched_ >= row_bytes_) return {};
    const Weights panel = strip_.upcoming.data + panel_ * strip_.upcoming.stride;
    const Prefetch prefetch(panel.bytes() + fetched_ * strip_.runs * strip_.depth, step_);
    if (++panel_ == panels_) {
      panel_ = 0;
      fetched_ += step_;
    }
    return prefetch;
  }

 private:
  const Strip& strip_;
  int64_t panels_;
  int64_t row_bytes_;
  int64_t panel_ = 0;
  int64_t step_ = 0;
  int64_t fetched_ = 0;  // Of each panel, in bytes for each of its rows.
};

// Processors foresee the rows of the left side only if they are longer than this.
constexpr int64_t kShortRow = 256;

HWY_INLINE void prefetch_left(const Strip& strip, int64_t row, int rows) {
  for (const int64_t end = row + rows; row < end; ++row) {
    for (int64_t i = 0; i < strip.depth; i += kPanel) __builtin_prefetch(strip.left + row * strip.left_stride + i);
  }
}

void multiply_strip(Strip strip) {
  const int64_t vectors = (strip.right.columns + kLanes - 1) / kLanes;
  const auto rows = static_cast<int>(strip.rows);
  if (rows == 0) return;
  const bool is_tall = strip.is_streamed && vectors == kTileVectors && tile_rows(vectors) < rows && rows <= kMostRows;
  const int64_t width = is_tall ? kTallVectors : kTileVectors;
  const int most = tile_rows(HWY_MIN(vectors, width));
  const int bands = (rows + most - 1) / most;
  const Weights& weights = strip.right.data;
  if (bands <= (weights.scales() == nullptr ? kMostWideningBands : 1)) strip.widened = nullptr;
  Lookahead lookahead(strip, bands * static_cast<int>(divide_up(vectors, width)));
  for_each_band(strip, strip.right.columns, bands, [&](int64_t row, int count) RL_SIMD {
    if (row > 0 && weights.is_narrow() && strip.widened != nullptr) {
      strip.right = {strip.widened, strip.runs * strip.depth * kPanel, strip.right.columns};
    }
    if (strip.is_far && strip.depth <= kShortRow && row + 2 * count <= rows) prefetch_left(strip, row + count, count);
    int64_t v = 0;
    for (; count == 1 && v + kRowVectors <= vectors; v += kRowVectors) {
      multiply_tile<1, kRowVectors>(strip, row, v * kLanes, {});
    }
    for (; v < vectors; v += width) {
      kTiles[(HWY_MIN(vectors - v, width) - 1) * kMostRows + count - 1](strip, row, v * kLanes, lookahead.next());
    }
  });
}

bool widens_float16_quickly() { return !kIsSse; }

void widen_panels(const Panels& panels, int64_t depth, float* to, int64_t stride) {
  constexpr int kVectors = kPanel / kLanes;
  const float* all_scales = panels.data.scales();
  with_narrow_type(panels.data, [=](const auto* weights) RL_SIMD {
    for (int64_t column = 0; column < panels.columns; column += kPanel) {
      HWY_ALIGN float scales[kPanel];
      for (int64_t i = 0; i < kPanel; ++i) {
        scales[i] = all_scales != nullptr && column + i < panels.columns ? all_scales[column + i] : 1;
      }
      const auto* from = weights + offset_of(column, panels.stride);
      float* out = to + offset_of(column, stride);
      for (int64_t row = 0; row < depth; ++row, from += kPanel, out += kPanel) {
        RL_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vector wide = load_weights(from + v * kLanes);
          // 32-bit NEON's product would make zero of a denormal.
          store(RL_NEON32 && all_scales == nullptr ? wide : hn::Mul(wide, load(scales + v * kLanes)), out + v * kLanes);
        }
      }
    }
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void run_microkernel(const Strip& strip) {
  const int64_t taken = multiply_if_shallow(strip);
  if (taken == 0) return RL_DISPATCH(multiply_strip)(strip);
  Strip rest = strip;
  rest.rows -= taken;
  rest.left += taken * strip.left_stride;
  rest.out += taken * strip.out_stride;
  rest.epilogue = strip.epilogue.at(0, taken * strip.out_stride);
  RL_DISPATCH(multiply_strip)(rest);
}

bool widens_float16_quickly() { return RL_DISPATCH(widens_float16_quickly)(); }

void widen_panels(const Panels& panels, int64_t depth, float* to, int64_t stride) {
  RL_DISPATCH(widen_panels)(panels, depth, to, stride);
}

}  // namespace rushlight::compute
#endif
