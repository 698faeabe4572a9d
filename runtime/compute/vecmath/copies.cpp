#include "runtime/compute/vecmath/rows.h"

#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/copies.cpp"
#include "runtime/compute/simd/foreach_target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Transposes a square of `Side` rows. Each round zips row i with row i + Side / 2, which rotates the bits of
// (row, column) by one; after log2(Side) rounds the two have changed places.
template <int64_t Side>
HWY_INLINE void transpose_square(const float* x, int64_t x_stride, float* out, int64_t out_stride) {
  const hn::CappedTag<float, Side> tag;
  hn::Vec<decltype(tag)> rows[Side];
  RL_UNROLL for (int i = 0; i < Side; ++i) rows[i] = hn::LoadU(tag, x + i * x_stride);
  constexpr int kRounds = hwy::CeilLog2(Side);
  RL_UNROLL for (int round = 0; round < kRounds; ++round) {
    hn::Vec<decltype(tag)> zipped[Side];
    RL_UNROLL for (int64_t i = 0; i < Side / 2; ++i) {
      zipped[2 * i] = hn::InterleaveWholeLower(tag, rows[i], rows[i + Side / 2]);
      zipped[2 * i + 1] = hn::InterleaveWholeUpper(tag, rows[i], rows[i + Side / 2]);
    }
    RL_UNROLL for (int i = 0; i < Side; ++i) rows[i] = zipped[i];
  }
  RL_UNROLL for (int i = 0; i < Side; ++i) hn::StoreU(rows[i], tag, out + i * out_stride);
}

// From three planes of colour to pixels, which is how most image models begin.
void interleave_three(const float* x, int64_t x_stride, float* out, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t c = HWY_MIN(column, columns - kLanes);
    hn::StoreInterleaved3(load(x + c), load(x + x_stride + c), load(x + 2 * x_stride + c), kFloatTag, out + 3 * c);
  }
}

template <int64_t Side = kLanes>
void transpose(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  if (rows == 3 && out_stride == 3 && columns >= kLanes) return interleave_three(x, x_stride, out, columns);
  constexpr int64_t kBand = 32;  // Rows: whole cache lines of `out`, from few enough streams of `x`.
  const bool has_square = rows >= Side && columns >= Side;
  if constexpr (Side > 4) {
    if (!has_square) return transpose<Side / 2>(x, x_stride, out, out_stride, rows, columns);
  }
  for (int64_t band = 0; band < rows; band += kBand) {
    const int64_t band_end = HWY_MIN(band + kBand, rows);
    for (int64_t column = 0; column < columns; column += has_square ? Side : 1) {
      if (!has_square) {
        for (int64_t r = band; r < band_end; ++r)
          hwy::CopySameSize(x + r * x_stride + column, out + column * out_stride + r);
        continue;
      }
      // The last square of each axis overlaps the one before it.
      const int64_t c = HWY_MIN(column, columns - Side);
      for (int64_t row = band; row < band_end; row += Side) {
        const int64_t r = HWY_MIN(row, rows - Side);
        transpose_square<Side>(x + r * x_stride + c, x_stride, out + c * out_stride + r, out_stride);
      }
    }
  }
}

// Rows of at least one vector of `Most` lanes end with a vector that overlaps. That needs no masked store, which is
// slow on some processors.
template <int64_t Most = kLanes>
void copy(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  if (columns < Most) {
    if constexpr (Most > 1) copy<Most / 2>(x, x_stride, out, out_stride, rows, columns);
    return;
  }
  const hn::CappedTag<float, Most> tag;
  const int64_t last = columns - Most;
  for (int64_t row = 0; row < rows; ++row, x += x_stride, out += out_stride) {
    for (int64_t i = 0; i < last; i += Most) hn::StoreU(hn::LoadU(tag, x + i), tag, out + i);
    hn::StoreU(hn::LoadU(tag, x + last), tag, out + last);
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void transpose(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  RL_DISPATCH(transpose<>)(x, x_stride, out, out_stride, rows, columns);
}

void copy_rows(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  RL_DISPATCH(copy<>)(x, x_stride, out, out_stride, rows, columns);
}

}  // namespace rushlight::compute
#endif
