#include "runtime/compute/attention/attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "runtime/compute/attention/integer_attention.h"
#include "runtime/compute/attention/masks.h"
#include "runtime/compute/simd/target.h"
#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

// Two batches of four heads, which share two heads of keys. Heads lie inside rows, as a projection leaves them.
struct Case {
  Case(int64_t queries, int64_t keys, int64_t key_size, int64_t value_size)
      : query(8 * queries * key_size, 1),
        key(4 * keys * key_size, 2),
        value(4 * keys * value_size, 3),
        mask(queries * keys, 4),
        out(8 * queries * value_size),
        a{2,
          4,
          2,
          queries,
          keys,
          key_size,
          value_size,
          {query.data(), 4 * queries * key_size, key_size, 4 * key_size},
          {key.data(), 2 * keys * key_size, key_size, 2 * key_size},
          {value.data(), 2 * keys * value_size, value_size, 2 * value_size},
          {out.data(), 4 * queries * value_size, value_size, 4 * value_size},
          0.7F,
          {},
          {}} {}

  double score(int64_t batch, int64_t head, int64_t i, int64_t j) const {
    if (a.causal && j > i) return -INFINITY;
    double sum = 0;
    for (int64_t d = 0; d < a.key_size; ++d) {
      sum += 1.0 * a.query.at(batch, head, i)[d * a.query.column_stride] *
             a.key.at(batch, head / 2, j)[d * a.key.column_stride];
    }
    double entry = a.added.data != nullptr ? a.added.at(batch, head, i)[j * a.added.column_stride] : 0;
    if (a.allowed.data != nullptr && a.allowed.at(batch, head, i)[j * a.allowed.column_stride] == 0) entry = -INFINITY;
    return a.fills && entry != 0 ? entry : sum * a.scale + entry;
  }

  // Calls `check` with a boolean mask, and with masks of each entry that models hide keys with.
  void with_each_mask(const std::function<bool(int64_t, int64_t)>& sees, const std::function<void()>& check) {
    std::vector<uint8_t> allowed;
    for (int64_t i = 0; i < mask.size(); ++i) allowed.push_back(sees(i / a.keys, i % a.keys) ? 1 + i % 200 : 0);
    a.added = {};
    a.allowed = {allowed.data(), 0, 0, a.keys};
    check();
    a.allowed = {};
    a.added = {mask.data(), 0, 0, a.keys};
    for (const float entry : {-INFINITY, -FLT_MAX}) {
      SCOPED_TRACE(entry);
      for (int64_t i = 0; i < mask.size(); ++i) mask[i] = allowed[i] != 0 ? -0.0F : entry;
      check();
    }
  }

  void expect(double tolerance) const {
    std::vector<double> expected(out.size());
    for (int64_t row = 0; row < 8 * a.queries; ++row) {
      const int64_t batch = row / 4 / a.queries, i = row / 4 % a.queries, head = row % 4;
      std::vector<double> weights;
      double top = -DBL_MAX, total = 0;
      for (int64_t j = 0; j < a.keys; ++j) top = std::max(top, weights.emplace_back(score(batch, head, i, j)));
      for (double& weight : weights) total += weight = std::exp(weight - top);
      if (total == 0 && a.safe) total = 1;
      for (int64_t j = 0; j < a.keys; ++j) {
        const float* values = a.value.at(batch, head / 2, j);
        for (int64_t d = 0; d < a.value_size; ++d) {
          expected[row * a.value_size + d] += weights[j] / total * values[d * a.value.column_stride];
        }
      }
    }
    for (const bool allows_dot_product : {true, false}) {
      expect_computes(expected, tolerance, out, attention_scratch(a), [&](const Workspace& workspace) {
        force_target(active_target(), allows_dot_product);
        attend(a, workspace);
      });
      if (!a.may_round) break;
    }
  }

  void expect() const { expect(sum_tolerance(a.key_size)); }

  // Rounding must show, where the processor gains by it, and stay within its bound.
  void expect_rounded() {
    attend_with(false);
    const std::vector<float> exact = out.values();
    attend_with(true);
    EXPECT_EQ(out.values() != exact, suits_integers(a));
    expect(1e-3);
  }

  void attend_with(bool may_round) {
    a.may_round = may_round;
    const Scratch scratch = attention_scratch(a);
    const Guarded memory(static_cast<int64_t>(scratch.per_worker / sizeof(float)));
    attend(a, {nullptr, 1, scratch, nullptr, reinterpret_cast<std::byte*>(memory.data())});
  }

  Guarded query, key, value, mask, out;
  Attention a;
};

TEST(Attention, ShapesWithAndWithoutCausality) {
  const int64_t shapes[][4] = {{1, 70, 64, 80}, {3, 5, 7, 3},   {53, 70, 16, 20}, {60, 9, 5, 70},  {5, 0, 4, 4},
                               {0, 5, 4, 4},    {49, 49, 8, 8}, {9, 7, 0, 4},     {147, 261, 3, 5}};
  for (const auto& [queries, keys, key_size, value_size] : shapes) {
    SCOPED_TRACE(queries);
    Case c(queries, keys, key_size, value_size);
    c.expect();
    c.a.causal = true;
    c.expect();
  }
}

