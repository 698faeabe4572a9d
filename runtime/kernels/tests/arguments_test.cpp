// Calls every operator with arguments made up from its signature, as a faulty file might. Whatever they are, it must
// give a result or a message. Under a sanitizer this also shows that it stays inside its tensors.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "runtime/core/generator.h"
#include "runtime/executor/single_call.h"
#include "runtime/kernels/registry.h"

namespace rushlight {
namespace {

constexpr int kCallsOfEach = 600;

// Separate blocks, so that a sanitizer sees the end of each.
class SmallHeap final : public Allocator {
 public:
  ~SmallHeap() {
    for (void* block : blocks_) std::free(block);
  }

  Result<std::byte*> allocate(size_t bytes, size_t /*alignment*/) override {
    void* block = nullptr;
    RL_REQUIRE(bytes < 1 << 20 && posix_memalign(&block, kAlignment, bytes) == 0, OutOfMemory,
               "too large for this test");
    blocks_.push_back(block);
    return static_cast<std::byte*>(std::memset(block, 0, bytes));
  }

 private:
  std::vector<void*> blocks_;
};

// The same seed gives the same arguments. Most share a dtype and sizes, so that many calls get past the checks.
class Arguments {
 public:
  Arguments(const Operator& op, unsigned seed) : random_(seed) {
    dtype_ = chance(2) ? DType::Float32 : any_dtype();
    for (int rank = pick({0, 1, 2, 2, 3, 4, 4, 5}); rank > 0; --rank) sizes_.push_back(side());
    list_length_ = pick({1, 2, 2, 3, 4, sizes_.size()});
    for (const char* letter = op.signature; *letter != '\0'; ++letter) {
      if (*letter != '?') all.push_back(letter[1] == '?' && chance(2) ? keep({}) : make(*letter));
    }
  }

  Status call(const Operator& op) {
    Generator generator;
    Environment environment;
    environment.generator = &generator;
    return call_once(op, all, environment, heap_);
  }

  // Gives an output memory of its own, and its axes in any order.
  void plan_like(Tensor& out, const Tensor& model) {
    out = Tensor::dense(model.dtype(), model.sizes(), any_order(model.rank()), memory(model.nbytes()), model.nbytes());
  }

  std::vector<Value*> all;

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  bool chance(unsigned one_in) { return random_() % one_in == 0; }
  int64_t side() { return pick({1, 2, 2, 2, 3, 4, 4, chance(2) ? 0 : 9}); }
  int64_t integer() {
    return chance(16) ? pick<int64_t>({INT64_MIN, INT64_MAX, INT32_MAX, -INT32_MAX, 1LL << 32})
                      : pick({0, 0, 1, 1, 1, 2, 2, 3, -1, -2});
  }
  double real() { return pick<double>({0.5, 0.5, 1.5, 2, -1, 0, 1e-300, 1e300, INFINITY, NAN}); }
  DType any_dtype() { return static_cast<DType>(pick({0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 15})); }
  std::byte* memory(size_t bytes) { return *heap_.allocate(bytes, 0); }
  Value* keep(Value value) { return &values_.emplace_back(value); }

