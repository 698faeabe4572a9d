#include "runtime/compute/quant/integer_microkernel.h"

#include <array>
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

// A tile takes this many steps between two looks at its counters, if it is of full width.
constexpr int kUnrolledSteps = 4;
// How far ahead a streamed strip fetches scales, in bytes.
constexpr int64_t kScalesAhead = 1024;
constexpr int kMostRows = kIsPortable ? 1 : 6;
// A streamed strip's tiles are one panel wide. Where that is a single vector, there are registers for more rows.
constexpr int kPanelVectors = kPanel / kLanes;
constexpr int kMostPanelRows = kPanelVectors == 1 ? 12 : kMostRows;
// How far ahead of its tiles a streamed strip fetches weights, in bytes.
constexpr int64_t kWeightsAhead = int64_t{6} * 1024;
// AVX-512 has registers for twice as many, but rescaling a group then goes through memory, which takes a tenth longer.
constexpr int kMostVectors = RL_X86 || RL_WASM ? 2 : 4;

// Without a dot product there is arithmetic enough to hide the loads of a narrow tile.
constexpr int most_vectors(Accumulation how) { return how == Accumulation::Dot ? kMostVectors : 2; }

// What the tiles of a strip share, worked out once.
struct Pass {
  const IntegerStrip& strip;
  int64_t span_bytes;  // In a panel.
  int64_t spans_in_group;
  int64_t panel_bytes;
  int64_t panel_scale_bytes;
  bool flips_signs;
  int64_t to_upcoming_scales = 0;
  // The next line of the upcoming weights to fetch, and how many are due with each kUnrolledSteps.
  uintptr_t upcoming = 0;
  int64_t fetches = 0;
};

// NOLINTNEXTLINE(performance-no-int-to-ptr): the address may pass the end of the weights.
HWY_INLINE void prefetch_line(uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2); }

template <DType Scale>
HWY_INLINE Vector load_scales(const std::byte* from) {
  if constexpr (Scale == DType::Float32) return load(reinterpret_cast<const float*>(from));
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(from));
  return hn::BitCast(kFloatTag, hn::ShiftLeft<16>(hn::PromoteTo(kIntTag, halves)));
}

// For a body so long that GCC would not unroll a loop around it.
template <class Body, size_t... I>
HWY_INLINE void repeat(const Body& body, std::index_sequence<I...> /*times*/) {
  (body(I, true), ...);
}

