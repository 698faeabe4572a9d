#include "runtime/compute/attention/float_attention.h"

#include <algorithm>
#include <cmath>
#include <new>

#include "runtime/compute/attention/few_queries.h"
#include "runtime/compute/attention/masks.h"
#include "runtime/compute/gemm/gemm.h"

#define HWY_TARGET_INCLUDE "runtime/compute/attention/float_attention.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/attention/tile.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// What prepare_head leaves at the start of the scratch.
struct Head {
  Rows keys;
  Rows values;
  // These are found when a key is first hidden. Each is not finite if some element is not.
  bool is_measured = false;
  float largest_key = 0;
  float largest_value = 0;
};
static_assert(sizeof(Head) <= kUnit * sizeof(float));

// Where things lie in the scratch, in floats.
struct Layout {
  explicit Layout(const Attention& a)
      : key_stride(round_up(a.key_size, kUnit)),
        value_stride(round_up(a.value_size, kUnit) | kUnit),
        values(keys + a.keys * key_stride),
        entries(values + a.keys * value_stride),
        queries(entries + round_up(a.keys, kUnit) + kUnit),
        sums(queries + kBlockQueries * a.key_size),
        scores(sums + kBlockQueries * value_stride),
        mask(scores + kBlockQueries * kChunkKeys),
        end(HWY_MAX(mask + kBlockQueries * kChunkKeys, entries + few_queries_scratch(a))) {}

  int64_t key_stride;
  int64_t value_stride;  // An odd number of cache lines, so that a column does not crowd a few of the cache's sets.
  int64_t keys = kUnit;
  int64_t values;
  int64_t entries;  // From summarize_mask.
  int64_t queries;  // This and the rest have a column for each query.
  int64_t sums;
  int64_t scores;
  int64_t mask;
  int64_t end;
};

uint64_t float_head_bytes(const Attention& a) { return float_bytes(Layout(a).end); }

float largest_magnitude(Rows x, int64_t rows, int64_t n) {
  // As integers, NaN is above infinity.
  auto largest = hn::Zero(kIntTag);
  for (int64_t i = 0; i < rows; ++i) {
    prefetch_row(x.data + HWY_MIN(i + kRowsAhead, rows - 1) * x.stride, n);
    auto in_row = hn::Zero(kIntTag);
    for_each_vector(n, [&](auto place) RL_SIMD {
      in_row = hn::Max(in_row, hn::BitCast(kIntTag, hn::Abs(place.read(x.data + i * x.stride))));
    });
    largest = hn::Max(largest, in_row);
  }
  return hwy::BitCastScalar<float>(hn::ReduceMax(kIntTag, largest));
}

// Pads each row with zeros to whole vectors.
Rows pack_rows(Matrices from, int64_t rows, int64_t n, float* to, int64_t stride) {
  if (from.column_stride != 1) {
    copy_matrix(from, rows, n, to, stride);
    from = {to, stride};
  }
  for (int64_t i = 0; i < rows; ++i) {
    prefetch_row(from.data + HWY_MIN(i + kRowsAhead, rows - 1) * from.row_stride, n);
    for_each_vector(n, [=](auto place) RL_SIMD {
      store(place.read(from.data + i * from.row_stride), to + i * stride + place.offset);
    });
  }
  return {to, stride};
}

void prepare_head(const Attention& a, const Block& block, std::byte* scratch) {
  const Layout layout(a);
  auto* floats = reinterpret_cast<float*>(scratch);
  Head& head = *new (scratch) Head{{block.keys(a), a.key.row_stride}, {block.values(a), a.value.row_stride}};
  // Rows that lie together are quicker to read, which pays for the copy after a few blocks.
  const bool is_reused = a.queries > 3 * kBlockQueries;
  if (is_reused || a.key.column_stride != 1) {
    head.keys = pack_rows({head.keys.data, a.key.row_stride, a.key.column_stride}, a.keys, a.key_size,
                          floats + layout.keys, layout.key_stride);
  }
  if (is_reused || a.value.column_stride != 1 || a.value_size % kTileRows != 0) {
    head.values = pack_rows({head.values.data, a.value.row_stride, a.value.column_stride}, a.keys, a.value_size,
                            floats + layout.values, layout.value_stride);
  }
}

