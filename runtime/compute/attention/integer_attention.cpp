// Each chunk's weights are rounded against its own largest, so that one strong key does not round the weak ones away.
#include "runtime/compute/attention/integer_attention.h"

#include <algorithm>
#include <cmath>

#include "runtime/compute/attention/masks.h"
#include "runtime/compute/simd/target.h"
#include "runtime/compute/vecmath/rows.h"

#define HWY_TARGET_INCLUDE "runtime/compute/attention/integer_attention.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/attention/tile.h"
#include "runtime/compute/quant/dot_products.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// A chunk's sum of weights times values fits int32: 2^7 * 2^13 * 2047.
static_assert(kChunkKeys <= 128);
constexpr float kWeightBits = 13;
constexpr float kValueLevels = 2047;
// Over the root of a key's size, this is the largest level of a query or a key. Their product then fits int32.
constexpr float kLargestNorm = 46000;
// What rounding may typically add to a score, and so to its weight as a share.
constexpr float kScoreError = 2e-3F;
// The largest value may be this many times the mean magnitude, which then has 32 levels.
constexpr float kValueRange = 64;

// What round_head leaves at the start of the scratch.
struct Rounded {
  int64_t keys;  // Those that the mask does not hide.
  float to_query_levels;
  float to_exponent;  // From an integer score to a power of 2.
  float value_step;
};

// Where things lie in the scratch, in words of two int16s, or of one int32 or float.
struct Layout {
  explicit Layout(const Attention& a)
      : key_words(round_up(a.key_size, 2 * kUnit) / 2),
        value_words(round_up(a.value_size, kUnit)),
        keys(visible + round_up(a.keys, kUnit)),
        values(keys + round_up(a.keys, kUnit) * key_words),
        query_rows(values + divide_up(a.keys, 2) * value_words),
        queries(query_rows + kBlockQueries * key_words),
        scores(queries + kBlockQueries * key_words),
        out(scores + kBlockQueries * kChunkKeys),
        end(out + kBlockQueries * value_words) {}

  int64_t key_words;
  int64_t value_words;
  int64_t visible = kUnit;  // The keys that count, and then the rest.
  int64_t keys;             // [keys, key_words]
  int64_t values;           // [pairs of keys, value_words]
  int64_t query_rows;
  int64_t queries;  // This and the rest have a column for each query.
  int64_t scores;
  int64_t out;
  int64_t end;
};

uint64_t integer_head_bytes(const Attention& a) { return float_bytes(Layout(a).end); }

HWY_INLINE void store_words(Ints words, int32_t* to) { hn::StoreU(words, kIntTag, to); }

// The low 16 bits of the result are the product, rounded.
HWY_INLINE Ints to_level(Vector x, Vector factor) {
  return hn::BitCast(kIntTag, hn::MulAdd(x, factor, splat(kRounder)));
}

HWY_INLINE Ints join_levels(Ints low, Ints high) {
  return hn::BitCast(kIntTag, hn::OddEven(hn::BitCast(kPairTag, hn::ShiftLeft<16>(high)), hn::BitCast(kPairTag, low)));
}

// Writes `words` words, and up to a vector more, from the numbers of two rows. The second may be one short.
HWY_INLINE void round_pairs(const float* low, const float* high, int64_t words, int64_t highs, Vector factor,
                            int32_t* out) {
  int64_t i = 0;
  for (; i + kLanes <= highs; i += kLanes) {
    store_words(join_levels(to_level(load(low + i), factor), to_level(load(high + i), factor)), out + i);
  }
  if (i == words) return;
  const Ints rest = to_level(hn::LoadN(kFloatTag, low + i, words - i), factor);
  store_words(join_levels(rest, to_level(hn::LoadN(kFloatTag, high + i, highs - i), factor)), out + i);
}

// Which two of a row's numbers share a word does not matter, so long as queries and keys agree.
HWY_INLINE void round_row(const float* row, int64_t n, Vector factor, int32_t* out) {
  const int64_t half = divide_up(n, 2);
  round_pairs(row, row + half, half, n - half, factor, out);
}

struct Magnitudes {
  float largest;
  float mean;  // Not finite if an element is not.

