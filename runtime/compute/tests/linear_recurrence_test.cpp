#include "runtime/compute/recurrent/linear_recurrence.h"

#include <cmath>

#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

enum class Kind { ByHead, ByRow, DeltaRule, Selective };

// What the queries read, and then the final state.
std::vector<double> in_float64(const LinearRecurrence& scan) {
  const int64_t rows = scan.key_size;
  const int64_t width = scan.value_size;
  std::vector<double> out(scan.batch * scan.steps * scan.heads * width);
  std::vector<double> states(scan.initial, scan.initial + scan.batch * scan.heads * rows * width);
  for (int64_t at = 0; at < static_cast<int64_t>(out.size()); ++at) {
    const int64_t place = at / width;
    const int64_t head = place % scan.heads;
    const int64_t keys = place / (scan.heads / scan.key_heads) * rows;
    double* state = &states[(place / scan.heads / scan.steps * scan.heads + head) * rows * width + at % width];
    double recalled = 0;
    for (int64_t row = 0; row < rows; ++row) {
      state[row * width] *=
          scan.rate != nullptr
              ? std::exp(double{scan.interval[at]} * scan.rate[(head * rows + row) * width + at % width])
              : scan.decay[scan.decays_by_row ? place * rows + row : place];
      recalled += state[row * width] * scan.key[keys + row];
    }
    double value = scan.value[at];
    if (scan.rate != nullptr) value *= scan.interval[at];
    if (scan.beta != nullptr) value = (value - recalled) * scan.beta[place];
    for (int64_t row = 0; row < rows; ++row) {
      state[row * width] += value * scan.key[keys + row];
      out[at] += state[row * width] * scan.query[keys + row];
    }
  }
  out.insert(out.end(), states.begin(), states.end());
  return out;
}

void check(Kind kind, LinearRecurrence scan) {
  const int64_t places = scan.batch * scan.steps * scan.heads;
  const int64_t keys = scan.batch * scan.steps * scan.key_heads * scan.key_size;
  const int64_t values = places * scan.value_size;
  const int64_t matrices = scan.heads * scan.key_size * scan.value_size;
  scan.decays_by_row = kind == Kind::ByRow || kind == Kind::DeltaRule;
  const Guarded query(keys, 1), key(keys, 2), value(values, 3), initial(scan.batch * matrices, 4);
  const Guarded decay(places * (scan.decays_by_row ? scan.key_size : 1), 5), beta(places, 6);
  const Guarded interval(values, 7), rate(matrices, 8), results(values + initial.size());
  // As in a model, no step makes the state grow.
  for (int64_t i = 0; i < keys; ++i) key[i] /= std::sqrt(static_cast<float>(scan.key_size));
  for (int64_t i = 0; i < places; ++i) beta[i] = std::abs(beta[i]);
  for (int64_t i = 0; i < values; ++i) interval[i] = std::abs(interval[i]);
  for (int64_t i = 0; i < matrices; ++i) rate[i] = -std::abs(rate[i]);
  if (values > 0) value[values / 2] = NAN;
  scan.query = query.data();
  scan.key = key.data();
  scan.value = value.data();
  scan.initial = initial.data();
  scan.decay = kind == Kind::Selective ? nullptr : decay.data();
  scan.beta = kind == Kind::DeltaRule ? beta.data() : nullptr;
  scan.interval = kind == Kind::Selective ? interval.data() : nullptr;
  scan.rate = kind == Kind::Selective ? rate.data() : nullptr;
  scan.out = results.data();
  scan.final = results.data() + values;
  expect_computes(in_float64(scan), sum_tolerance(scan.key_size * (scan.steps + 1)), results,
                  linear_recurrence_scratch(scan), [&](const Workspace& threads) { recur_linearly(scan, threads); });
}

TEST(LinearRecurrence, EachKindOfDecay) {
  for (const Kind kind : {Kind::ByHead, Kind::ByRow, Kind::DeltaRule, Kind::Selective}) {
    check(kind, {1, 1, 1, 1, 1, 1});
    check(kind, {2, 0, 2, 1, 3, 5});
    check(kind, {2, 7, 4, 2, 5, 19});
    check(kind, {1, 9, 3, 3, 33, 150});
  }
}

}  // namespace
}  // namespace rushlight::compute
