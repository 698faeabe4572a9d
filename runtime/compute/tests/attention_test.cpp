#include "runtime/compute/attention/attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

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
    if (a.allowed.data != nullptr && a.allowed.at(batch, head, i)[j * a.allowed.column_stride] == 0) return -INFINITY;
    double sum = 0;
    for (int64_t d = 0; d < a.key_size; ++d) {
      sum += 1.0 * a.query.at(batch, head, i)[d * a.query.column_stride] *
             a.key.at(batch, head / 2, j)[d * a.key.column_stride];
    }
    return sum * a.scale + (a.added.data != nullptr ? a.added.at(batch, head, i)[j * a.added.column_stride] : 0);
  }

  void expect() const {
    std::vector<double> expected(out.size());
    for (int64_t row = 0; row < 8 * a.queries; ++row) {
      const int64_t batch = row / 4 / a.queries, i = row / 4 % a.queries, head = row % 4;
      std::vector<double> weights;
      double top = -DBL_MAX, total = 0;
      for (int64_t j = 0; j < a.keys; ++j) top = std::max(top, weights.emplace_back(score(batch, head, i, j)));
      for (double& weight : weights) total += weight = std::exp(weight - top);
      for (int64_t j = 0; j < a.keys && (total != 0 || !a.safe); ++j) {
        const float* values = a.value.at(batch, head / 2, j);
        for (int64_t d = 0; d < a.value_size; ++d) {
          expected[row * a.value_size + d] += weights[j] / total * values[d * a.value.column_stride];
        }
      }
    }
    expect_computes(expected, sum_tolerance(a.key_size), out, attention_scratch(a),
                    [&](const Workspace& workspace) { attend(a, workspace); });
  }

  Guarded query, key, value, mask, out;
  Attention a;
};

TEST(Attention, ShapesWithAndWithoutCausality) {
  const int64_t shapes[][4] = {{1, 70, 64, 80}, {3, 5, 7, 3}, {53, 70, 16, 20},
                               {60, 9, 5, 70},  {5, 0, 4, 4}, {0, 5, 4, 4}};
  for (const auto& [queries, keys, key_size, value_size] : shapes) {
    SCOPED_TRACE(queries);
    Case c(queries, keys, key_size, value_size);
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

}  // namespace
}  // namespace rushlight::compute