struct MultiplyAdd {
  HWY_INLINE Vector operator()(Vector sum, Vector a, Vector b) const { return hn::MulAdd(a, b, sum); }
};

// Some vectors of queries on their way through the keys.
template <int Vectors>
class Lanes {
 public:
  Lanes(const Attention& a, const Block& block, std::byte* scratch)
      : a_(a),
        block_(block),
        layout_(a),
        head_(*reinterpret_cast<Head*>(scratch)),
        floats_(reinterpret_cast<float*>(scratch)),
        entries_(floats_ + layout_.entries),
        next_head_(a, block) {}

  void attend() {
    load_queries();
    const MaskSummary mask = summarize_mask(a_, block_, entries_);
    const float hidden_score = mask.hides_keys ? mask.weakest_hiding + score_bound() : -kInfinity;
    if (!std::isnan(hidden_score)) take_keys(mask.varies);
    if (std::isnan(hidden_score) || !has_no_weight(hidden_score)) {
      // The hidden keys count after all, so each gets its own entries.
      std::fill_n(entries_, a_.keys, has_mask(a_) ? kNan : 0);
      take_keys(has_mask(a_));
    }
    Vector shares[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      const auto is_masked = hn::Eq(totals_[v], splat(0));
      shares[v] = hn::IfThenElse(is_masked, splat(share_of_nothing(a_)), hn::Div(splat(1), totals_[v]));
    }
    write_result(a_, block_, floats_ + layout_.sums, shares);
  }

 private:
  static constexpr int64_t kWidth = Vectors * kLanes;

  // Gives each of the block's rows a lane, and the other lanes zeros.
  void transpose_rows(const float* rows, int64_t row_stride, int64_t column_stride, int64_t n, float* to) const {
    if (block_.queries.size() < kWidth) {
      for (int64_t i = 1; i <= n; ++i) store(splat(0), to + i * kWidth - kLanes);
    }
    copy_matrix({rows, column_stride, row_stride}, n, block_.queries.size(), to, kWidth);
  }

  void load_queries() const {
    float* queries = floats_ + layout_.queries;
    transpose_rows(block_.first_row_of(a_.query), a_.query.row_stride, a_.query.column_stride, a_.key_size, queries);
    const Vector scale = splat(a_.scale);
    for (const float* end = queries + a_.key_size * kWidth; queries < end; queries += kLanes) {
      store(hn::Mul(load(queries), scale), queries);
    }
  }

  // No score is larger, before it is masked. It is NaN if anything is not finite, or may overflow: that must spoil the
  // result even from a hidden key.
  float score_bound() const {
    if (!head_.is_measured) {
      head_.largest_key = largest_magnitude(head_.keys, a_.keys, a_.key_size);
      head_.largest_value = largest_magnitude(head_.values, a_.keys, a_.value_size);
      head_.is_measured = true;
    }
    const float largest_query = largest_magnitude({floats_ + layout_.queries, kWidth}, a_.key_size, kWidth);
    const float bound = largest_query * head_.largest_key * static_cast<float>(a_.key_size);
    return std::isfinite(2 * bound) && std::isfinite(head_.largest_value) ? bound : kNan;
  }

  // For every query, beside its largest score so far. It has weight if a finite mask hides all of a query's keys.
  bool has_no_weight(float score) const {
    if (score == -kInfinity) return true;
    for (int v = 0; v < Vectors; ++v) {
      const auto is_near = hn::Ge(splat(score), hn::Sub(tops_[v], splat(100)));
      if (!hn::AllFalse(kFloatTag, hn::And(is_near, hn::FirstN(kFloatTag, block_.queries.size() - v * kLanes))))
        return false;
    }
    return true;
  }

