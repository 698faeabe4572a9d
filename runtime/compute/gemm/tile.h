// What the float and the integer tiles of a matrix product have in common. Included once for each target.
#if defined(RUSHLIGHT_COMPUTE_TILE_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_TILE_H
#undef RUSHLIGHT_COMPUTE_TILE_H
#else
#define RUSHLIGHT_COMPUTE_TILE_H
#endif

#include "runtime/compute/gemm/microkernel.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/compute/vecmath/vector_math.h"
#include "runtime/core/range.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

// Walks through the next weights while a tile works, and asks for each cache line once: an Intel core stalls on a
// prefetch of a line that is already on its way. As made by default, it fetches nothing.
class Prefetch {
 public:
  static constexpr int64_t kLineBytes = 64;

  // The step that is through a line in at most that many calls. It divides a line into a few parts, so that the branch
  // in `advance` is easy to predict.
  static int64_t step_for(int64_t calls) {
    int64_t step = kLineBytes / 8;
    while (step < kLineBytes && step * calls < kLineBytes) step *= 2;
    return step;
  }

  Prefetch() = default;
  Prefetch(const void* start, int64_t step) : address_(reinterpret_cast<uintptr_t>(start) & -step), step_(step) {}

  HWY_INLINE void advance() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may pass the end of the weights.
    if (HWY_UNLIKELY(address_ % kLineBytes == 0)) __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, 2);
    address_ += step_;
  }

  bool has_reached(const void* end) const { return address_ >= reinterpret_cast<uintptr_t>(end); }

 private:
  uintptr_t address_ = 1;
  int64_t step_ = 0;
};

// A tile of a few rows waits on memory throughout. In place of the next strip, which may fall to another thread, it
// fetches a little way ahead in each of its own panels, and at their end in the next tile's.
template <int Vectors>
HWY_INLINE void prefetch_own_panels(const void* weights, int64_t panel_bytes, int64_t bytes_left) {
  constexpr int64_t kPanels = divide_up(Vectors * kLanes, kPanel);
  constexpr int64_t kDistance = int64_t{6} * 1024 / kPanels;
  const int64_t ahead = kDistance + (bytes_left > kDistance ? 0 : (kPanels - 1) * panel_bytes);
  RL_UNROLL for (int64_t panel = 0; panel < kPanels; ++panel) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(weights) + ahead + panel * panel_bytes;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may pass the end of the weights.
    __builtin_prefetch(reinterpret_cast<const void*>(address));
  }
}

// Calls body(v, place) for each vector of a tile's row, of which `columns` floats exist.
template <int Vectors, class Body>
HWY_INLINE void for_each_place(int64_t columns, const Body& body) {
  RL_UNROLL for (int v = 0; v < Vectors - 1; ++v) body(v, Whole{v * kLanes});
  constexpr int64_t kLast = (Vectors - 1) * kLanes;
  if (columns >= Vectors * kLanes) {
    body(Vectors - 1, Whole{kLast});
  } else {
    body(Vectors - 1, Partial{kLast, static_cast<size_t>(columns - kLast)});
  }
}

// The compiler must have it in memory here, and read it from there afterwards.
template <class T>
HWY_INLINE void keep_in_memory(T& value) {
#if RL_WASM
  asm volatile("" : : "r"(&value) : "memory");
#else
  asm("" : "+m"(value));
#endif
}

// Adds the residual to sums that have their bias, clamps them, and stores them `offset` floats into `out`.
template <int Rows, int Vectors>
HWY_INLINE void finish_tile(Vector (&sums)[Rows][Vectors], const Epilogue& epilogue, int64_t columns, float* out,
                            int64_t offset, int64_t stride) {
  if (epilogue.residual != nullptr) {
    const float* residual = epilogue.residual + offset;
    for_each_place<Vectors>(columns, [&](int v, auto place) RL_SIMD {
      RL_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = hn::Add(sums[r][v], place.read(residual + r * stride));
    });
  }
  if (epilogue.activation.has_bounds()) {
    const Activation::Bounds bounds = epilogue.activation.bounds();
    RL_UNROLL for (auto& row : sums) { RL_UNROLL for (Vector& sum : row) sum = clamp(sum, bounds.low, bounds.high); }
  }
  for_each_place<Vectors>(columns, [&](int v, auto place) RL_SIMD {
    RL_UNROLL for (int r = 0; r < Rows; ++r) place.write(sums[r][v], out + offset + r * stride);
  });
}

// Fetches the rows of a strip's output and residual that start `offset` floats in.
HWY_INLINE void prefetch_rows(const Epilogue& epilogue, const float* out, int64_t offset, int64_t stride, int64_t rows,
                              int64_t columns) {
  for (const int64_t end = offset + rows * stride; offset < end; offset += stride) {
    RL_UNROLL for (int64_t column = 0; column < kStripPanels * kPanel; column += kPanel) {
      if (column >= columns) break;
      __builtin_prefetch(out + offset + column);
      if (epilogue.residual != nullptr) __builtin_prefetch(epilogue.residual + offset + column);
    }
  }
}

// Calls multiply(row, count) for each band of a strip's rows, and activates them, a few bands at a time. The bands are
// of nearly equal height, since a short last one would wait on the latency of its few sums.
template <class AnyStrip, class Multiply>
HWY_INLINE void for_each_band(const AnyStrip& strip, int64_t columns, int bands, const Multiply& multiply) {
  // Enough to pay for a call, and still in L1.
  constexpr int64_t kActivatedFloats = 1024;
  const int height = static_cast<int>(strip.rows) / bands;
  const int taller = static_cast<int>(strip.rows) % bands;
  const Epilogue& epilogue = strip.epilogue;
  const int64_t stride = strip.out_stride;
  for (int64_t band = 0, row = 0, activated = 0; band < bands; ++band) {
    const int count = height + (band < taller ? 1 : 0);
    if (strip.is_far && band + 1 < bands)
      prefetch_rows(epilogue, strip.out, (row + count) * stride, stride, count, columns);
    multiply(row, count);
    row += count;
    if (epilogue.activation.only_clamps() || (band + 1 < bands && (row - activated) * columns < kActivatedFloats))
      continue;
    const int64_t offset = activated * stride;
    activate_rows(epilogue.activation.at(0, offset), strip.out + offset, stride, row - activated, columns);
    activated = row;
  }
}

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