  Dims any_order(int rank) {
    Dims order = Dims::filled(rank, 0);
    std::iota(order.begin(), order.end(), 0);
    if (chance(2)) std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  Tensor input() {
    Dims sizes = sizes_;
    if (chance(5)) sizes = {sizes.empty() ? 1 : sizes[random_() % sizes.size()]};
    if (chance(5) && !sizes.empty()) sizes[random_() % sizes.size()] = side();
    if (chance(12) && !sizes.empty()) sizes.erase(0);
    for (int ones = chance(40) ? kMaxRank - sizes.size() : 0; ones > 0; --ones) sizes.insert(0, 1);
    const DType dtype = chance(3) ? pick({DType::Int64, DType::Int64, DType::Bool, any_dtype()}) : dtype_;
    const int64_t count = *checked_numel(sizes);
    const size_t bytes = count * element_size(dtype);
    const Tensor x = Tensor::dense(dtype, sizes, any_order(sizes.size()), memory(bytes), bytes);
    const bool wild = chance(4);
    for (size_t i = 0; i < bytes; ++i)
      x.data<uint8_t>()[i] = dtype == DType::Int64 && !wild ? i % 8 == 0 && chance(2) : random_();
    return x;
  }

  Value* make(char letter) {
    switch (letter) {
      case 'T':
      case 'M':
        return keep(Value::of_tensor(&tensors_.emplace_back(input())));
      case 'O':
      case 'V':
        return keep(Value::of_tensor(&tensors_.emplace_back(Tensor::unsized(dtype_))));
      case 's':
        return keep(
            Value::of_string(pick({"none", "tanh", "floor", "trunc", "sum", "mean", "amax", "add", "left", "relu"})));
      case 'i':
        return keep(Value::of_int(integer()));
      case 'n':
      case 'r':
        return chance(6) ? keep(Value::of_double(real())) : make('i');
      case 'F':
        return keep(Value::of_doubles(doubles_.emplace_back(list_length_, real())));
      case 'B':
        return keep(Value::of_bools(bools_.emplace_back(3, chance(4) ? 0 : 1)));
      default:
        return make_list(letter);
    }
  }

  Value* make_list(char letter) {
    std::vector<const Value*>& items = lists_.emplace_back();
    const bool of_ints = letter == 'D' || letter == 'I';
    for (int length = chance(6) ? pick({0, 1, 2, 6}) : list_length_; length > 0; --length) {
      items.push_back(letter == 'P' && chance(3) ? keep({}) : make(of_ints ? 'i' : (letter == 'W' ? 'O' : 'T')));
    }
    return keep(of_ints ? Value::of_ints(items) : Value::of_tensors(items));
  }

  std::minstd_rand random_;
  DType dtype_;
  Dims sizes_;
  int list_length_;
  SmallHeap heap_;
  std::deque<Value> values_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<const Value*>> lists_;
  std::deque<std::vector<double>> doubles_;
  std::deque<std::vector<uint8_t>> bools_;
};

// Repeats a call that worked, with outputs as a file would plan them. With `overlapping`, they share an input's memory.
void call_with_planned_outputs(const Operator& op, unsigned seed, const Arguments& first, bool overlapping) {
  Arguments again(op, seed);
  for (size_t i = 0; i < again.all.size(); ++i) {
    if (parameter_letter(op, i) != 'O' || again.all[i]->is_none()) continue;
    Tensor& out = again.all[i]->tensor();
    again.plan_like(out, first.all[i]->tensor());
    for (size_t j = 0; overlapping && j < i; ++j) {
      if (!again.all[j]->is_tensor() || again.all[j]->tensor().nbytes() < out.nbytes()) continue;
      out.set_data(again.all[j]->tensor().data(), out.nbytes());
      if ((seed >> j) % 2 == 0) break;
    }
  }
  const Status status = again.call(op);
  ASSERT_TRUE(status.ok() || *status.message() != '\0');
}

TEST(Operators, TakeAnyArguments) {
  int successes = 0;
  int calls = 0;
  for (const Span<const Operator> table : builtin_operators()) {
    for (const Operator& op : table) {
      SCOPED_TRACE(op.name);
      for (int i = 0; i < kCallsOfEach; ++i) {
        const unsigned seed = ++calls * 2654435761U;
        Arguments arguments(op, seed);
        const Status status = arguments.call(op);
        // The second is what a `prepare` that reserves too little leads to.
        if (status.error() == Error::Internal || status.error() == Error::InvalidProgram) {
          ADD_FAILURE() << status.message();
          break;
        }
        if (!status.ok()) continue;
        ++successes;
        call_with_planned_outputs(op, seed, arguments, i % 2 == 0);
      }
    }
  }
  EXPECT_GT(successes, calls / 4) << "too few calls get past the checks to show much";
}

}  // namespace
}  // namespace rushlight
