#pragma once

#include <cstddef>

#include "runtime/core/allocator.h"
#include "runtime/core/value.h"
#include "runtime/loader/method_meta.h"

// What a method accepts, outside which it would not compute what the model does.
namespace rushlight {

struct Input {
  bool is_frozen() const { return !value->is_tensor() && most.empty(); }

  Value* value = nullptr;
  // The sizes that a tensor may have, both ends included. An int that is not frozen has its range here.
  Dims least;
  Dims most;
  bool is_set = false;
  std::byte* home = nullptr;  // A tensor's own memory, if the caller may lend it other memory.
};

Result<Span<Input>> describe_inputs(const MethodMeta& method, Span<Value> values, Allocator& allocator);

Status check_input_count(const MethodMeta& method, size_t count);

// Checks `given`, and copies it into the input's value. With `is_loan`, the input may refer to it instead.
Status assign(Input& input, const Value& given, bool is_loan = false);

// Checks the conditions that relate inputs, which are all set.
Status check_guards(const MethodMeta& method, Span<const Input> inputs);

// Puts the method, and the input's position and name, before a failure's message.
Status name_input(Status failure, const MethodMeta& method, size_t index);

}  // namespace rushlight
