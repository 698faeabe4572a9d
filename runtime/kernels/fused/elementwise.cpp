// A chain of element-wise operators, in one pass over memory.

#include "runtime/kernels/fused/program.h"
#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/map.h"

namespace rushlight::kernels {
namespace {

constexpr DTypeSet kOperands = kIntegrals | kFloats;

struct Chain : NamedArguments {
  const Value& operands = read.value("L");
  std::string_view program = read.string();
};

Status elementwise(Job& job, const Chain& args) {
  const Span<const Value* const> items = args.operands.items();
  RL_CHECK(!items.empty() && items.size() <= kMaxInputs, "expected 1 to {} operands, got {}", kMaxInputs, items.size());
  Operand operands[kMaxInputs];
  for (size_t i = 0; i < items.size(); ++i) {
    RL_TRY(check_dtype(items[i]->tensor(), kOperands));
    operands[i] = *items[i];
  }
  compute::Expression expression;
  RL_TRY(parse_program(args.program, static_cast<int>(items.size()), expression));
  return map_floats(job, job.out(), {operands, items.size()}, expression.length,
                    [&](float* out, const float* const* in, int64_t n) { compute::evaluate(expression, in, out, n); });
}

constexpr Operator kOps[] = {named_op<elementwise>("rushlight::elementwise.out", kOperands)};

}  // namespace

extern constexpr Span<const Operator> kChainOps = selected<kOps>();

}  // namespace rushlight::kernels
