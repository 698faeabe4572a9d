#include "runtime/compute/gemm/shallow.h"

#define HWY_TARGET_INCLUDE "runtime/compute/gemm/shallow.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/gemm/tile.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Widths such as 24 and 40 would leave half of AVX-512's last vector idle, so there two rows share it.
constexpr bool kPairsRows = kLanes == 16;
constexpr int64_t kPrefetchBytes = 2048;
// Of tiles that are two and three vectors wide.
constexpr int kRowsOfTwo = kUsableRegisters < 16 ? 4 : 6;
constexpr int kRowsOfThree = kUsableRegisters < 16 ? 3 : 4;

// Takes one column of tiles down those rows, and sets up once for all of them. A tile has only sums enough to keep the
// multipliers busy, so that its stores drain while the next one works.
template <int Rows, int Vectors, bool IsPaired = false>
HWY_NOINLINE void sweep(const Strip& strip, Range rows, int64_t column) {
  constexpr int kLast = Vectors - 1;
  constexpr int kUnpaired = IsPaired ? kLast : Vectors;
  // The compiler must assume that a vector store changes anything but a local.
  const Epilogue epilogue = strip.epilogue;
  const int64_t columns = strip.right.columns - column;
  const int64_t depth = strip.depth;
  const int64_t run_gap = strip.run_stride - depth;
  const int64_t left_stride = strip.left_stride;
  const int64_t out_stride = strip.out_stride;
  const float* panels = strip.right.data.floats();
  const float* panels_end = panels + strip.runs * depth * kPanel;
  const float* all_left = strip.left;
  float* out = strip.out;
  int64_t places[Vectors];
  HWY_ALIGN float bias[Vectors * kLanes];
  const auto for_both_rows = [](Vector x, int v)
                                 RL_SIMD { return IsPaired && v == kLast ? hn::ConcatLowerLower(kFloatTag, x, x) : x; };
  for_each_place<Vectors>(columns, [&](int v, auto place) RL_SIMD {
    const int64_t own = column + v * kLanes;
    places[v] = own / kPanel * strip.right.stride + own % kPanel;
    store(for_both_rows(epilogue.bias != nullptr ? place.read(epilogue.bias + column) : splat(0), v),
          bias + v * kLanes);
  });
  for (int64_t row = rows.begin; row < rows.end; row += Rows) {
    Vector sums[Rows][Vectors];
    RL_UNROLL for (auto& line : sums) { RL_UNROLL for (int v = 0; v < Vectors; ++v) line[v] = load(bias + v * kLanes); }
    const float* left = all_left + row * left_stride;
    // Processors do not foresee short rows that are read side by side. This goes through later ones at their pace.
    uintptr_t ahead = reinterpret_cast<uintptr_t>(left) + Rows * left_stride * sizeof(float) + kPrefetchBytes;
    const float* right = panels;
    do {
      const float* end = left + depth;
      do {
        Vector weights[Vectors];
        RL_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = for_both_rows(load_once(right + places[v]), v);
        Vector x[Rows];
        RL_UNROLL for (int r = 0; r < Rows; ++r) {
          x[r] = splat(left[r * left_stride]);
          RL_UNROLL for (int v = 0; v < kUnpaired; ++v) sums[r][v] = hn::MulAdd(x[r], weights[v], sums[r][v]);
          if (!IsPaired || r % 2 == 0) continue;
          const Vector both = hn::IfThenElse(hn::FirstN(kFloatTag, kLanes / 2), x[r - 1], x[r]);
          sums[r - 1][kLast] = hn::MulAdd(both, weights[kLast], sums[r - 1][kLast]);
        }
        right += kPanel;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may pass the end of the rows.
        __builtin_prefetch(reinterpret_cast<const void*>(ahead));
        ahead += Rows * sizeof(float);
      } while (++left != end);
      left += run_gap;
    } while (HWY_UNLIKELY(right != panels_end));
    RL_UNROLL for (int r = 1; r < Rows && IsPaired; r += 2) {
      sums[r][kLast] = hn::ConcatUpperUpper(kFloatTag, sums[r - 1][kLast], sums[r - 1][kLast]);
    }
    finish_tile(sums, epilogue, columns, out, row * out_stride + column, out_stride);
  }
}

// For the last three vectors of a strip, or fewer.
auto last_sweep(int64_t columns) {
  if (columns <= kLanes) return &sweep<8, 1>;
  if constexpr (kPairsRows) {
    if (columns <= kLanes + kLanes / 2) return &sweep<8, 2, true>;
    if (columns > 2 * kLanes && columns <= 2 * kLanes + kLanes / 2) return &sweep<6, 3, true>;
  }
  return columns <= 2 * kLanes ? &sweep<kRowsOfTwo, 2> : &sweep<kRowsOfThree, 3>;
}

void multiply_shallow(const Strip& strip, int64_t taken) {
  // Their part of the output stays in L1 until it is activated.
  constexpr int64_t kBlockRows = 96;
  const int64_t columns = strip.right.columns;
  const Activation& activation = strip.epilogue.activation;
  for (int64_t row = 0; row < taken; row += kBlockRows) {
    const Range rows{row, HWY_MIN(row + kBlockRows, taken)};
    int64_t column = 0;
    for (; columns - column > 3 * kLanes; column += 2 * kLanes) sweep<kRowsOfTwo, 2>(strip, rows, column);
    last_sweep(columns - column)(strip, rows, column);
    if (activation.only_clamps()) continue;
    const int64_t offset = row * strip.out_stride;
    activate_rows(activation.at(0, offset), strip.out + offset, strip.out_stride, rows.size(), columns);
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

int64_t multiply_if_shallow(const Strip& strip) {
  if (HWY_NAMESPACE::kIsPortable) return 0;  // Its tiles need many registers.
  // Whole tiles of each shape.
  constexpr int64_t kUnitRows = 24;
  // Timed on a Zen 5. A narrow strip has few sums to a tile, and so gains up to a greater depth.
  const int64_t deepest = strip.right.columns <= 40 ? 256 : 48;
  const int64_t depth = strip.runs * strip.depth;
  if (strip.rows < kUnitRows || depth == 0 || depth > deepest || strip.right.data.is_narrow()) return 0;
  const int64_t taken = strip.rows / kUnitRows * kUnitRows;
  RL_DISPATCH(multiply_shallow)(strip, taken);
  return taken;
}

}  // namespace rushlight::compute
#endif
