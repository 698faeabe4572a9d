#include "runtime/compute/recurrent/linear_recurrence.h"

#include <algorithm>

#define HWY_TARGET_INCLUDE "runtime/compute/recurrent/linear_recurrence.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Columns of the state never meet, so a strip of them takes all its steps while it is in the L1 cache. Four sums hide
// the latency of a multiply-add.
constexpr int kVectors = 4;
constexpr int64_t kWidth = kVectors * kLanes;

using Row = Vector[kVectors];

// The columns past `count` are zeros.
HWY_INLINE void read_row(const float* from, int64_t count, Row& row) {
  RL_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    const int64_t left = count - i * kLanes;
    row[i] = left >= kLanes ? load(from + i * kLanes)
             : left > 0     ? hn::LoadN(kFloatTag, from + i * kLanes, static_cast<size_t>(left))
                            : splat(0);
  }
}

HWY_INLINE void write_row(const Row& row, int64_t count, float* to) {
  RL_UNROLL
  for (int i = 0; i < kVectors; ++i) {
    const int64_t left = count - i * kLanes;
    if (left >= kLanes) {
      store(row[i], to + i * kLanes);
    } else if (left > 0) {
      hn::StoreN(row[i], kFloatTag, to + i * kLanes, static_cast<size_t>(left));
    }
  }
}

HWY_INLINE void copy_row(const float* from, int64_t count, float* to, int64_t room) {
  Row row;
  read_row(from, count, row);
  write_row(row, room, to);
}

// One step of one strip.
struct Step {
  int64_t rows;
  float* state;  // [rows, kWidth]
  const float* query;
  const float* key;
};

// decay(row, i) is the factor of that vector of the state.
template <class Decay>
HWY_INLINE void advance(const Step& step, const Row& value, const Decay& decay, Row& out) {
  for (Vector& sum : out) sum = splat(0);
  for (int64_t row = 0; row < step.rows; ++row) {
    const Vector key = splat(step.key[row]);
    const Vector query = splat(step.query[row]);
    float* state = step.state + row * kWidth;
    Row kept;
    RL_UNROLL
    for (int i = 0; i < kVectors; ++i) kept[i] = hn::Mul(load(state + i * kLanes), decay(row, i));
    RL_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const Vector next = hn::MulAdd(key, value[i], kept[i]);
      store(next, state + i * kLanes);
      out[i] = hn::MulAdd(query, next, out[i]);
    }
  }
}

HWY_INLINE void apply_delta_rule(const Step& step, const float* decay, int64_t decay_stride, float beta, Row& value) {
  Row recalled;
  for (Vector& sum : recalled) sum = splat(0);
  for (int64_t row = 0; row < step.rows; ++row) {
    const Vector key = splat(step.key[row] * decay[row * decay_stride]);
    RL_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      recalled[i] = hn::MulAdd(key, load(step.state + row * kWidth + i * kLanes), recalled[i]);
    }
  }
  RL_UNROLL
  for (int i = 0; i < kVectors; ++i) value[i] = hn::Mul(hn::Sub(value[i], recalled[i]), splat(beta));
}

void scan_strip(const LinearRecurrence& scan, int64_t item, int64_t head, int64_t column, float* scratch,
                const Workspace& workspace) {
  const int64_t rows = scan.key_size;
  const int64_t width = scan.value_size;
  const int64_t count = std::min(kWidth, width - column);
  const int64_t matrix = (item * scan.heads + head) * rows * width + column;
  float* rates = scratch + rows * kWidth;
  for (int64_t row = 0; row < rows; ++row) {
    copy_row(scan.initial + matrix + row * width, count, scratch + row * kWidth, kWidth);
    if (scan.rate == nullptr) continue;
    copy_row(scan.rate + (head * rows + row) * width + column, count, rates + row * kWidth, kWidth);
  }
  for (int64_t time = 0; time < scan.steps && (time % 256 != 255 || !workspace.must_stop()); ++time) {
    const int64_t token = item * scan.steps + time;
    const int64_t place = token * scan.heads + head;
    const int64_t keys = (token * scan.key_heads + head / (scan.heads / scan.key_heads)) * rows;
    const Step step{rows, scratch, scan.query + keys, scan.key + keys};
    Row value;
    Row out;
    read_row(scan.value + place * width + column, count, value);
    if (scan.rate != nullptr) {
      Row interval;
      read_row(scan.interval + place * width + column, count, interval);
      for (int i = 0; i < kVectors; ++i) value[i] = hn::Mul(value[i], interval[i]);
      const auto decay = [&](int64_t row, int i)
                             RL_SIMD { return exp(hn::Mul(interval[i], load(rates + row * kWidth + i * kLanes))); };
      advance(step, value, decay, out);
    } else {
      const int64_t stride = scan.decays_by_row ? 1 : 0;
      const float* factors = scan.decay + place * (scan.decays_by_row ? rows : 1);
      if (scan.beta != nullptr) apply_delta_rule(step, factors, stride, scan.beta[place], value);
      advance(step, value, [&](int64_t row, int) RL_SIMD { return splat(factors[row * stride]); }, out);
    }
    write_row(out, count, scan.out + place * width + column);
  }
  for (int64_t row = 0; row < rows; ++row) {
    copy_row(scratch + row * kWidth, kWidth, scan.final + matrix + row * width, count);
  }
}

void recur_linearly(const LinearRecurrence& scan, const Workspace& workspace) {
  const int64_t strips = divide_up(scan.value_size, kWidth);
  // An element's step takes about as long as that many multiply-adds of a matrix product, and so does copying it.
  const double cost = scan.rate != nullptr ? 24 : 6;
  const double elements = static_cast<double>(scan.batch * scan.heads * scan.key_size * scan.value_size);
  const double work = cost * elements * static_cast<double>(scan.steps + 1);
  workspace.parallel_for(scan.batch * scan.heads * strips, work, [&](int64_t task, Worker& worker) {
    const int64_t matrix = task / strips;
    scan_strip(scan, matrix / scan.heads, matrix % scan.heads, task % strips * kWidth, worker.floats(), workspace);
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

Scratch linear_recurrence_scratch(const LinearRecurrence& scan) {
  constexpr int64_t kWidestStrip = 64;
  return {0, 2 * float_bytes(scan.key_size * kWidestStrip)};  // The state's, and the rates'.
}

void recur_linearly(const LinearRecurrence& scan, const Workspace& workspace) {
  RL_DISPATCH(recur_linearly)(scan, workspace);
}

}  // namespace rushlight::compute
#endif