  // Starts afresh. Hidden keys are left out, unless they lie between others of one chunk.
  void take_keys(bool mask_varies) {
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      tops_[v] = splat(-kInfinity);
      totals_[v] = splat(0);
    }
    float* sums = floats_ + layout_.sums;
    for (int64_t i = 0; i < round_up(a_.value_size, kTileRows) * kWidth; i += kLanes) store(splat(0), sums + i);
    for (int64_t next = 0; next < a_.keys; next += kChunkKeys) {
      const Range chunk = trimmed(next, a_.keys, hides);
      if (chunk.size() == 0) break;
      next = chunk.begin;
      score(chunk);
      if (mask_varies) transpose_mask(chunk);
      Vector earlier[Vectors];
      weigh(chunk, earlier);
      mix(chunk, earlier);
    }
  }

  // At most a chunk of the keys from `begin` to `end`, which neither starts nor ends with an entry to leave out.
  template <class Predicate>
  Range trimmed(int64_t begin, int64_t end, const Predicate& leaves_out) const {
    while (begin < end && leaves_out(entries_[begin])) ++begin;
    end = HWY_MIN(end, begin + kChunkKeys);
    while (begin < end && leaves_out(entries_[end - 1])) --end;
    return {begin, end};
  }

  template <int Rows>
  HWY_INLINE void score_tile(int64_t key, float* scores) const {
    const Broadcasts<float> keys{head_.keys.data + key * head_.keys.stride, head_.keys.stride, 1};
    multiply_tile<Rows, Vectors>(keys, floats_ + layout_.queries, a_.key_size, MultiplyAdd(),
                                 [=](int r, int v, Vector sum)
                                     RL_SIMD { store(sum, scores + r * kWidth + v * kLanes); });
  }

  HWY_NOINLINE void score(Range chunk) {
    float* scores = floats_ + layout_.scores;
    if (a_.key_size == 0) return std::fill(scores, scores + chunk.size() * kWidth, 0.0F);
    int64_t key = chunk.begin;
    for (; key + kTileRows <= chunk.end; key += kTileRows, scores += kTileRows * kWidth) {
      for (int64_t row = key + kTileRows; row < HWY_MIN(key + 2 * kTileRows, a_.keys); ++row) {
        prefetch_row(head_.keys.data + row * head_.keys.stride, a_.key_size);
      }
      next_head_.fetch_some();
      score_tile<kTileRows>(key, scores);
    }
    for (; key + 3 <= chunk.end; key += 3, scores += 3 * kWidth) score_tile<3>(key, scores);
    for (; key < chunk.end; ++key, scores += kWidth) score_tile<1>(key, scores);
  }

  // Fills the chunk's mask, at least for the keys whose entries differ between queries.
  void transpose_mask(Range chunk) const {
    const Range keys = trimmed(chunk.begin, chunk.end, [](float entry) { return !std::isnan(entry); });
    float* mask = floats_ + layout_.mask + (keys.begin - chunk.begin) * kWidth;
    if (a_.added.data != nullptr) {
      const float* rows = block_.first_row_of(a_.added) + keys.begin * a_.added.column_stride;
      return transpose_rows(rows, a_.added.row_stride, a_.added.column_stride, keys.size(), mask);
    }
    for (int64_t key = keys.begin; key < keys.end; key += kUnit, mask += kUnit * kWidth) {
      HWY_ALIGN float rows[kWidth * kUnit];
      const Range part{key, HWY_MIN(key + kUnit, keys.end)};
      copy_mask(a_, block_, part, rows, kUnit);
      transpose_rows(rows, kUnit, 1, part.size(), mask);
    }
  }

  // Masks the chunk's scores, and raises `tops` to them. NaN does not count, but survives in its own place.
  HWY_INLINE void mask_scores(Range chunk, Vector (&tops)[Vectors]) const {
    float* scores = floats_ + layout_.scores;
    const float* mask = floats_ + layout_.mask;
    const bool fills = a_.fills;
    // From this key on, causality hides each from one more lane.
    const int64_t diagonal = a_.causal ? block_.queries.begin + 1 : chunk.end;
    for (int64_t key = chunk.begin; key < chunk.end; ++key, scores += kWidth, mask += kWidth) {
      const float shared = entries_[key];
      if (shared != 0 || key >= diagonal) {
        RL_UNROLL for (int v = 0; v < Vectors; ++v) {
          const Vector entry = std::isnan(shared) ? load(mask + v * kLanes) : splat(shared);
          Vector x = load(scores + v * kLanes);
          x = fills ? hn::IfThenElse(hn::Eq(entry, splat(0)), x, entry) : hn::Add(x, entry);
          if (const int64_t hidden = key + 1 - diagonal - v * kLanes; hidden > 0) {
            x = hn::IfThenElse(hn::FirstN(kFloatTag, HWY_MIN(hidden, kLanes)), splat(-kInfinity), x);
          }
          store(x, scores + v * kLanes);
        }
      }
      RL_UNROLL for (int v = 0; v < Vectors; ++v) tops[v] = at_least(tops[v], load(scores + v * kLanes));
    }
  }

  // Replaces the scores with weights. `earlier` gets what the chunks before now count for.
  HWY_NOINLINE void weigh(Range chunk, Vector (&earlier)[Vectors]) {
    Vector tops[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) tops[v] = tops_[v];
    mask_scores(chunk, tops);
    Vector shifts[Vectors];
    Vector totals[Vectors];
    const auto weight_of = [&](Vector score, int v)
                               RL_SIMD { return exp2_of_negative(hn::Mul(hn::Sub(score, shifts[v]), splat(kLog2E))); };
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      shifts[v] = hn::IfThenZeroElse(hn::Eq(tops[v], splat(-kInfinity)), tops[v]);
      earlier[v] = weight_of(tops_[v], v);
      tops_[v] = tops[v];
      totals[v] = splat(0);
    }
    float* scores = floats_ + layout_.scores;
    const float* value = head_.values.data + chunk.begin * head_.values.stride;
    const int64_t value_stride = head_.values.stride;
    for (const float* end = scores + chunk.size() * kWidth; scores < end; scores += kWidth, value += value_stride) {
      __builtin_prefetch(value);  // For `mix`.
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vector weight = weight_of(load(scores + v * kLanes), v);
        store(weight, scores + v * kLanes);
        totals[v] = hn::Add(totals[v], weight);
      }
    }
    RL_UNROLL for (int v = 0; v < Vectors; ++v) totals_[v] = hn::MulAdd(totals_[v], earlier[v], totals[v]);
  }

  HWY_NOINLINE void mix(Range chunk, const Vector (&earlier)[Vectors]) {
    const float* values = head_.values.data + chunk.begin * head_.values.stride;
    float* sums = floats_ + layout_.sums;
    for (int64_t column = 0; column < a_.value_size; column += kTileRows, sums += kTileRows * kWidth) {
      next_head_.fetch_some();
      multiply_tile<kTileRows, Vectors>(Broadcasts<float>{values + column, 1, head_.values.stride},
                                        floats_ + layout_.scores, chunk.size(), MultiplyAdd(),
                                        [&](int r, int v, Vector sum) RL_SIMD {
                                          float* place = sums + r * kWidth + v * kLanes;
                                          store(hn::MulAdd(load(place), earlier[v], sum), place);
                                        });
    }
  }

  const Attention& a_;
  const Block& block_;
  const Layout layout_;
  Head& head_;
  float* const floats_;
  float* const entries_;
  NextHead next_head_;
  Vector tops_[Vectors];    // The largest score so far.
  Vector totals_[Vectors];  // The sum of the weights so far, against that score.
};

