#include "runtime/compute/attention/segment.h"

#include <cmath>

#define HWY_TARGET_INCLUDE "runtime/compute/attention/segment.cpp"
#include "runtime/compute/simd/foreach_target.h"
// This must follow foreach_target.h.
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// A tile has two vectors of sums for each query, which leaves at least four registers for the operands.
constexpr int64_t kTileColumns = 2 * kLanes;
constexpr int kMostTileRows = HWY_MIN((kUsableRegisters - 4) / 2, 12);
// An odd number of cache lines, so that the queries' rows do not compete for one set of the cache.
constexpr int64_t kScoreStride = kSegmentTokens + 16;
static_assert(float_bytes(kMostTileRows* kScoreStride) <= kSegmentScratch);

HWY_INLINE Vector widen(const float* from) { return load_once(from); }
HWY_INLINE Vector widen(const int16_t* from) {
  return hn::ConvertTo(kFloatTag, hn::PromoteTo(kIntTag, hn::LoadU(hn::Rebind<int16_t, Floats>(), from)));
}

// Each sum takes its products one after another, so a query's bits don't depend on the size of its tile.
template <int Rows>
struct Tile {
  HWY_INLINE Tile() { RL_UNROLL for (auto& row : sums) row[0] = row[1] = splat(0); }

  // Meanwhile this fetches the bytes that lie as far from `ahead` as those it reads from `right`.
  template <class T>
  HWY_INLINE void add(const float* left, int64_t left_stride, const T* right, int64_t right_stride, Range steps,
                      const T* ahead) {
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      __builtin_prefetch(ahead + step * right_stride, 0, 2);
      if (sizeof(T) * kTileColumns > 64) __builtin_prefetch(ahead + step * right_stride + kLanes, 0, 2);
      const Vector low = widen(right + step * right_stride);
      const Vector high = widen(right + step * right_stride + kLanes);
      RL_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vector factor = splat(left[r * left_stride + step]);
        sums[r][0] = hn::MulAdd(factor, low, sums[r][0]);
        sums[r][1] = hn::MulAdd(factor, high, sums[r][1]);
      }
    }
  }

  HWY_INLINE void write(float* out, int64_t stride) const {
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      store(sums[r][0], out + r * stride);
      store(sums[r][1], out + r * stride + kLanes);
    }
  }

  Vector sums[Rows][2];
};

template <class T>
const T* part_of_page(const std::byte* page, int64_t offset) {
  return reinterpret_cast<const T*>(page + offset);
}

// Turns a query's dot products into the factors of the values, for whole vectors that cover `keys`.
HWY_NOINLINE void weigh(const Segment& segment, Range keys, Range seen, float* scores, const Summary& summary) {
  const PageFormat format = segment.format;
  const int64_t scales_offset = format.scales_offset();
  const auto scales = [&](uint64_t key, int64_t offset) RL_SIMD {
    return load(part_of_page<float>(segment.pages[key / kPageTokens], scales_offset) + offset + key % kPageTokens);
  };
  const auto where_seen = [&](int64_t key, Vector x, float otherwise) RL_SIMD {
    if (seen.begin <= key && key + kLanes <= seen.end) return x;
    const auto index = hn::Iota(kIntTag, static_cast<int32_t>(key));
    const auto is_seen = hn::AndNot(hn::Lt(index, hn::Set(kIntTag, static_cast<int32_t>(seen.begin))),
                                    hn::Lt(index, hn::Set(kIntTag, static_cast<int32_t>(seen.end))));
    return hn::IfThenElse(hn::RebindMask(kFloatTag, is_seen), x, splat(otherwise));
  };
  const int64_t first = keys.begin / kLanes * kLanes;
  const float cap = segment.soft_cap;
  const Vector scale = splat(cap == 0 ? segment.scale : segment.scale / cap);
  Vector tops = splat(-kInfinity);
  for (int64_t key = first; key < keys.end; key += kLanes) {
    Vector x = hn::Mul(load(scores + key), scale);
    if (format.is_narrow) x = hn::Mul(x, scales(key, 0));
    if (cap != 0) x = hn::Mul(tanh(x), splat(cap));
    x = where_seen(key, x, -kInfinity);
    store(x, scores + key);
    tops = at_least(tops, x);
  }
  // NaN may be lost from the top, but survives in its own place.
  const float top = hn::ReduceMax(kFloatTag, tops);
  const Vector shift = splat(top == -kInfinity ? 0 : top);
  Vector totals = splat(0);
  for (int64_t key = first; key < keys.end; key += kLanes) {
    Vector weight = exp2_of_negative(hn::Mul(hn::Sub(load(scores + key), shift), splat(kLog2E)));
    totals = hn::Add(totals, weight);
    if (format.is_narrow) weight = where_seen(key, hn::Mul(weight, scales(key, kPageTokens)), 0);
    store(weight, scores + key);
  }
  summary.top = top;
  summary.total = hn::ReduceSum(kFloatTag, totals);
}