TEST(Attention, FewQueriesTogether) {
  for (const int64_t queries : {2, 4, 5, 7, 8, 20}) {
    SCOPED_TRACE(queries);
    Case c(queries, 71, 21, 53);
    c.a.added = {c.mask.data(), 0, 0, 71};
    c.expect();
    c.a.causal = true;
    c.expect();
  }
}

TEST(Attention, ColumnMajorOperands) {
  for (int64_t queries : {2, 20}) {
    Case c(queries, 19, 6, 5);
    c.a.query = {c.query.data(), 24 * queries, 6 * queries, 1, queries};
    c.a.key = {c.key.data(), 12 * 19, 6 * 19, 1, 19};
    c.a.value = {c.value.data(), 10 * 19, 5 * 19, 1, 19};
    c.a.added = {c.mask.data(), 0, 0, 1, queries};
    c.expect();
  }
}

TEST(Attention, MasksOfEitherKind) {
  for (int64_t queries : {3, 50}) {
    Case c(queries, 37, 8, 8);
    std::fill_n(c.mask.data() + 37, 37 + 20, -INFINITY);
    std::vector<uint8_t> allowed;
    for (float x : c.mask.values()) allowed.push_back(x > 0 ? 200 : 0);
    for (int64_t row_stride : {0, 37}) {
      for (bool safe : {true, false}) {
        c.a.safe = safe;
        c.a.allowed = {};
        c.a.added = {c.mask.data(), 0, 0, row_stride};
        c.expect();
        c.a.added = {};
        c.a.allowed = {allowed.data(), 0, 0, row_stride};
        c.expect();
      }
    }
  }
}

TEST(Attention, ANanScoreSpoilsItsQueryAlone) {
  Case c(6, 21, 8, 8);
  c.query[3] = c.mask[2 * 21 + 20] = NAN;
  c.mask[3 * 21] = INFINITY;
  c.a.added = {c.mask.data(), 0, 0, 21};
  c.expect();
}

TEST(Attention, MasksThatHideKeysFromWholeBlocks) {
  const std::function<bool(int64_t, int64_t)> shapes[] = {
      [](int64_t, int64_t key) { return key < 21; },
      [](int64_t, int64_t key) { return key > 130; },
      [](int64_t, int64_t key) { return key % 70 < 3; },
      [](int64_t query, int64_t key) { return std::abs(2 * query - key) < 9 || key == 0; },
      // These leave some queries no key.
      [](int64_t query, int64_t key) { return key >= 20 && key <= query; },
      [](int64_t query, int64_t key) { return query < 10 && key < 10; },
  };
  for (const auto& sees : shapes) {
    SCOPED_TRACE(&sees - shapes);
    Case c(65, 150, 4, 4);
    c.a.safe = (&sees - shapes) % 2 == 0;
    c.with_each_mask(sees, [&] { c.expect(); });
  }
}

TEST(Attention, AMaskAndCausalityTogether) {
  Case c(70, 60, 4, 4);
  c.a.causal = true;
  c.with_each_mask([](int64_t query, int64_t key) { return key > 5 && query - key < 30; }, [&] { c.expect(); });
}

// Sums are rounded a chunk at a time, so equal bits show that the chunks start at the first key that is seen.
TEST(Attention, PaddingChangesNoBit) {
  for (const bool may_round : {false, true}) {
    Case c(32, 300, 8, 8);
    Attention padded = c.a;
    c.a.keys = 200;
    c.a.key.data = padded.key.at(0, 0, 70);
    c.a.value.data = padded.value.at(0, 0, 70);
    c.attend_with(may_round);
    const std::vector<float> unpadded = c.out.values();
    c.a = padded;
    c.with_each_mask([](int64_t, int64_t key) { return key >= 70 && key < 270; },
                     [&] {
                       c.attend_with(may_round);
                       EXPECT_EQ(c.out.values(), unpadded);
                     });
  }
}

TEST(Attention, WhatIsNotFiniteShowsThroughAMask) {
  for (const float wild : {NAN, INFINITY}) {
    Case c(33, 40, 8, 8);
    c.key[39 * 16] = c.value[38 * 16 + 8] = c.query[c.query.size() - 33] = wild;
    for (const bool fills : {false, true}) {
      c.a.fills = c.a.may_round = fills;
      c.with_each_mask([](int64_t, int64_t key) { return key < 20; }, [&] { c.expect(fills ? 1e-3 : 1e-6); });
    }
    c.a.added = {};
    c.a.may_round = false;
    c.a.causal = true;
    c.expect();
  }
}