template <size_t Format, Accumulation How, int Rows, int Vectors>
void multiply_tile(Pass& pass, int64_t row, int64_t vector) {
  HWY_ASSUME(0 <= vector && vector < INT32_MAX);
  constexpr WeightFormat kFormat = kWeightFormats[Format];
  constexpr int64_t kScaleSize = kFormat.scale_bytes();
  using Kind = StepFor<kFormat.bits, How>;
  const IntegerStrip& strip = pass.strip;
  const int64_t column = vector * kLanes;
  const int64_t left_stride = strip.left.stride;
  const int64_t panel_bytes = pass.panel_bytes;
  const std::byte* left = strip.left.data + row * left_stride;
  const float* left_scales = strip.left.scales + row;
  const int32_t* offsets = strip.left.offsets + row;
  const std::byte* right = strip.right.panels + place_of(vector, panel_bytes);
  const std::byte* right_scales = strip.right.scales + place_of(vector, pass.panel_scale_bytes, kScaleSize);
  const std::byte* const last = right + panel_bytes;
  uintptr_t upcoming = pass.upcoming;
  const Ints flips = sign_flips(pass.flips_signs);

  const auto right_scale = [&](int v) RL_SIMD {
    const std::byte* scales = right_scales + place_of(v, pass.panel_scale_bytes, kScaleSize);
    if (Rows <= 3 || (Vectors <= kPanelVectors && strip.is_streamed))
      prefetch_line(reinterpret_cast<uintptr_t>(scales) + pass.to_upcoming_scales);
    return load_scales<kFormat.scale>(scales);
  };
  // The sums of a lone row would wait on each other, so its steps take turns between two.
  constexpr int kTurns = Rows == 1 && How == Accumulation::Dot ? 2 : 1;
  Ints sums[Rows * kTurns][Vectors];
  Ints words[Rows];  // The next four of each row, if kReadsLanes.
  const auto take_step = [&](size_t step, bool is_unrolled) RL_SIMD {
    const size_t turn = step % kTurns;
    if constexpr (Rows == 1) prefetch_own_panels<Vectors>(right, panel_bytes, last - right);
    RL_UNROLL for (int part = 0; part < Kind::kParts; ++part, left += 4) {
      Ints weights[Vectors];
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = pinned(Kind::weights(load_words(right + place_of(v, panel_bytes)), part));
        if constexpr (RL_WASM && How == Accumulation::Dot && kFormat.bits == 8) weights[v] = hn::Xor(weights[v], flips);
      }
      RL_UNROLL for (int r = 0; r < Rows; ++r) {
        if (kReadsLanes<kFormat.bits, How> && is_unrolled) {
          const size_t lane = (step * Kind::kParts + part) % 4;
          if (lane == 0) words[r] = load_words(left + r * left_stride);
          RL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r + turn][v] =
              add_lane_products(sums[r + turn][v], weights[v], words[r], lane);
          continue;
        }
        const Ints x = splat_word(left + r * left_stride);
        RL_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[r + turn][v] = Kind::add_products(sums[r + turn][v], weights[v], x);
        }
      }
    }
    right += kStepBytes;
  };

  Vector totals[Rows][Vectors];
  RL_UNROLL for (auto& row_totals : totals) { RL_UNROLL for (Vector& total : row_totals) total = splat(0); }
  int64_t spans_left = pass.spans_in_group;
  while (right != last) {
    // Where the integer sums take most of the registers, the floats wait in memory.
    if constexpr (Rows * Vectors > kRegisters * 3 / 8) keep_in_memory(totals);
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      RL_UNROLL for (Ints& sum : sums[r]) sum = hn::Set(kIntTag, Kind::kNeedsOffset ? offsets[r] : 0);
    }
    if constexpr (kTurns == 2) {
      RL_UNROLL for (Ints& sum : sums[1]) sum = hn::Zero(kIntTag);
    }
    const std::byte* end = right + HWY_MIN(pass.span_bytes, last - right);
    while ((Rows == 1 || Vectors == most_vectors(How) || Vectors == kPanelVectors) &&
           end - right >= kUnrolledSteps * kStepBytes) {
      for (int64_t i = Rows == 1 ? 0 : pass.fetches; i > 0; --i, upcoming += kStepBytes) prefetch_line(upcoming);
      if constexpr (RL_X86 || (RL_WASM && How == Accumulation::Dot) || kReadsLanes<kFormat.bits, How>) {
        repeat(take_step, std::make_index_sequence<kUnrolledSteps>());
      } else {
        // Unrolled, the other steps of NEON and WebAssembly would run out of registers.
#if RL_WASM
#pragma nounroll
#endif
        for (int i = 0; i < kUnrolledSteps; ++i) take_step(0, false);
      }
    }
    while (right != end) take_step(0, false);

    Vector scales[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) scales[v] = kFormat.has_group_scales ? right_scale(v) : splat(1);
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      const Vector left_scale = splat(left_scales[r]);
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Ints sum = pinned(kTurns == 2 ? hn::Add(sums[0][v], sums[kTurns - 1][v]) : sums[r][v]);
        Vector product = hn::ConvertTo(kFloatTag, How == Accumulation::Narrow ? add_halves(sum) : sum);
        if constexpr (kFormat.has_group_scales) product = hn::Mul(product, scales[v]);
        totals[r][v] = hn::MulAdd(product, left_scale, totals[r][v]);
      }
    }
    offsets += strip.left.scale_stride;
    if (How == Accumulation::Narrow && --spans_left > 0) continue;
    spans_left = pass.spans_in_group;
    left_scales += strip.left.scale_stride;
    if constexpr (kFormat.has_group_scales) right_scales += kPanel * kScaleSize;
  }
  pass.upcoming = upcoming;

  Vector results[Rows][Vectors];
  for_each_place<Vectors>(strip.columns - column, [&](int v, auto place) RL_SIMD {
    const Vector scale = kFormat.has_group_scales ? splat(1) : right_scale(v);
    const Vector bias = strip.epilogue.bias != nullptr ? place.read(strip.epilogue.bias + column) : splat(0);
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      results[r][v] = hn::MulAdd(hn::Mul(totals[r][v], scale), splat(headroom(kFormat)), bias);
    }
  });
  finish_tile(results, strip.epilogue, strip.columns - column, strip.out, row * strip.out_stride + column,
              strip.out_stride);
}

// The tiles for one kind of step.
struct Tiles {
  using Function = void (*)(Pass&, int64_t, int64_t);

  Function of(int64_t rows, int64_t vectors) const { return functions[(vectors - 1) * kMostPanelRows + rows - 1]; }

  int most_rows;
  int most_streamed_rows;
  int most_vectors;
  std::array<Function, size_t{kMostPanelRows} * kMostVectors> functions;
};

template <size_t Format, Accumulation How, int Rows, int... I>
constexpr Tiles list_tiles(std::integer_sequence<int, I...> /*entries*/) {
  constexpr int kRows = kMostPanelRows;
  constexpr int kStreamed = kPanelVectors == 1 && How == Accumulation::Dot ? kRows : Rows;
  return {Rows,
          kStreamed,
          most_vectors(How),
          {multiply_tile<Format, How, HWY_MIN(I % kRows + 1, I < kRows ? kStreamed : Rows), I / kRows + 1>...}};
}