template <class T, int Rows>
void summarize_tile(const Segment& segment, int64_t first, float* scores) {
  const PageFormat format = segment.format;
  const Range keys{segment.seen[first].begin, segment.seen[first + Rows - 1].end};
  if (keys.size() <= 0) return;
  for (int64_t key = keys.begin / kTileColumns * kTileColumns; key < keys.end; key += kTileColumns) {
    const std::byte* page = segment.pages[key / kPageTokens];
    Tile<Rows> tile;
    for (int64_t column = 0; column < format.key_size; column += kQuerySlice) {
      const int64_t offset = column * kPageTokens + key % kPageTokens;
      tile.add(segment.queries + column * segment.count + first * kQuerySlice, kQuerySlice,
               part_of_page<T>(page, 0) + offset, kPageTokens, {0, HWY_MIN(format.key_size - column, kQuerySlice)},
               part_of_page<T>(page, format.values_offset()) + offset);
    }
    tile.write(scores + key, kScoreStride);
  }
  const int64_t stride = Summary::floats(format.value_size);
  float* const summaries = segment.summaries + first * stride;
  for (int r = 0; r < Rows; ++r) {
    weigh(segment, keys, segment.seen[first + r], scores + r * kScoreStride,
          {summaries + r * stride, format.value_size});
  }
  for (int64_t column = 0; column < format.value_size; column += kTileColumns) {
    Tile<Rows> tile;
    for (int64_t index = keys.begin / kPageTokens; index * kPageTokens < keys.end; ++index) {
      const Range own = keys.shifted(-index * kPageTokens);
      const std::byte* page = segment.pages[index];
      const std::byte* ahead = segment.upcoming[index] != nullptr ? segment.upcoming[index] : page;
      tile.add(scores + index * kPageTokens, kScoreStride, part_of_page<T>(page, format.values_offset()) + column,
               format.value_size, {HWY_MAX(own.begin, 0), HWY_MIN(own.end, kPageTokens)},
               part_of_page<T>(ahead, 0) + column);
    }
    tile.write(summaries + column, stride);
  }
}

template <class T, int Rows, int... Fewer>
void summarize_from(const Segment& segment, int64_t first, float* scores) {
  if constexpr (Rows <= kMostTileRows) {
    for (; first + Rows <= segment.count; first += Rows) summarize_tile<T, Rows>(segment, first, scores);
  }
  if constexpr (sizeof...(Fewer) > 0) summarize_from<T, Fewer...>(segment, first, scores);
}

void summarize(const Segment& segment, float* scratch) {
  if (segment.format.is_narrow) return summarize_from<int16_t, 12, 8, 6, 4, 3, 2, 1>(segment, 0, scratch);
  summarize_from<float, 12, 8, 6, 4, 3, 2, 1>(segment, 0, scratch);
}

void fold(const Summary& whole, const Summary& part, int64_t value_size) {
  const bool rises = part.top > whole.top;
  const float lesser = part.top == whole.top ? 1 : std::exp(-std::abs(part.top - whole.top));
  const float kept = rises ? lesser : 1;
  const float added = rises ? 1 : lesser;
  for (int64_t i = 0; i < value_size; i += kLanes) {
    store(hn::MulAdd(load(whole.sums + i), splat(kept), hn::Mul(load(part.sums + i), splat(added))), whole.sums + i);
  }
  whole.total = whole.total * kept + part.total * added;
  if (rises) whole.top = part.top;
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void summarize(const Segment& segment, float* scratch) { RL_DISPATCH(summarize)(segment, scratch); }

void fold(const Summary& whole, const Summary& part, int64_t value_size) { RL_DISPATCH(fold)(whole, part, value_size); }

}  // namespace rushlight::compute
#endif
