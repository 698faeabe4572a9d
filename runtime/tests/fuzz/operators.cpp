#include <cmath>
#include <numeric>

#include "runtime/executor/single_call.h"
#include "runtime/tests/fuzz/exact_allocator.h"
#include "runtime/tests/fuzz/harness.h"
#include "runtime/tests/fuzz/machine.h"

namespace rushlight::fuzz {
namespace {

constexpr DType kDTypes[] = {DType::Float32, DType::Float32,  DType::Float32, DType::Int64,     DType::Int64,
                             DType::Bool,    DType::Int32,    DType::UInt8,   DType::Int8,      DType::Int16,
                             DType::Float16, DType::BFloat16, DType::Float64, DType::Complex64, DType::Complex128,
                             DType::UInt16,  DType::UInt32,   DType::UInt64};
constexpr int64_t kInts[] = {
    0,         0,        1, 1, 1, 2, 2, 3, -1, -1, -2, 4, 5, 16, -5, 1000, INT32_MAX, INT32_MIN, int64_t{1} << 32,
    INT64_MAX, INT64_MIN};
constexpr double kReals[] = {0, 0.5, 1, -1, 2, 1e-5, 1e30, -1e300, INFINITY, -INFINITY, NAN};
constexpr int64_t kSizes[] = {1, 2, 3, 4, 2, 3, 1, 0, 5, 16, 17};
constexpr const char* kWords[] = {
    "none", "relu", "gelu", "tanh", "clamp", "floor", "trunc",    "sum",
    "mean", "amax", "prod", "left", "right", "",      "b=exp(a)", "c=#3f800000 d=where(a,b,c)"};

// Makes arguments of the kinds that a signature asks for, which are often alike, as those of real calls are.
class Arguments {
 public:
  Arguments(Bytes choices, Allocator& allocator) : choices_(choices), allocator_(allocator) {}

  size_t choose(size_t count) { return next_ < choices_.size() ? static_cast<size_t>(choices_[next_++]) % count : 0; }
  template <class T, size_t kCount>
  T choose(const T (&options)[kCount]) {
    return options[choose(kCount)];
  }

  Result<Value*> make(char letter) {
    RL_ASSIGN(const Value value, make_value(letter));
    return allocator_.make<Value>(value);
  }

 private:
  Result<Value> make_value(char letter) {
    switch (letter) {
      case 'T':
      case 'M':
        return make_tensor();
      case 'O':
      case 'V': {
        RL_ASSIGN(Tensor * tensor,
                  allocator_.make<Tensor>(Tensor::unsized(choose(4) == 3 ? choose(kDTypes) : first_dtype_)));
        return Value::of_tensor(tensor);
      }
      case 'L':
      case 'P':
      case 'W':
      case 'D':
      case 'I':
        return make_list(letter);
      case 's':
        return Value::of_string(choose(kWords));
      case 'F':
        return Value::of_doubles(Span<const double>(kReals).subspan(choose(8), choose(4)));
      case 'B': {
        static constexpr uint8_t kFlags[] = {1, 1, 1, 0, 1, 0, 0, 0};
        return Value::of_bools(Span<const uint8_t>(kFlags).subspan(choose(5), choose(5)));
      }
      case 'i':
        return Value::of_int(choose(kInts));
      case '-':
        return Value();
      default:
        return choose(4) == 3 ? Value::of_double(choose(kReals)) : Value::of_int(choose(kInts));
    }
  }

  Result<Value> make_list(char letter) {
    const bool of_ints = letter == 'D' || letter == 'I';
    RL_ASSIGN(const Span<const Value*> items, allocator_.make_array<const Value*>(choose(of_ints ? 7 : 4)));
    for (const Value*& item : items) {
      RL_ASSIGN(item, make(of_ints ? 'i' : letter == 'W' ? 'O' : letter == 'P' && choose(3) == 0 ? '-' : 'T'));
    }
    return of_ints ? Value::of_ints(items) : Value::of_tensors(items);
  }

  Result<Value> make_tensor() {
    const bool is_first = !has_tensor_;
    const DType dtype = is_first || choose(3) == 2 ? choose(kDTypes) : first_dtype_;
    if (is_first || choose(2) == 1) sizes_ = Dims::filled(static_cast<int>(choose(6)), -1);
    for (int64_t& size : sizes_) size = size < 0 || choose(8) == 7 ? choose(kSizes) : size;
    if (is_first) first_dtype_ = dtype;
    has_tensor_ = true;

    Dims order = sizes_;
    std::iota(order.begin(), order.end(), 0);
    if (order.size() > 1 && choose(3) == 2)
      std::rotate(order.begin() + choose(order.size() - 1), order.end() - 1, order.end());
    if (order.size() == 4 && choose(2) == 1) order = {0, 2, 3, 1};
    Tensor tensor = Tensor::dense(dtype, sizes_, order, nullptr, 0);
    RL_ASSIGN(std::byte * data, allocator_.allocate(tensor.nbytes(), element_size(dtype)));
    tensor.set_data(data, tensor.nbytes());
    for (int64_t i = 0; i < std::min<int64_t>(tensor.numel(), 4); ++i) {
      if (dtype == DType::Float32) tensor.data<float>()[i] = static_cast<float>(choose(kReals));
      if (dtype == DType::Int64) tensor.data<int64_t>()[i] = choose(kInts);
      if (dtype == DType::Int32) tensor.data<int32_t>()[i] = static_cast<int32_t>(choose(kInts));
      if (element_size(dtype) == 1) data[i] = static_cast<std::byte>(choose(256));
    }
    RL_ASSIGN(Tensor * kept, allocator_.make<Tensor>(tensor));
    return Value::of_tensor(kept);
  }

  Bytes choices_;
  Allocator& allocator_;
  size_t next_ = 0;
  bool has_tensor_ = false;
  DType first_dtype_ = DType::Float32;
  Dims sizes_;
};

}  // namespace

bool exercise_operator(Bytes choices) {
  static const std::vector<const Operator*> operators = [] {
    std::vector<const Operator*> all;
    for (const Span<const Operator> table : builtin_operators()) {
      for (const Operator& op : table) all.push_back(&op);
    }
    return all;
  }();
  ExactAllocator allocator;
  Arguments arguments(choices, allocator);
  const size_t high = arguments.choose(256);
  const Operator& op = *operators[(high * 256 + arguments.choose(256)) % operators.size()];
  std::vector<Value*> args;
  for (const char* letter = op.signature; *letter != '\0'; ++letter) {
    if (*letter == '?') continue;
    const Result<Value*> value = arguments.make(letter[1] == '?' && arguments.choose(2) == 0 ? '-' : *letter);
    if (!value.ok()) return false;
    args.push_back(*value);
  }
  const Machine machine(choices);
  Budget budget(arguments.choose(4) == 3 ? machine.looks() : INT32_MAX);
  return call_once(op, args, machine.environment(), allocator, &budget).ok();
}

}  // namespace rushlight::fuzz