  bool are_ordinary() const { return std::isfinite(mean) && 1e-15F < largest && largest < 1e15F; }
};

template <class RowAt>
HWY_INLINE Magnitudes magnitudes_of(int64_t rows, int64_t n, const RowAt& row_at) {
  Vector largest = splat(0);
  Vector sums = splat(0);
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = row_at(i);
    prefetch_row(row_at(HWY_MIN(i + kRowsAhead, rows - 1)), n);
    Vector row_largest = splat(0);
    Vector row_sums = splat(0);
    for_each_vector(n, [&](auto place) RL_SIMD {
      const Vector size = hn::Abs(place.read(row));
      row_largest = hn::Max(row_largest, size);
      row_sums = hn::Add(row_sums, size);
    });
    largest = hn::Max(largest, row_largest);
    sums = hn::Add(sums, row_sums);
  }
  return {hn::ReduceMax(kFloatTag, largest), hn::ReduceSum(kFloatTag, sums) / static_cast<float>(HWY_MAX(rows * n, 1))};
}

// Lists the keys that the mask leaves alone, and then those that it hides. Returns the number of the first kind, or 0
// if there is a third.
int64_t order_keys(const float* entries, int64_t keys, int32_t* order) {
  int64_t count = 0;
  for (int64_t key = 0, hidden = keys; key < keys; ++key) {
    if (entries[key] != 0 && !hides(entries[key])) return 0;
    order[entries[key] == 0 ? count++ : --hidden] = static_cast<int32_t>(key);
  }
  return count;
}

bool round_head(const Attention& a, const Block& block, std::byte* scratch) {
  const Layout layout(a);
  auto* words = reinterpret_cast<int32_t*>(scratch);
  int32_t* order = words + layout.visible;
  float* entries = reinterpret_cast<float*>(scratch) + layout.keys;  // Until the keys take their place.
  // Two queries are enough to turn most such masks away.
  if (summarize_mask(a, {block.batch, block.head, {0, 2}}, entries).varies) return false;
  const MaskSummary mask = summarize_mask(a, {block.batch, block.head, {0, a.queries}}, entries);
  const int64_t count = order_keys(entries, a.keys, order);
  if (count == 0) return false;

  const auto key_at = [order, rows = block.keys(a), stride = a.key.row_stride](int64_t i) {
    return rows + order[i] * stride;
  };
  const auto value_at = [order, rows = block.values(a), stride = a.value.row_stride](int64_t i) {
    return rows + order[i] * stride;
  };
  const Magnitudes queries = magnitudes_of(
      a.queries, a.key_size, [rows = a.query.at(block.batch, block.head, 0), stride = a.query.row_stride](int64_t i) {
        return rows + i * stride;
      });
  const Magnitudes keys = magnitudes_of(count, a.key_size, key_at);
  const Magnitudes values = magnitudes_of(count, a.value_size, value_at);
  const Magnitudes hidden_keys =
      magnitudes_of(a.keys - count, a.key_size, [&](int64_t i) { return key_at(count + i); });
  const Magnitudes hidden_values =
      magnitudes_of(a.keys - count, a.value_size, [&](int64_t i) { return value_at(count + i); });
  if (!queries.are_ordinary() || !keys.are_ordinary() || !values.are_ordinary()) return false;
  // A hidden key must come to no weight at all, and a NaN in one must still show.
  const auto size = static_cast<float>(a.key_size);
  const float largest_score = a.scale * size * queries.largest * std::max(keys.largest, hidden_keys.largest);
  if (!(mask.weakest_hiding + 2 * largest_score < -100) || !std::isfinite(hidden_keys.mean + hidden_values.mean))
    return false;
  const float levels = std::min(kLargestNorm / std::sqrt(size), 32000.0F) - 1;
  // Rounding errors have a deviation of 0.29 levels, and add as a random walk does.
  const float spread = std::max(queries.mean * keys.largest, keys.mean * queries.largest);
  if (a.scale * std::sqrt(size) * spread * 0.5F / levels > kScoreError) return false;
  if (values.largest > kValueRange * values.mean) return false;

  const Vector to_key_levels = splat(levels / keys.largest);
  // The last key fills the last tile, which leaves the largest score as it is.
  for (int64_t i = 0; i < round_up(count, kTileRows); ++i) {
    round_row(key_at(HWY_MIN(i, count - 1)), a.key_size, to_key_levels, words + layout.keys + i * layout.key_words);
  }
  const Vector to_value_levels = splat(kValueLevels / values.largest);
  for (int64_t i = 0; i < count; i += 2) {
    round_pairs(value_at(i), value_at(HWY_MIN(i + 1, count - 1)), a.value_size, a.value_size, to_value_levels,
                words + layout.values + i / 2 * layout.value_words);
  }
  *reinterpret_cast<Rounded*>(scratch) = {count, levels / queries.largest,
                                          a.scale * kLog2E * (queries.largest / levels) * (keys.largest / levels),
                                          values.largest / kValueLevels};
  return true;
}

