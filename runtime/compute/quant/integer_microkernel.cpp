#include "runtime/compute/quant/integer_microkernel.h"

#include <array>
#include <cstring>
#include <utility>

#define HWY_TARGET_INCLUDE "runtime/compute/quant/integer_microkernel.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/gemm/tile.h"
#include "runtime/compute/quant/dot_products.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

constexpr int64_t kStepBytes = QuantizedWeights::kStepBytes;

// What the tiles of a strip share, worked out once.
struct Pass {
  const IntegerStrip& strip;
  int64_t group_bytes;  // In a panel.
  int64_t panel_bytes;
  int64_t panel_scale_bytes;
  int64_t to_upcoming_scales;
  const float* bias;  // Whole vectors of it.
  // The part of the upcoming weights that is still to be fetched, which the tiles take at an even pace.
  Prefetch prefetch;
};

// How many lines a tile fetches in each step. A short one must keep up with what it uses.
constexpr int fetches(int rows, int vectors) { return HWY_MAX(vectors * kLanes / kPanel / (rows <= 3 ? 1 : 2), 1); }

HWY_INLINE Ints load_ints(const std::byte* from) { return hn::LoadU(kIntTag, reinterpret_cast<const int32_t*>(from)); }

HWY_INLINE Ints splat_word(const std::byte* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kIntTag, word);
}

template <DType Scale>
HWY_INLINE Vector load_scales(const std::byte* from) {
  if constexpr (Scale == DType::Float32) return load(reinterpret_cast<const float*>(from));
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(kFloatTag, hn::ShiftLeft<16>(hn::PromoteTo(kIntTag, halves)));
}

// Vector v of a tile lies that many bytes into a row of panels, whose columns have `size` bytes each.
constexpr int64_t place_of(int64_t v, int64_t panel_stride, int64_t size) {
  return v * kLanes / kPanel * panel_stride + v * kLanes % kPanel * size;
}

template <size_t Format, class Step, int Rows, int Vectors>
void multiply_tile(Pass& pass, int64_t row, int64_t vector) {
  HWY_ASSUME(0 <= vector && vector < kStripPanels * kPanel);
  constexpr WeightFormat kFormat = kWeightFormats[Format];
  constexpr int64_t kScaleSize = kFormat.scale_bytes();
  const IntegerStrip& strip = pass.strip;
  const int64_t column = vector * kLanes;
  const int64_t left_stride = strip.left.stride;
  const int64_t panel_bytes = pass.panel_bytes;
  Prefetch prefetch = pass.prefetch;
  const std::byte* left = strip.left.data + row * left_stride;
  const GroupScale* left_scales = strip.left.scales + row;
  const std::byte* right = strip.right.panels + place_of(vector, panel_bytes, 4);
  const std::byte* right_scales = strip.right.scales + place_of(vector, pass.panel_scale_bytes, kScaleSize);
  const std::byte* const last = right + panel_bytes;

  // The integer sums take all the registers, so the floats wait in memory.
  HWY_ALIGN float waiting[Rows][Vectors][kLanes];
  RL_UNROLL for (int v = 0; v < Vectors; ++v) {
    const Vector bias = load(pass.bias + column + v * kLanes);
    RL_UNROLL for (int r = 0; r < Rows; ++r) store(bias, waiting[r][v]);
  }
  for (;;) {
    if constexpr (Rows * Vectors > kRegisters / 4) asm("" : "+m"(waiting));
    Ints sums[Rows][Vectors];
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      RL_UNROLL for (Ints& sum : sums[r]) sum = hn::Set(kIntTag, Step::kNeedsOffset ? left_scales[r].offset : 0);
    }
    const std::byte* end = right + HWY_MIN(pass.group_bytes, last - right);
    do {
      if constexpr (Rows == 1) {
        prefetch_own_panels<Vectors>(right, panel_bytes, last - right);
      } else {
        constexpr int kFetches = fetches(Rows, Vectors);
        RL_UNROLL for (int i = 0; i < kFetches; ++i) prefetch.advance();
      }
      RL_UNROLL for (int part = 0; part < Step::kParts; ++part, left += 4) {
        Ints weights[Vectors];
        RL_UNROLL for (int v = 0; v < Vectors; ++v) {
          weights[v] = pinned(Step::weights(load_ints(right + place_of(v, panel_bytes, 4)), part));
        }
        RL_UNROLL for (int r = 0; r < Rows; ++r) {
          const Ints x = splat_word(left + r * left_stride);
          RL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = Step::add_products(sums[r][v], weights[v], x);
        }
      }
      right += kStepBytes;
    } while (right != end);

    Vector totals[Rows][Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      const std::byte* scales = right_scales + place_of(v, pass.panel_scale_bytes, kScaleSize);
      if constexpr (Rows <= 3) __builtin_prefetch(scales + pass.to_upcoming_scales, 0, 2);
      const Vector scale = load_scales<kFormat.scale>(scales);
      RL_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vector product = hn::Mul(hn::ConvertTo(kFloatTag, sums[r][v]), scale);
        totals[r][v] = hn::MulAdd(product, splat(left_scales[r].scale), load(waiting[r][v]));
      }
    }
    if (right == last) {
      pass.prefetch = prefetch;
      return finish_tile(totals, strip.epilogue, strip.columns - column, strip.out, row * strip.out_stride + column,
                         strip.out_stride);
    }
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      RL_UNROLL for (int v = 0; v < Vectors; ++v) store(totals[r][v], waiting[r][v]);
    }
    left_scales += strip.left.scale_stride;
    if constexpr (kFormat.has_group_scales) right_scales += kPanel * kScaleSize;
  }
}

