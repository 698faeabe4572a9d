#include "runtime/kernels/fused/program.h"

#include <charconv>
#include <cstring>

#include "runtime/compute/vecmath/any_row.h"
#include "runtime/kernels/loops/job.h"

namespace rushlight::kernels {
namespace {

using compute::Binary;
using compute::Expression;
using compute::Unary;
using Kind = compute::Activation::Kind;
using Rows = const float* const*;

struct Function {
  std::string_view name;
  size_t arity;
  Expression::Function row;
};

// These are the loops of the ATen operators, so a chain gives the same results fused or not.
template <auto kFunction>
constexpr Function function(std::string_view name) {
  return {name, compute::kArity<kFunction>, compute::any_row<kFunction>};
}

constexpr Function kFunctions[] = {
    function<Binary::Mul>("mul"),
    function<Binary::Add>("add"),
    function<Binary::Sub>("sub"),
    function<Binary::Div>("div"),
    function<Binary::Min>("min"),
    function<Binary::Max>("max"),
    function<Binary::Less>("lt"),
    function<Binary::LessOrEqual>("le"),
    function<Binary::Equal>("eq"),
    {"where", 3, [](Rows in, float* out, int64_t n) { compute::select_row(in[0], in[1], in[2], out, n); }},
    function<Kind::Relu>("relu"),
    function<Kind::Silu>("silu"),
    function<Kind::Sigmoid>("sigmoid"),
    function<Kind::Gelu>("gelu"),
    function<Kind::GeluTanh>("gelu_tanh"),
    function<Kind::Hardswish>("hardswish"),
    function<Kind::Hardsigmoid>("hardsigmoid"),
    function<Unary::Abs>("abs"),
    function<Unary::Exp>("exp"),
    function<Unary::Log>("log"),
    function<Unary::Tanh>("tanh"),
    function<Unary::Erf>("erf"),
    function<Unary::Sqrt>("sqrt"),
    function<Unary::Rsqrt>("rsqrt"),
    function<compute::Function::Sin>("sin"),
    function<compute::Function::Cos>("cos"),
    function<compute::Function::Expm1>("expm1"),
    function<compute::Function::Log1p>("log1p"),
    function<compute::PairFunction::Pow>("pow"),
};

// "#3f800000": the bits of a float.
Result<Expression::Step> parse_number(std::string_view text) {
  uint32_t bits = 0;
  const char* end = text.data() + text.size();
  RL_CHECK(text.size() == 9 && std::from_chars(text.data() + 1, end, bits, 16).ptr == end,
           "a number needs 8 hexadecimal digits, got '{}'", text);
  Expression::Step step;
  std::memcpy(&step.number, &bits, sizeof(bits));
  return step;
}

// "mul(c,b)", where `known` values have letters so far.
Result<Expression::Step> parse_call(std::string_view text, int known) {
  const std::string_view name = text.substr(0, text.find('('));
  const auto* found =
      std::find_if(std::begin(kFunctions), std::end(kFunctions), [&](const Function& f) { return f.name == name; });
  RL_REQUIRE(found != std::end(kFunctions), NotSupported, "a program has no function called '{}'", name);
  RL_CHECK(text.size() == name.size() + 2 * found->arity + 1, "{} takes {} arguments, got '{}'", name, found->arity,
           text);
  Expression::Step step{found->row};
  for (size_t i = 0; i < found->arity; ++i) {
    const char* letter = &text[name.size() + 2 * i + 1];
    RL_CHECK('a' <= *letter && *letter < 'a' + known && letter[1] == (i + 1 < found->arity ? ',' : ')'),
             "the arguments of '{}' must be earlier values", text);
    step.arguments[i] = static_cast<uint8_t>(*letter - 'a');
  }
  return step;
}

}  // namespace

Status parse_program(std::string_view text, int operands, Expression& expression) {
  expression.operands = operands;
  expression.length = 0;
  do {
    const int known = operands + expression.length;
    RL_CHECK(known < Expression::kMostValues, "a program may have {} values", Expression::kMostValues);
    std::string_view step = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(step.size() + 1, text.size()));
    RL_CHECK(step.size() > 2 && step[0] == 'a' + known && step[1] == '=',
             "with {} operands, step {} of a program cannot be '{}'", operands, expression.length, step);
    step.remove_prefix(2);
    RL_ASSIGN(expression.steps[expression.length], step[0] == '#' ? parse_number(step) : parse_call(step, known));
    ++expression.length;
  } while (!text.empty());
  return {};
}

}  // namespace rushlight::kernels