// As to_level, of 2^x for x <= kWeightBits. It is within 1e-4 before it is rounded, and never above 2^13.
HWY_INLINE Ints weight_of(Vector x) {
  x = hn::Max(x, splat(-2));
  const Vector rounder = splat(kRounder + 127);
  const Vector shifted = hn::Add(x, rounder);
  const Vector r = hn::Sub(x, hn::Sub(shifted, rounder));
  const Vector power = hn::BitCast(kFloatTag, hn::ShiftLeft<23>(hn::BitCast(kIntTag, shifted)));
  return to_level(polynomial(r, 0.05517167F, 0.24261114F, 0.693261F, 0.99992806F), power);
}

// Replaces the scores of a vector of queries with pairs of weights, and returns each query's sum of them.
HWY_INLINE Vector weigh(int32_t* scores, int64_t stride, int64_t keys, Vector top, Vector to_exponent) {
  const auto weight_at = [&](int64_t key) RL_SIMD {
    const Vector score = hn::ConvertTo(kFloatTag, load_words(scores + key * stride));
    return weight_of(hn::MulAdd(hn::Sub(score, top), to_exponent, splat(kWeightBits)));
  };
  Ints sums = hn::Zero(kIntTag);
  int32_t* pairs = scores;
  const auto add_pair = [&](Ints first, Ints second) RL_SIMD {
    const Ints pair = join_levels(first, second);
    store_words(pair, pairs);
    pairs += stride;
    sums = add_in_place(sums, add_halves(pair));
  };
  for (int64_t key = 0; key + 1 < keys; key += 2) add_pair(weight_at(key), weight_at(key + 1));
  if (keys % 2 != 0) add_pair(weight_at(keys - 1), hn::Zero(kIntTag));
  return hn::ConvertTo(kFloatTag, sums);
}

