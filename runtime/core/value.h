#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/core/span.h"
#include "runtime/core/tensor.h"

namespace rushlight {

// One register of a method. It owns nothing.
class Value {
 public:
  enum class Kind : uint8_t { None, Int, Bool, Double, Tensor, String, IntList, DoubleList, BoolList, TensorList };

  Value() = default;
  static Value of_int(int64_t value) { return {Kind::Int, value, nullptr}; }
  static Value of_bool(bool value) { return {Kind::Bool, value ? 1 : 0, nullptr}; }
  static Value of_double(double value) {
    Value result{Kind::Double, 0, nullptr};
    result.real_ = value;
    return result;
  }
  static Value of_tensor(Tensor* tensor) { return {Kind::Tensor, 0, tensor}; }
  static Value of_string(std::string_view text) { return sized(Kind::String, text); }
  // The items of these two are other registers, so a list follows what instructions write to them.
  static Value of_ints(Span<const Value* const> items) { return sized(Kind::IntList, items); }
  // An item may be None only where the operator's signature says so.
  static Value of_tensors(Span<const Value* const> items) { return sized(Kind::TensorList, items); }
  static Value of_doubles(Span<const double> items) { return sized(Kind::DoubleList, items); }
  static Value of_bools(Span<const uint8_t> items) { return sized(Kind::BoolList, items); }

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_tensor() const { return kind_ == Kind::Tensor; }
  bool is_number() const { return kind_ == Kind::Int || kind_ == Kind::Bool || kind_ == Kind::Double; }

  // Any number reads as any other, since an instruction may change its kind. A double saturates, and NaN gives 0.
  int64_t to_int() const { return kind_ == Kind::Double ? truncate(real_) : integer_; }
  double to_double() const { return kind_ == Kind::Double ? real_ : static_cast<double>(integer_); }
  bool to_bool() const { return kind_ == Kind::Double ? real_ != 0 : integer_ != 0; }

  // The rest trust the kind, which is checked against the operator's signature at load.
  Tensor& tensor() const { return *static_cast<Tensor*>(const_cast<void*>(pointer_)); }
  std::string_view string() const { return {static_cast<const char*>(pointer_), length()}; }
  Span<const Value* const> items() const { return {static_cast<const Value* const*>(pointer_), length()}; }
  Span<const double> doubles() const { return {static_cast<const double*>(pointer_), length()}; }
  Span<const uint8_t> bools() const { return {static_cast<const uint8_t*>(pointer_), length()}; }

 private:
  Value(Kind kind, int64_t integer, const void* pointer) : kind_(kind), integer_(integer), pointer_(pointer) {}
  template <class Items>
  static Value sized(Kind kind, Items items) {
    return {kind, static_cast<int64_t>(items.size()), static_cast<const void*>(items.data())};
  }
  static int64_t truncate(double value);
  size_t length() const { return static_cast<size_t>(integer_); }

  Kind kind_ = Kind::None;
  union {
    int64_t integer_ = 0;  // Also the length of a string or a list.
    double real_;
  };
  const void* pointer_ = nullptr;
};

const char* kind_name(Value::Kind kind);

}  // namespace rushlight