void attend_in_floats(const Attention& a, const Block& block, std::byte* scratch) {
  // A few queries that are left over are not worth a vector, and less so as the only one: that leaves registers idle.
  const int64_t size = block.queries.size();
  const int64_t rest = size % kLanes <= kLanes / 4 ? size % kLanes : 0;
  const int64_t cut = block.queries.end - (size <= HWY_MIN(kLanes, 2 * kQueriesTogether) ? size : rest);
  for_each_part({block.batch, block.head, {block.queries.begin, cut}}, kTileVectors,
                [&](const Block& part, int64_t vectors) RL_SIMD {
                  if (vectors == 1) Lanes<1>(a, part, scratch).attend();
                  if (vectors == 2) Lanes<2>(a, part, scratch).attend();
                  if (vectors == 3) Lanes<kTileVectors>(a, part, scratch).attend();
                });
  if (cut == block.queries.end) return;
  const Head& head = *reinterpret_cast<const Head*>(scratch);
  attend_few_queries(a, {block.batch, block.head, {cut, block.queries.end}}, head.keys, head.values,
                     reinterpret_cast<float*>(scratch) + Layout(a).entries);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

uint64_t float_head_bytes(const Attention& attention) { return RL_DISPATCH(float_head_bytes)(attention); }

void prepare_head(const Attention& attention, const Block& block, std::byte* scratch) {
  RL_DISPATCH(prepare_head)(attention, block, scratch);
}

void attend_in_floats(const Attention& attention, const Block& block, std::byte* scratch) {
  RL_DISPATCH(attend_in_floats)(attention, block, scratch);
}

}  // namespace rushlight::compute
#endif