template <Accumulation How, int Vectors>
void attend_block(const Attention& a, const Block& block, std::byte* scratch) {
  constexpr int64_t kWidth = Vectors * kLanes;
  const Layout layout(a);
  const int64_t steps = divide_up(a.key_size, 2);
  const float* query = block.first_row_of(a.query);
  const int64_t count = block.queries.size();
  const auto add = [](Ints sum, Ints right, Ints left)
                       RL_SIMD { return Step<16, How>::add_products(sum, right, left); };
  const Rounded head = *reinterpret_cast<const Rounded*>(scratch);
  auto* words = reinterpret_cast<int32_t*>(scratch);
  auto* floats = reinterpret_cast<float*>(scratch);
  for (int64_t i = 0; i < kWidth; ++i) {
    round_row(query + HWY_MIN(i, count - 1) * a.query.row_stride, a.key_size, splat(head.to_query_levels),
              words + layout.query_rows + i * layout.key_words);
  }
  compute::transpose(floats + layout.query_rows, layout.key_words, floats + layout.queries, kWidth, kWidth, steps);
  int32_t* scores = words + layout.scores;
  float* out = floats + layout.out;
  std::fill_n(out, layout.value_words * kWidth, 0.0F);

  NextHead next_head(a, block);
  const Vector to_exponent = splat(head.to_exponent);
  Vector tops[Vectors];
  Vector totals[Vectors];
  RL_UNROLL for (int v = 0; v < Vectors; ++v) {
    tops[v] = splat(-0x1p31F);
    totals[v] = splat(0);
  }
  for (int64_t first = 0; first < head.keys; first += kChunkKeys) {
    const int64_t keys = HWY_MIN(kChunkKeys, head.keys - first);
    Ints largest[Vectors];
    RL_UNROLL for (Ints& score : largest) score = hn::Set(kIntTag, INT32_MIN);
    for (int64_t key = 0; key < keys; key += kTileRows) {
      const Broadcasts<int32_t> rows{words + layout.keys + (first + key) * layout.key_words, layout.key_words, 1};
      next_head.fetch_some();
      multiply_tile<kTileRows, Vectors>(rows, words + layout.queries, steps, add,
                                        [&](int r, int v, Ints score) RL_SIMD {
                                          store_words(score, scores + (key + r) * kWidth + v * kLanes);
                                          largest[v] = hn::Max(largest[v], score);
                                        });
    }

    // What the earlier chunks and this one count for, against the largest score so far.
    Vector earlier[Vectors];
    Vector own[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Vector top = hn::ConvertTo(kFloatTag, largest[v]);
      const Vector before = tops[v];
      tops[v] = hn::Max(before, top);
      earlier[v] = exp2_of_negative(hn::Mul(hn::Sub(before, tops[v]), to_exponent));
      own[v] = exp2_of_negative(hn::Mul(hn::Sub(top, tops[v]), to_exponent));
      const Vector sum = hn::Mul(weigh(scores + v * kLanes, kWidth, keys, top, to_exponent), own[v]);
      totals[v] = hn::MulAdd(totals[v], earlier[v], sum);
    }

    for (int64_t column = 0; column < a.value_size; column += kTileRows) {
      const Broadcasts<int32_t> columns{words + layout.values + first / 2 * layout.value_words + column, 1,
                                        layout.value_words};
      next_head.fetch_some();
      multiply_tile<kTileRows, Vectors>(columns, scores, divide_up(keys, 2), add, [&](int r, int v, Ints sum) RL_SIMD {
        float* place = out + (column + r) * kWidth + v * kLanes;
        store(hn::MulAdd(hn::ConvertTo(kFloatTag, sum), own[v], hn::Mul(load(place), earlier[v])), place);
      });
    }
  }

  Vector shares[Vectors];
  RL_UNROLL for (int v = 0; v < Vectors; ++v) shares[v] = hn::Div(splat(head.value_step), totals[v]);
  write_result(a, block, out, shares);
}

template <Accumulation How>
void attend_parts(const Attention& a, const Block& block, std::byte* scratch) {
  // Without a dot product instruction, each product needs a register on its way to the sum.
  constexpr int kMost = How == Accumulation::Dot || kRegisters > 16 ? kTileVectors : 2;
  for_each_part(block, kMost, [&](const Block& part, int64_t vectors) RL_SIMD {
    if (vectors == 1) attend_block<How, 1>(a, part, scratch);
    if (vectors == 2) attend_block<How, 2>(a, part, scratch);
    if (vectors == 3) attend_block<How, kMost>(a, part, scratch);
  });
}

void attend_in_integers(const Attention& a, const Block& block, std::byte* scratch) {
  constexpr Accumulation kBest = kMayHaveDot ? Accumulation::Dot : Accumulation::Wide;
  (uses_dot_product() ? attend_parts<kBest> : attend_parts<Accumulation::Wide>)(a, block, scratch);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

bool suits_integers(const Attention& a) {
  // With fewer, rounding the keys and values costs more than it saves.
  constexpr int64_t kFewestQueries = 24;
  // NEON multiplies 16-bit integers no faster than floats.
  return RL_X86 && !a.causal && a.queries >= kFewestQueries && a.scale > 0 && a.query.column_stride == 1 &&
         a.key.column_stride == 1 && a.value.column_stride == 1;
}

uint64_t integer_head_bytes(const Attention& attention) { return RL_DISPATCH(integer_head_bytes)(attention); }

bool round_head(const Attention& attention, const Block& block, std::byte* scratch) {
  return RL_DISPATCH(round_head)(attention, block, scratch);
}

void attend_in_integers(const Attention& attention, const Block& block, std::byte* scratch) {
  RL_DISPATCH(attend_in_integers)(attention, block, scratch);
}

}  // namespace rushlight::compute
#endif
