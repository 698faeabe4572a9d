#include "runtime/loader/flatbuffer.h"
#include "runtime/loader/limits.h"
#include "runtime/loader/validate.h"
#include "schema/metadata_generated.h"

namespace rushlight {
namespace {

using fb::metadata::GuardOp;

// The largest value of one axis of an input, where axis -1 is the value of an integer.
Result<int64_t> upper_bound(const MethodMeta& method, int64_t input, int axis) {
  const auto index = static_cast<size_t>(std::min<uint64_t>(input, SIZE_MAX));
  const Result<Value::Kind> kind = method.input_kind(index);
  RL_REQUIRE(kind.ok() && *kind == (axis == -1 ? Value::Kind::Int : Value::Kind::Tensor), InvalidProgram,
             "input {} is not {}", input, axis == -1 ? "an int" : "a tensor");
  if (axis == -1) return INT64_MAX;
  RL_ASSIGN(const TensorInfo tensor, method.input_tensor(index));
  RL_REQUIRE(0 <= axis && axis < tensor.sizes.size(), InvalidProgram, "input {} has no axis {}", input, axis);
  return tensor.sizes[axis];
}

Status check_guard(const MethodMeta& method, const fb::metadata::Guard& guard) {
  size_t depth = 0;
  for (const fb::metadata::GuardStep& step : items(guard.steps())) {
    const GuardOp op = step.op();
    RL_REQUIRE(GuardOp::CONSTANT <= op && op <= GuardOp::NOT, InvalidProgram, "step {} is unknown",
               static_cast<int>(op));
    if (op == GuardOp::INPUT_SIZE) RL_REQUIRE(step.b() >= 0, InvalidProgram, "there is no axis {}", step.b());
    if (op == GuardOp::INPUT_SIZE || op == GuardOp::INPUT_VALUE) {
      RL_TRY(upper_bound(method, step.a(), op == GuardOp::INPUT_SIZE ? step.b() : -1));
    }
    const size_t operands = op <= GuardOp::INPUT_VALUE ? 0 : (op == GuardOp::NOT ? 1 : 2);
    RL_REQUIRE(depth >= operands, InvalidProgram, "a step lacks its operands");
    depth = depth - operands + 1;
    RL_REQUIRE(depth <= kMaxGuardDepth, NotSupported, "it nests deeper than {}", kMaxGuardDepth);
  }
  RL_REQUIRE(depth == 1, InvalidProgram, "it has {} results", depth);
  return {};
}

}  // namespace

Status validate_record(const MethodMeta& method) {
  const fb::metadata::MethodRecord& record = *method.record();
  for (const fb::metadata::SizeRange& range : items(record.ranges())) {
    RL_ASSIGN(const int64_t bound, upper_bound(method, range.input(), range.axis()));
    RL_REQUIRE((range.min() >= 0 || range.axis() == -1) && range.min() <= range.max() && range.max() <= bound,
               InvalidProgram, "axis {} of input {} cannot run from {} to {}: its bound is {}", range.axis(),
               range.input(), range.min(), range.max(), bound);
  }
  for (const fb::metadata::Guard& guard : items(record.guards())) {
    RL_TRY(with_context(check_guard(method, guard), "guard {}", text(guard.text())));
  }
  const Span<const int32_t> changed = items(record.changed_inputs());
  for (size_t i = 0; i < changed.size(); ++i) {
    const Result<TensorInfo> before = method.input_tensor(static_cast<size_t>(changed[i]));
    const Result<TensorInfo> after = method.output_tensor(i);
    RL_REQUIRE(before.ok() && after.ok() && before->dtype == after->dtype, InvalidProgram,
               "output {} cannot be the new value of input {}", i, changed[i]);
  }
  return {};
}

}  // namespace rushlight