// The tiles for one kind of step. Entry (vectors - 1) * most_rows + rows - 1 has that shape.
struct Tiles {
  using Function = void (*)(Pass&, int64_t, int64_t);
  static constexpr int kMostRows = 6;
  static constexpr int kMostVectors = kRegisters / 8;

  int most_rows;
  int most_vectors;
  std::array<Function, size_t{kMostRows} * kMostVectors> functions;
};

template <size_t Format, class Step, int Rows, int Vectors, int... I>
constexpr Tiles list_tiles(std::integer_sequence<int, I...> /*entries*/) {
  return {Rows, Vectors, {multiply_tile<Format, Step, I % Rows + 1, I / Rows + 1>...}};
}

template <size_t Format, bool Dot>
constexpr Tiles tiles_for() {
  using Kind = Step<kWeightFormats[Format].bits, Dot && kMayHaveDot>;
  // Without a dot product there is arithmetic enough to hide the loads of a narrow tile.
  constexpr int kVectors = Dot && kMayHaveDot ? Tiles::kMostVectors : 2;
  constexpr int kRows = HWY_MIN((kRegisters - Kind::kRegistersSpared) / kVectors - 1, Tiles::kMostRows);
  return list_tiles<Format, Kind, kRows, kVectors>(std::make_integer_sequence<int, kRows * kVectors>());
}

template <size_t... Format>
constexpr auto tiles_of_each(std::index_sequence<Format...> /*formats*/) {
  return std::array<std::array<Tiles, 2>, sizeof...(Format)>{
      {{tiles_for<Format, false>(), tiles_for<Format, true>()}...}};
}

constexpr auto kTiles = tiles_of_each(std::make_index_sequence<std::size(kWeightFormats)>());

void run_microkernel(const IntegerStrip& strip) {
  const QuantizedWeights& right = strip.right;
  const Tiles& tiles = kTiles[right.format - kWeightFormats][uses_dot_product() ? 1 : 0];
  HWY_ALIGN float bias[kStripPanels * kPanel] = {};
  if (strip.epilogue.bias != nullptr) std::copy_n(strip.epilogue.bias, strip.columns, bias);
  Pass pass{strip,
            right.group / right.step_depth() * kStepBytes,
            right.panel_bytes(),
            right.panel_scale_bytes(),
            strip.upcoming.scales - right.scales,
            bias,
            {}};

  const auto vectors = static_cast<int>(divide_up(strip.columns, kLanes));
  const int64_t bands = divide_up(strip.rows, tiles.most_rows);
  const auto height = static_cast<int>(strip.rows / bands);
  const int64_t fetches_in_step =
      bands * divide_up(vectors, tiles.most_vectors) * fetches(height, HWY_MIN(vectors, tiles.most_vectors));
  const int64_t panels = divide_up(strip.columns, kPanel);
  pass.prefetch = {strip.upcoming.panels, Prefetch::step_for(fetches_in_step / panels)};
  for_each_band(strip, strip.columns, static_cast<int>(bands), [&](int64_t row, int count) RL_SIMD {
    for (int v = 0; v < vectors; v += tiles.most_vectors) {
      tiles.functions[(HWY_MIN(vectors - v, tiles.most_vectors) - 1) * tiles.most_rows + count - 1](pass, row, v);
      if (pass.prefetch.has_reached(strip.upcoming.panels + panels * pass.panel_bytes)) pass.prefetch = {};
    }
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void run_microkernel(const IntegerStrip& strip) { RL_DISPATCH(run_microkernel)(strip); }

}  // namespace rushlight::compute
#endif
