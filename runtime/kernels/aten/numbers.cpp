// Arithmetic on sizes and other plain numbers, and the checks that a model makes while it runs.

#include <cmath>
#include <functional>

#include "runtime/kernels/loops/copy.h"

namespace rushlight::kernels {
namespace {

bool is_real(const Value& number) { return number.kind() == Value::Kind::Double; }

Status give(Call& call, Value result) {
  call[call.size() - 1] = result;
  return {};
}
Status give(Call& call, int64_t result) { return give(call, Value::of_int(result)); }
Status give(Call& call, double result) { return give(call, Value::of_double(result)); }
Status give(Call& call, bool result) { return give(call, Value::of_bool(result)); }

// On integers if both numbers are, as in Python.
template <class Function>
Status combine(Call& call, const Function& function) {
  if (is_real(call[0]) || is_real(call[1])) return give(call, function(call.real(0), call.real(1)));
  return give(call, function(call.integer(0), call.integer(1)));
}

template <class Function>
Status divide(Call& call, const Function& function) {
  RL_CHECK(call.real(1) != 0, "division of {} by zero", call.real(0));
  return combine(call, function);
}

template <class Comparison>
Status compare(Call& call) {
  return combine(call, Comparison());
}

Status add(Call& call) {
  return combine(call, [](auto a, auto b) { return plus(a, b); });
}
Status subtract(Call& call) {
  return combine(call, [](auto a, auto b) { return minus(a, b); });
}
Status multiply(Call& call) {
  return combine(call, [](auto a, auto b) { return times(a, b); });
}
Status maximum(Call& call) {
  return combine(call, [](auto a, auto b) { return larger(a, b); });
}
Status minimum(Call& call) {
  return combine(call, [](auto a, auto b) { return smaller(a, b); });
}
Status true_divide(Call& call) {
  return divide(call, [](auto a, auto b) { return static_cast<double>(a) / static_cast<double>(b); });
}
Status floor_divide(Call& call) {
  return divide(call, [](auto a, auto b) { return floor_quotient(a, b); });
}
Status truncating_divide(Call& call) {
  return divide(call, [](auto a, auto b) { return truncated_quotient(a, b); });
}
// The file format gives this one C's meaning.
Status modulo(Call& call) {
  return divide(call, [](auto a, auto b) { return truncated_remainder(a, b); });
}

Status power(Call& call) {
  if (is_real(call[0]) || is_real(call[1]) || call.integer(1) < 0) {
    return give(call, std::pow(call.real(0), call.real(1)));
  }
  return give(call, integer_power(call.integer(0), call.integer(1)));
}

Status negate(Call& call) {
  return is_real(call[0]) ? give(call, -call.real(0)) : give(call, minus<int64_t>(0, call.integer(0)));
}
Status square_root(Call& call) { return give(call, std::sqrt(call.real(0))); }
Status to_real(Call& call) { return give(call, call.real(0)); }

Status give_whole(Call& call, double whole) {
  if (!is_real(call[0])) return give(call, call.integer(0));
  RL_CHECK(std::abs(whole) < 0x1p63, "{} cannot become an integer", whole);
  return give(call, static_cast<int64_t>(whole));
}
Status round_up(Call& call) { return give_whole(call, std::ceil(call.real(0))); }
Status round_down(Call& call) { return give_whole(call, std::floor(call.real(0))); }
Status round_to_even(Call& call) { return give_whole(call, std::nearbyint(call.real(0))); }
Status truncate(Call& call) { return give_whole(call, std::trunc(call.real(0))); }

Status is_false(Call& call) { return give(call, !call.boolean(0)); }
Status choose(Call& call) { return give(call, call[call.boolean(0) ? 1 : 2]); }

Status size_of(Call& call) {
  const Tensor& x = call.tensor(0);
  RL_ASSIGN(const int axis, axis_of(x, call.integer(1)));
  return give(call, x.size(axis));
}
Status count_of(Call& call) { return give(call, call.tensor(0).numel()); }

Result<Value> first_element(const Tensor& x) {
  RL_TRY(check_dtype(x, kReals));
  RL_CHECK(x.numel() > 0, "{} has no element to read", x);
  if (kFloats.has(x.dtype())) return Value::of_double(element_at<double>(x, 0));
  const auto integer = element_at<int64_t>(x, 0);
  return x.dtype() == DType::Bool ? Value::of_bool(integer != 0) : Value::of_int(integer);
}

Status item(Call& call) {
  RL_ASSIGN(const Value element, first_element(call.tensor(0)));
  return give(call, element);
}

Status require(Call& call) {
  RL_ASSIGN(const Value condition, call[0].is_tensor() ? first_element(call.tensor(0)) : Result<Value>(call[0]));
  RL_CHECK(condition.to_bool(), "{}", call.string(1));
  return {};
}

constexpr Operator number_op(const char* name, const char* signature, Status (*run)(Call&),
                             DTypeSet dtypes = kAllDTypes) {
  return {name, signature, dtypes, nullptr, run};
}

constexpr Operator kRows[] = {
    number_op("aten::_assert_async.msg", "Ts", require, kReals),
    number_op("aten::_local_scalar_dense", "Tr", item, kReals),
    number_op("aten::sym_numel", "Tr", count_of),
    number_op("aten::sym_size.int", "Tnr", size_of),
    number_op("executorch_prim::add.Scalar", "nnr", add),
    number_op("executorch_prim::ceil.Scalar", "nr", round_up),
    number_op("executorch_prim::eq.Scalar", "nnr", compare<std::equal_to<>>),
    number_op("executorch_prim::floor.Scalar", "nr", round_down),
    number_op("executorch_prim::floordiv.Scalar", "nnr", floor_divide),
    number_op("executorch_prim::floordiv.int", "nnr", truncating_divide),
    number_op("executorch_prim::ge.Scalar", "nnr", compare<std::greater_equal<>>),
    number_op("executorch_prim::gt.Scalar", "nnr", compare<std::greater<>>),
    number_op("executorch_prim::le.Scalar", "nnr", compare<std::less_equal<>>),
    number_op("executorch_prim::lt.Scalar", "nnr", compare<std::less<>>),
    number_op("executorch_prim::mod.Scalar", "nnr", modulo),
    number_op("executorch_prim::mod.int", "nnr", modulo),
    number_op("executorch_prim::mul.Scalar", "nnr", multiply),
    number_op("executorch_prim::ne.Scalar", "nnr", compare<std::not_equal_to<>>),
    number_op("executorch_prim::neg.Scalar", "nr", negate),
    number_op("executorch_prim::pow.Scalar", "nnr", power),
    number_op("executorch_prim::round.Scalar", "nr", round_to_even),
    number_op("executorch_prim::sub.Scalar", "nnr", subtract),
    number_op("executorch_prim::sym_and.Scalar", "nnr", compare<std::logical_and<>>),
    number_op("executorch_prim::sym_float.Scalar", "nr", to_real),
    number_op("executorch_prim::sym_int.Scalar", "nr", truncate),
    number_op("executorch_prim::sym_ite.Scalar", "nnnr", choose),
    number_op("executorch_prim::sym_max.Scalar", "nnr", maximum),
    number_op("executorch_prim::sym_min.Scalar", "nnr", minimum),
    number_op("executorch_prim::sym_not.Scalar", "nr", is_false),
    number_op("executorch_prim::sym_or.Scalar", "nnr", compare<std::logical_or<>>),
    number_op("executorch_prim::sym_sqrt.Scalar", "nr", square_root),
    number_op("executorch_prim::truediv.Scalar", "nnr", true_divide),
    number_op("executorch_prim::trunc.Scalar", "nr", truncate),
    number_op("rushlight::require", "ns", require),
};

}  // namespace

extern constexpr Span<const Operator> kNumberOps = selected<kRows>();

}  // namespace rushlight::kernels