TEST(Attention, AScoreMayOutweighAFiniteMask) {
  Case c(32, 40, 1, 8);
  std::fill_n(c.query.data(), c.query.size(), 1.0F);
  c.key[39 * 2] = 2e4;
  for (int64_t key = 0; key < 40; ++key) c.mask[key] = key < 20 ? 0 : -1e4;
  c.a.added = {c.mask.data()};
  c.expect();
  EXPECT_EQ(c.out[0], c.value[39 * 16]);
}

TEST(Masks, ASummarySaysWhatEachKeyNeeds) {
  Case c(20, 70, 1, 1);
  for (const bool causal : {false, true}) {
    c.a.causal = causal;
    c.with_each_mask([](int64_t query, int64_t key) { return std::abs(query - key) <= 5; },
                     [&] {
                       on_every_target([&] {
                         const Guarded entries(70 + kUnit);
                         const MaskSummary summary = summarize_mask(c.a, {0, 0, {10, 14}}, entries.data());
                         EXPECT_TRUE(summary.hides_keys && summary.varies && hides(summary.weakest_hiding));
                         std::string kinds;
                         for (int64_t key = 0; key < 70; ++key)
                           kinds += hides(entries[key]) ? '-' : entries[key] == 0 ? '0' : '?';
                         EXPECT_EQ(kinds,
                                   (causal ? "-----???000000-----" : "-----???00000000???") + std::string(51, '-'));
                       });
                     });
  }
}

TEST(RoundedAttention, HasEveryRemainderOfBlocksChunksAndWords) {
  const int64_t shapes[][4] = {{24, 2, 1, 1}, {33, 131, 7, 3}, {101, 9, 40, 17}, {25, 256, 32, 16}};
  for (const auto& [queries, keys, key_size, value_size] : shapes) {
    SCOPED_TRACE(queries);
    Case(queries, keys, key_size, value_size).expect_rounded();
  }
}

TEST(RoundedAttention, TheLargestSumsFitInt32) {
  Case c(24, 128, 64, 4);
  for (const Guarded* x : {&c.query, &c.key, &c.value}) std::fill_n(x->data(), x->size(), -0.1F);
  c.a.may_round = true;
  c.expect(1e-6);
}

TEST(RoundedAttention, HiddenKeysDoNotCoarsenTheOthers) {
  Case c(30, 37, 8, 8);
  std::vector<uint8_t> allowed;
  for (int64_t i = 0; i < 30 * 37; ++i) c.mask[i] = allowed.emplace_back(i % 37 % 3) != 0 ? 0 : -1e9F;
  for (int64_t i = 0; i < c.key.size(); ++i) {
    if (i / 16 % 37 % 3 == 0) c.key[i] = c.value[i] = 1e4;
  }
  for (int64_t row_stride : {0, 37}) {
    c.a.allowed = {};
    c.a.added = {c.mask.data(), 0, 0, row_stride};
    c.expect_rounded();
    c.a.added = {};
    c.a.allowed = {allowed.data(), 0, 0, row_stride};
    c.expect_rounded();
  }
}

TEST(RoundedAttention, LeavesToFloatsWhatRoundingWouldSpoil) {
  const auto fill = [](const Guarded& x, float value) { std::fill_n(x.data(), x.size(), value); };
  const auto scale = [](const Guarded& x, float factor) {
    for (int64_t i = 0; i < x.size(); ++i) x[i] *= factor;
  };
  const auto in_each_head = [](const Guarded& x, float value) {
    for (int64_t i = 0; i < 32; i += 8) x[i] = x[x.size() / 2 + i] = value;
  };
  const std::function<void(Case&)> changes[] = {
      [&](Case& c) { c.a.causal = true; },
      [&](Case& c) { c.mask[36] = -0.5F; },
      [&](Case& c) { c.mask[c.mask.size() - 1] = -INFINITY; },
      [&](Case& c) { fill(c.mask, -INFINITY); },
      [&](Case& c) { fill(c.mask, NAN); },
      [&](Case& c) { fill(c.query, 0); },
      [&](Case& c) { in_each_head(c.query, NAN); },
      [&](Case& c) { in_each_head(c.query, 1e4); },
      [&](Case& c) { in_each_head(c.value, NAN); },
      [&](Case& c) { in_each_head(c.value, 1e4); },
      [&](Case& c) { scale(c.key, 1e3); },
      [&](Case& c) { scale(c.value, 1e-30F); },
  };
  for (const auto& change : changes) {
    SCOPED_TRACE(&change - changes);
    Case c(110, 37, 8, 8);
    fill(c.mask, 0);
    c.a.added = {c.mask.data(), 0, 0, 37};
    change(c);
    c.attend_with(false);
    const std::vector<float> exact = c.out.values();
    c.attend_with(true);
    EXPECT_EQ(std::memcmp(exact.data(), c.out.data(), exact.size() * sizeof(float)), 0);
  }
}

}  // namespace
}  // namespace rushlight::compute
