#include "runtime/executor/inputs.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "runtime/loader/flatbuffer.h"
#include "runtime/loader/limits.h"
#include "schema/metadata_generated.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

using fb::metadata::GuardOp;

bool is_same_constant(const Value& frozen, const Value& given) {
  if (frozen.is_number() && given.is_number()) {
    if (frozen.kind() != Value::Kind::Double && given.kind() != Value::Kind::Double) {
      return frozen.to_int() == given.to_int();
    }
    const double a = frozen.to_double();
    const double b = given.to_double();
    // A caller may hold the number as a float32.
    return a == b || static_cast<float>(a) == b || (std::isnan(a) && std::isnan(b));
  }
  if (frozen.kind() != given.kind()) return false;
  return frozen.is_none() || (frozen.kind() == Value::Kind::String && frozen.string() == given.string());
}

Status mismatch(const Input& input, const Value& given) {
  const DType dtype = input.value->tensor().dtype();
  if (input.least == input.most) return fail(Error::InvalidArgument, "expected {}{}, got {}", dtype, input.most, given);
  Status failure = fail(Error::InvalidArgument, "expected {}[", dtype);
  for (int axis = 0; axis < input.most.size(); ++axis) {
    failure = Message::append(failure, input.least[axis] == input.most[axis] ? "{}{}" : "{}{}..{}",
                              {axis == 0 ? "" : ", ", input.least[axis], input.most[axis]});
  }
  return Message::append(failure, "], got {}", {given});
}

Status assign_tensor(Input& input, const Value& given, bool is_loan) {
  Tensor& tensor = input.value->tensor();
  if (!given.is_tensor()) return mismatch(input, given);
  const Tensor& source = given.tensor();
  if (source.dtype() != tensor.dtype() || source.rank() != input.most.size()) return mismatch(input, given);
  for (int axis = 0; axis < source.rank(); ++axis) {
    if (source.size(axis) < input.least[axis] || source.size(axis) > input.most[axis]) return mismatch(input, given);
  }
  RL_REQUIRE(source.data() != nullptr || source.numel() == 0, InvalidArgument, "{} has no data", source);
  RL_TRY(tensor.resize(source.sizes()));
  if (input.home != nullptr) {
    const bool in_place =
        is_loan && source.is_dense_in(tensor.dim_order()) && is_aligned(source.data(), element_size(source.dtype()));
    tensor.set_data(in_place ? source.data() : input.home, tensor.capacity());
    if (in_place) return {};
  }
  copy_elements(tensor, source);
  return {};
}

// Nothing if the result is undefined or too large.
std::optional<int64_t> apply(GuardOp op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case GuardOp::ADD:
      return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case GuardOp::MUL:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case GuardOp::FLOOR_DIV:
    case GuardOp::MOD: {
      if (b == 0 || (a == INT64_MIN && b == -1)) return std::nullopt;
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      return op == GuardOp::MOD ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
    }
    case GuardOp::MINIMUM:
      return std::min(a, b);
    case GuardOp::MAXIMUM:
      return std::max(a, b);
    case GuardOp::EQ:
      return a == b;
    case GuardOp::NE:
      return a != b;
    case GuardOp::LT:
      return a < b;
    case GuardOp::LE:
      return a <= b;
    case GuardOp::AND:
      return a != 0 && b != 0;
    default:
      return a != 0 || b != 0;
  }
}

// The loader has checked the steps' operands, and the stack's depth.
bool holds(const fb::metadata::Guard& guard, Span<const Input> inputs) {
  int64_t stack[kMaxGuardDepth];
  int64_t* top = stack;
  for (const fb::metadata::GuardStep& step : items(guard.steps())) {
    if (step.op() == GuardOp::CONSTANT) {
      *top++ = step.a();
    } else if (step.op() == GuardOp::INPUT_SIZE) {
      *top++ = inputs[step.a()].value->tensor().size(step.b());
    } else if (step.op() == GuardOp::INPUT_VALUE) {
      *top++ = inputs[step.a()].value->to_int();
    } else if (step.op() == GuardOp::NOT) {
      top[-1] = top[-1] == 0 ? 1 : 0;
    } else {
      --top;
      const std::optional<int64_t> result = apply(step.op(), top[-1], top[0]);
      if (!result) return false;
      top[-1] = *result;
    }
  }
  return top[-1] != 0;
}

}  // namespace

Result<Span<Input>> describe_inputs(const MethodMeta& method, Span<Value> values, Allocator& allocator) {
  const Span<const int32_t> indices = items(method.plan().inputs());
  RL_ASSIGN(const Span<Input> inputs, allocator.make_array<Input>(indices.size()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    Input& input = inputs[i];
    input.value = &values[indices[i]];
    if (!input.value->is_tensor()) continue;
    RL_ASSIGN(const TensorInfo info, method.input_tensor(i));
    input.most = info.sizes;
    // Another exporter's file does not say which axes of a dynamic tensor may vary.
    input.least = info.is_dynamic && method.record() == nullptr ? Dims::filled(info.sizes.size(), 0) : info.sizes;
  }
  for (const fb::metadata::SizeRange& range : items(method.record() == nullptr ? nullptr : method.record()->ranges())) {
    Input& input = inputs[range.input()];
    if (range.axis() == -1) input.least = input.most = {0};
    input.least[std::max<int>(range.axis(), 0)] = range.min();
    input.most[std::max<int>(range.axis(), 0)] = range.max();
  }
  return inputs;
}

Status check_input_count(const MethodMeta& method, size_t count) {
  const size_t expected = method.num_inputs();
  RL_REQUIRE(count == expected, InvalidArgument, "{}: expected {} input{}, got {}", method.name(), expected,
             expected == 1 ? "" : "s", count);
  return {};
}

Status assign(Input& input, const Value& given, bool is_loan) {
  input.is_set = false;
  if (input.value->is_tensor()) {
    RL_TRY(assign_tensor(input, given, is_loan));
  } else if (input.is_frozen()) {
    RL_REQUIRE(is_same_constant(*input.value, given), InvalidArgument,
               "expected {}, the value that the model was exported with, got {}", *input.value, given);
  } else {
    RL_REQUIRE(given.kind() == Value::Kind::Int && input.least[0] <= given.to_int() && given.to_int() <= input.most[0],
               InvalidArgument, "expected an int from {} to {}, got {}", input.least[0], input.most[0], given);
    *input.value = given;
  }
  input.is_set = true;
  return {};
}

Status check_guards(const MethodMeta& method, Span<const Input> inputs) {
  if (method.record() == nullptr) return {};
  for (const fb::metadata::Guard& guard : items(method.record()->guards())) {
    if (holds(guard, inputs)) continue;
    Status failure =
        fail(Error::InvalidArgument, "{}: expected inputs for which {}, got", method.name(), text(guard.text()));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string_view name = method.input_name(i);
      failure =
          Message::append(failure, "{} {}{}{}", {i == 0 ? "" : ",", name, name.empty() ? "" : "=", *inputs[i].value});
    }
    return failure;
  }
  return {};
}

Status name_input(Status failure, const MethodMeta& method, size_t index) {
  if (failure.ok()) return failure;
  const std::string_view name = method.input_name(index);
  return with_context(failure, name.empty() ? "{}, input {}" : "{}, input {} ({})", method.name(), index, name);
}

}  // namespace rushlight
