// What attention in floats and in integers have in common. Included once for each target.
//
// Each lane is a query, so that softmax needs no reduction across lanes, and keys and values no transposition. Keys
// pass by a chunk at a time, so that their scores stay in the first cache.
#if defined(RUSHLIGHT_COMPUTE_ATTENTION_TILE_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_COMPUTE_ATTENTION_TILE_H
#undef RUSHLIGHT_COMPUTE_ATTENTION_TILE_H
#else
#define RUSHLIGHT_COMPUTE_ATTENTION_TILE_H
#endif

#include "runtime/compute/attention/block.h"
#include "runtime/compute/simd/vector.h"
#include "runtime/compute/vecmath/rows.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {

// A tile's sums, a step of queries and one number of a key fill the registers: 8 x 3 + 3 + 1 of 32, or 4 x 3 + 3 + 1.
inline constexpr int kTileRows = kRegisters / 4;
inline constexpr int kTileVectors = kUsableRegisters < 16 ? 2 : 3;
inline constexpr int64_t kChunkKeys = 128;

// The left side of a tile, whose numbers are copied to every lane.
template <class T>
struct Broadcasts {
  const T* data;
  int64_t row_stride;
  int64_t step_stride;
};

// Calls finish(row, vector, sum) with the product of Rows rows and [steps, Vectors] vectors. add(sum, right, left)
// takes one step.
template <int Rows, int Vectors, class T, class Add, class Finish>
HWY_INLINE void multiply_tile(Broadcasts<T> left, const T* right, int64_t steps, const Add& add, const Finish& finish) {
  const hn::ScalableTag<T> tag;
  hn::Vec<decltype(tag)> sums[Rows][Vectors];
  RL_UNROLL for (auto& row : sums) { RL_UNROLL for (auto& sum : row) sum = hn::Zero(tag); }
  const T* end = right + steps * Vectors * kLanes;
  do {
    hn::Vec<decltype(tag)> columns[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      columns[v] = hn::BitCast(tag, load_once(reinterpret_cast<const float*>(right) + v * kLanes));
    }
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      const auto x = hn::Set(tag, left.data[r * left.row_stride]);
      RL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = add(sums[r][v], columns[v], x);
    }
    left.data += left.step_stride;
    right += Vectors * kLanes;
  } while (right != end);
  RL_UNROLL for (int r = 0; r < Rows; ++r) { RL_UNROLL for (int v = 0; v < Vectors; ++v) finish(r, v, sums[r][v]); }
}

// Calls attend(part, vectors) for parts of a block that have nearly equal numbers of vectors, and at most `most`.
template <class Attend>
HWY_INLINE void for_each_part(const Block& block, int64_t most, const Attend& attend) {
  const int64_t vectors = divide_up(block.queries.size(), kLanes);
  const int64_t parts = divide_up(vectors, most);
  for (int64_t i = 0; i < parts; ++i) {
    const Range part = part_of(vectors, parts, i);
    const Range queries{part.begin * kLanes, HWY_MIN(part.end * kLanes, block.queries.size())};
    attend(Block{block.batch, block.head, queries.shifted(block.queries.begin)}, part.size());
  }
}

// Multiplies sums of [value_size, Vectors] vectors by their queries' shares, and writes them as rows of the result.
template <int Vectors>
HWY_INLINE void write_result(const Attention& a, const Block& block, float* sums, const Vector (&shares)[Vectors]) {
  for (float* row = sums; row < sums + a.value_size * Vectors * kLanes; row += Vectors * kLanes) {
    RL_UNROLL for (int v = 0; v < Vectors; ++v) store(hn::Mul(load(row + v * kLanes), shares[v]), row + v * kLanes);
  }
  compute::transpose(sums, Vectors * kLanes, block.first_row_of(a.out), a.out.row_stride, a.value_size,
                     block.queries.size());
}

// A head's rows lie too far apart for the processor to foresee them, so each loop over them fetches this far ahead.
inline constexpr int64_t kRowsAhead = 12;

template <int Locality = 3>
HWY_INLINE void prefetch_row(const float* row, int64_t n) {
  for (int64_t i = 0; i < n; i += kUnit) __builtin_prefetch(row + i, 0, Locality);
}

// Fetches a block's share of the next head, a few rows for each tile. A short head would otherwise spend as long
// waiting for its operands as working on them.
class NextHead {
 public:
  NextHead(const Attention& a, const Block& block) : a_(a) {
    // In floats. A longer head would not stay in the second cache until it is needed, and a smaller call is near
    // already.
    constexpr int64_t kLongestHead = int64_t{32} * 1024;
    constexpr int64_t kSmallestCall = int64_t{512} * 1024;
    const int64_t size = a.keys * (a.key_size + a.value_size);
    if (size > kLongestHead || a.batches * a.key_heads * size < kSmallestCall) return;
    const bool is_last = block.head + 1 == a.heads;
    const Block next{block.batch + (is_last ? 1 : 0), is_last ? 0 : block.head + 1, {}};
    if (next.batch == a.batches) return;
    queries_ = next.first_row_of(a.query);
    keys_ = next.keys(a);
    values_ = next.values(a);
    rows_ = {block.queries.begin, HWY_MIN(block.queries.end, a.keys)};
  }

  HWY_INLINE void fetch_some() {
    constexpr int64_t kRowsForTile = kLanes / 2;
    for (const int64_t end = HWY_MIN(rows_.begin + kRowsForTile, rows_.end); rows_.begin < end; ++rows_.begin) {
      prefetch_row<2>(queries_ + rows_.begin * a_.query.row_stride, a_.key_size);
      prefetch_row<2>(keys_ + rows_.begin * a_.key.row_stride, a_.key_size);
      prefetch_row<2>(values_ + rows_.begin * a_.value.row_stride, a_.value_size);
    }
  }

 private:
  const Attention& a_;
  const float* queries_ = nullptr;
  const float* keys_ = nullptr;
  const float* values_ = nullptr;
  Range rows_;
};

}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
