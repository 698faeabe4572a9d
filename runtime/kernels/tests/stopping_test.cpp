// Operators whose work is one long piece must ask the watchdog all through it. The questions are counted, not timed.

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <random>
#include <vector>

#include "runtime/core/generator.h"
#include "runtime/executor/single_call.h"
#include "runtime/kernels/registry.h"
#include "runtime/platform/heap.h"

namespace rushlight {
namespace {

constexpr int64_t kLength = 1 << 20;
// Kernels ask once in this many elements, or comparisons.
constexpr int64_t kStep = 1 << 17;
constexpr int64_t kOnePass = kLength / kStep - 1;

class Counter final : public Watchdog {
 public:
  explicit Counter(int64_t patience) : patience_(patience) {}
  Status poll() override { return questions > patience_ ? fail(Error::Cancelled, "stopped") : Status(); }
  bool must_stop() override { return ++questions > patience_; }

  int64_t questions = 0;

 private:
  int64_t patience_;
};

class Arguments {
 public:
  Value* number(int64_t value) { return keep(Value::of_int(value)); }
  Value* real(double value) { return keep(Value::of_double(value)); }
  Value* none() { return keep({}); }
  Value* out(DType dtype) { return keep(Value::of_tensor(&tensors_.emplace_back(Tensor::unsized(dtype)))); }

  Value* list(const Dims& numbers) {
    std::vector<const Value*>& items = lists_.emplace_back();
    for (const int64_t item : numbers) items.push_back(number(item));
    return keep(Value::of_ints(items));
  }

  Value* random(const Dims& sizes) {
    std::vector<double>& elements = elements_.emplace_back(*checked_numel(sizes));
    for (double& element : elements) element = static_cast<double>(engine_()) / std::minstd_rand::max();
    return keep(Value::of_tensor(&tensors_.emplace_back(Tensor::contiguous(DType::Float64, sizes, elements.data()))));
  }

 private:
  Value* keep(Value value) { return &values_.emplace_back(value); }

  std::minstd_rand engine_;
  std::deque<Value> values_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<const Value*>> lists_;
  std::deque<std::vector<double>> elements_;
};

using Call = std::function<std::vector<Value*>(Arguments&)>;

Status run(const char* name, const Call& call, Counter& counter) {
  Arguments arguments;
  std::vector<Value*> values = call(arguments);
  Generator generator;
  Environment environment;
  environment.generator = &generator;
  HeapAllocator heap;
  return call_once(*find_operator(builtin_operators(), name, ""), values, environment, heap, &counter);
}

void expect_stops(const char* name, int64_t passes, const Call& call) {
  SCOPED_TRACE(name);
  Counter patient(INT64_MAX);
  const Status status = run(name, call, patient);
  ASSERT_TRUE(status.ok()) << status.message();
  EXPECT_GE(patient.questions, passes * kOnePass);

  // Each loop that is left may ask once more.
  constexpr int64_t kMostLoops = 16;
  const int64_t patience = patient.questions / 3;
  Counter impatient(patience);
  EXPECT_FALSE(run(name, call, impatient).ok());
  EXPECT_LT(impatient.questions, std::min(patience + kMostLoops, patient.questions));
}

constexpr DType kReal = DType::Float64;

TEST(Stopping, Sorts) {
  // No sort of 2^20 random numbers takes fewer than 18 comparisons for each.
  expect_stops("aten::sort.values", 18, [](Arguments& a) {
    return std::vector{a.random({kLength}), a.number(0), a.number(0), a.out(kReal), a.out(DType::Int64)};
  });
  for (const int64_t k : {kLength / 64, kLength / 2}) {
    expect_stops("aten::topk.values", k == kLength / 2 ? 10 : 2, [&](Arguments& a) {
      return std::vector{a.random({kLength}), a.number(k),  a.number(0),        a.number(1),
                         a.number(1),         a.out(kReal), a.out(DType::Int64)};
    });
  }
}

TEST(Stopping, Scans) {
  expect_stops("aten::logcumsumexp.out", 1,
               [](Arguments& a) { return std::vector{a.random({kLength}), a.number(0), a.out(kReal)}; });
  expect_stops("aten::cummax.out", 1, [](Arguments& a) {
    return std::vector{a.random({kLength}), a.number(0), a.out(kReal), a.out(DType::Int64)};
  });
  expect_stops("aten::_softmax.out", 3,
               [](Arguments& a) { return std::vector{a.random({kLength}), a.number(0), a.number(0), a.out(kReal)}; });
}

TEST(Stopping, FourierTransforms) {
  for (const int64_t length : {kLength, kLength / 4 + 3}) {
    expect_stops("aten::_fft_r2c.out", 5, [&](Arguments& a) {
      return std::vector{a.random({length}), a.list({0}), a.number(0), a.number(0), a.out(DType::Complex128)};
    });
  }
}

TEST(Stopping, Draws) {
  expect_stops("aten::randn.out", 1, [](Arguments& a) { return std::vector{a.list({kLength}), a.out(kReal)}; });
  expect_stops("aten::randperm.out", 2,
               [](Arguments& a) { return std::vector{a.number(kLength), a.out(DType::Int64)}; });
}

TEST(Stopping, OneMatrix) {
  // They ask at each row.
  constexpr int64_t kRows = 400;
  constexpr int64_t kPasses = (kRows - 1) / kOnePass;
  expect_stops("aten::linalg_lu_factor_ex.out", kPasses, [](Arguments& a) {
    return std::vector{a.random({kRows, kRows}), a.number(1),        a.number(0), a.out(kReal),
                       a.out(DType::Int32),      a.out(DType::Int32)};
  });
  expect_stops("aten::linalg_solve_triangular.out", kPasses, [](Arguments& a) {
    return std::vector{
        a.random({kRows, kRows}), a.random({kRows, 1}), a.number(0), a.number(1), a.number(0), a.out(kReal)};
  });
  expect_stops("aten::_linalg_svd.U", 2 * kPasses, [](Arguments& a) {
    return std::vector{
        a.random({kRows, kRows}), a.number(0), a.number(0), a.none(), a.out(kReal), a.out(kReal), a.out(kReal)};
  });
}

TEST(Stopping, OneImageOrRow) {
  expect_stops("aten::avg_pool2d.out", 4, [](Arguments& a) {
    return std::vector{a.random({1, 1024, 1024}),
                       a.list({2}),
                       a.list({1}),
                       a.list({0}),
                       a.number(0),
                       a.number(1),
                       a.none(),
                       a.out(kReal)};
  });
  expect_stops("aten::grid_sampler_2d.out", 1, [](Arguments& a) {
    return std::vector{
        a.random({1, 1, 4, 4}), a.random({1, 1, kLength, 2}), a.number(0), a.number(0), a.number(0), a.out(kReal)};
  });
  expect_stops("torchvision::roi_align.out", 1, [](Arguments& a) {
    return std::vector{a.random({1, 1, 4, 4}), a.random({1, 5}), a.real(1),   a.number(1), a.number(1),
                       a.number(1024),         a.number(0),      a.out(kReal)};
  });
  expect_stops("aten::_cdist_forward.out", 1, [](Arguments& a) {
    return std::vector{a.random({1, 7}), a.random({kLength, 7}), a.real(1), a.none(), a.out(kReal)};
  });
}

}  // namespace
}  // namespace rushlight
