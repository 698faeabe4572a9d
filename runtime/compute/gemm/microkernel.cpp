#include "runtime/compute/gemm/microkernel.h"

#include <array>
#include <utility>

#define HWY_TARGET_INCLUDE "runtime/compute/gemm/microkernel.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/gemm/tile.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// A tile's sums live in registers, with one row of the right side and one number of the left: 6 x 4 + 4 + 1 of 32
// registers, or 6 x 2 + 2 + 1 of 16. Narrower tiles are taller where there is room.
constexpr int kTileVectors = kRegisters / 8;
constexpr int kMostRows = kRegisters == 32 ? 8 : 6;
constexpr int tile_rows(int64_t vectors) { return vectors == kTileVectors ? 6 : kMostRows; }

template <int Rows, int Vectors>
void multiply_tile(const Strip& strip, int64_t row, int64_t column, Prefetch prefetch) {
  const int64_t columns = strip.right.columns - column;
  Vector sums[Rows][Vectors];
  const float* bias = strip.epilogue.bias;
  for_each_place<Vectors>(columns, [&](int v, auto place) RL_SIMD {
    const Vector start = bias != nullptr ? place.read(bias + column) : splat(0);
    RL_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = start;
  });

  const int64_t left_stride = strip.left_stride;
  const int64_t panel_stride = strip.right.stride;
  const float* left = strip.left + row * left_stride;
  const float* right = strip.right.data + column / kPanel * panel_stride + column % kPanel;
  for (int64_t run = strip.runs; run > 0; --run, left += strip.run_stride - strip.depth) {
    for (const float* end = left + strip.depth; left != end; ++left, right += kPanel) {
      if constexpr (Rows == 1) {
        prefetch_own_panels<Vectors>(right, panel_stride * 4, ((run - 1) * strip.depth + (end - left)) * kPanel * 4);
      } else {
        prefetch.advance();
      }
      Vector weights[Vectors];
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = load(right + v * kLanes / kPanel * panel_stride + v * kLanes % kPanel);
      }
      RL_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vector x = splat(left[r * left_stride]);
        RL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
      }
    }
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
  Lookahead(const Strip& strip, int tiles) : strip_(strip), panels_((strip.upcoming.columns + kPanel - 1) / kPanel) {
    if (panels_ > 0) step_ = Prefetch::step_for(tiles / static_cast<int>(panels_));
  }

  Prefetch next() {
    if (panels_ == 0 || fetched_ >= kRowBytes) return {};
    const auto* panel = reinterpret_cast<const char*>(strip_.upcoming.data + panel_ * strip_.upcoming.stride);
    const Prefetch prefetch(panel + fetched_ * strip_.depth, step_);
    if (++panel_ == panels_) {
      panel_ = 0;
      fetched_ += step_;
    }
    return prefetch;
  }

 private:
  static constexpr int kRowBytes = kPanel * sizeof(float);

  const Strip& strip_;
  int64_t panels_;
  int64_t panel_ = 0;
  int64_t step_ = 0;
  int64_t fetched_ = 0;  // Of each panel, in bytes for each of its rows.
};

void run_microkernel(const Strip& strip) {
  const int64_t vectors = (strip.right.columns + kLanes - 1) / kLanes;
  const auto rows = static_cast<int>(strip.rows);
  if (rows == 0) return;
  const int most = tile_rows(HWY_MIN(vectors, kTileVectors));
  const int bands = (rows + most - 1) / most;
  Lookahead lookahead(strip, bands * static_cast<int>((vectors + kTileVectors - 1) / kTileVectors));
  for_each_band(strip, strip.right.columns, bands, [&](int64_t row, int count) RL_SIMD {
    for (int64_t v = 0; v < vectors; v += kTileVectors) {
      kTiles[(HWY_MIN(vectors - v, kTileVectors) - 1) * kMostRows + count - 1](strip, row, v * kLanes,
                                                                               lookahead.next());
    }
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void run_microkernel(const Strip& strip) { RL_DISPATCH(run_microkernel)(strip); }

}  // namespace rushlight::compute
#endif