template <size_t Format, Accumulation How>
constexpr Tiles tiles_for() {
  constexpr int kBits = kWeightFormats[Format].bits;
  // QuantizedWeights::accumulation never chooses these.
  if constexpr (How == Accumulation::Dot    ? !kMayHaveDot
                : How == Accumulation::Wide ? kBits < 8 && !RL_WASM
                                            : kBits > 8 || RL_WASM) {
    return {};
  } else {
    constexpr int kSpared = StepFor<kBits, How>::kRegistersSpared + (kReadsLanes<kBits, How> ? 4 : 0);
    constexpr int kRows = HWY_MIN((kUsableRegisters - kSpared) / most_vectors(How) - 1, kMostRows);
    return list_tiles<Format, How, kRows>(std::make_integer_sequence<int, kMostPanelRows * most_vectors(How)>());
  }
}

template <size_t... Format>
constexpr auto tiles_of_each(std::index_sequence<Format...> /*formats*/) {
  return std::array<std::array<Tiles, 3>, sizeof...(Format)>{
      {{tiles_for<Format, Accumulation::Dot>(), tiles_for<Format, Accumulation::Wide>(),
        tiles_for<Format, Accumulation::Narrow>()}...}};
}

constexpr auto kTiles = tiles_of_each(std::make_index_sequence<std::size(kWeightFormats)>());

// Each band of rows passes all the panels, while the next strip's arrive.
void multiply_strip(const Tiles& tiles, Pass pass) {
  const IntegerStrip& strip = pass.strip;
  const int64_t vectors = divide_up(strip.columns, kLanes);
  const int64_t panels = divide_up(strip.columns, kPanel);
  const int64_t bands = divide_up(strip.rows, tiles.most_rows);
  const int64_t width = tiles.most_vectors;
  pass.to_upcoming_scales = strip.upcoming.scales - strip.right.scales;
  pass.upcoming = reinterpret_cast<uintptr_t>(strip.upcoming.panels);
  pass.fetches = divide_up(panels * kUnrolledSteps, bands * divide_up(vectors, width));
  const uintptr_t fetched = pass.upcoming + panels * pass.panel_bytes;
  for_each_band(strip, strip.columns, static_cast<int>(bands), [&](int64_t row, int count) RL_SIMD {
    for (int64_t v = 0; v < vectors; v += width) {
      tiles.of(count, HWY_MIN(vectors - v, width))(pass, row, v);
      if (pass.upcoming >= fetched) pass.fetches = 0;
    }
  });
}

// Few rows wait on memory, which is a fifth quicker for one panel after another than for two at once. So all rows pass
// each panel in turn, and the weights are fetched at an even pace, in the order in which they lie.
void stream_strip(const Tiles& tiles, Pass pass) {
  const IntegerStrip& strip = pass.strip;
  const int64_t vectors = divide_up(strip.columns, kLanes);
  const int64_t bands = divide_up(strip.rows, tiles.most_streamed_rows);
  const int64_t width = HWY_MIN(tiles.most_vectors, kPanelVectors);
  const int64_t tiles_in_panel = bands * (kPanelVectors / width);
  // A panel's first tile needs all of it, by when only that tile's share of a panel has been fetched.
  uintptr_t due = reinterpret_cast<uintptr_t>(strip.right.panels) + kWeightsAhead + pass.panel_bytes -
                  pass.panel_bytes / tiles_in_panel;
  pass.to_upcoming_scales = kScalesAhead;
  for (int64_t v = 0; v < vectors; v += width) {
    if (v % kPanelVectors == 0) {
      pass.upcoming = std::exchange(due, due + pass.panel_bytes);
      pass.fetches = divide_up(kUnrolledSteps, tiles_in_panel);
    }
    for (int64_t band = 0; band < bands; ++band) {
      const Range rows = part_of(strip.rows, bands, band);
      tiles.of(rows.size(), HWY_MIN(vectors - v, width))(pass, rows.begin, v);
      if (pass.upcoming >= due) pass.fetches = 0;
    }
  }
  const Activation& activation = strip.epilogue.activation;
  if (!activation.only_clamps()) activate_rows(activation, strip.out, strip.out_stride, strip.rows, strip.columns);
}

void run_microkernel(const IntegerStrip& strip) {
  const QuantizedWeights& right = strip.right;
  const Tiles& tiles = kTiles[right.format - kWeightFormats][static_cast<int>(right.accumulation())];
  const int64_t span = right.span();
  const Pass pass{strip,
                  span / right.step_depth() * kStepBytes,
                  right.group / span,
                  right.panel_bytes(),
                  right.panel_scale_bytes(),
                  right.are_made_signed()};
  strip.is_streamed ? stream_strip(tiles, pass) : multiply_strip(tiles, pass);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void run_microkernel(const IntegerStrip& strip) { RL_DISPATCH(run_microkernel)(strip); }

}  // namespace rushlight::compute
#endif
