#include "runtime/trace/etdump_writer.h"

#include <algorithm>

#include "runtime/executor/method.h"
#include "runtime/platform/clock.h"

namespace rushlight {
namespace {

constexpr size_t kMostDumpBytes = size_t{1} << 30;
// At least what each takes in the file, and in memory.
constexpr size_t kStepBytes = 160;
constexpr size_t kValueBytes = 512;
constexpr size_t kTensorAlignment = 16;

}  // namespace

Status ETDumpWriter::begin_run(const Method& /*method*/) {
  const Extent kept = finished();
  steps_.resize(kept.steps);
  values_.resize(kept.values);
  buffer_size_ = kept.buffer;
  run_start_ = monotonic_nanoseconds();
  return check_room();
}

Status ETDumpWriter::begin_instruction(const Instruction& /*instruction*/) {
  step_start_ = monotonic_nanoseconds();
  return {};
}

Status ETDumpWriter::end_instruction(const Instruction& instruction) {
  const int64_t end = monotonic_nanoseconds();
  if (detail_ == Detail::Tensors || (detail_ == Detail::Shapes && instruction.is_variable)) {
    for (size_t i = 0; i < instruction.call.size(); ++i) {
      if (instruction.writes(i)) RL_TRY(log(instruction.call[i]));
    }
  }
  const char* kernel = instruction.op == nullptr ? nullptr : instruction.op->name;
  steps_.push_back(
      {instruction.kind, static_cast<int32_t>(instruction.index), kernel, step_start_, end, values_.size()});
  return check_room();
}

Status ETDumpWriter::end_run(const Method& method) {
  const int64_t end = monotonic_nanoseconds();
  if (detail_ == Detail::Tensors) {
    for (size_t i = 0; i < method.meta().num_outputs(); ++i) RL_TRY(log(method.output(i)));
  }
  runs_.push_back({run_start_, end, {steps_.size(), values_.size(), buffer_size_}});
  return {};
}

Status ETDumpWriter::check_room() const {
  RL_REQUIRE((runs_.size() + steps_.size()) * kStepBytes + values_.size() * kValueBytes < kMostDumpBytes, OutOfMemory,
             "the trace is full, with {} instructions and {} values", steps_.size(), values_.size());
  return {};
}

Status ETDumpWriter::log(const Value& value) {
  if (value.kind() == Value::Kind::TensorList) {
    for (const Value* item : value.items()) RL_TRY(log(*item));
  } else if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    RL_ASSIGN(const int64_t offset, detail_ == Detail::Tensors ? keep_elements(tensor) : Result<int64_t>(-1));
    values_.push_back({Value(), true, tensor.dtype(), tensor.sizes(), offset});
  } else {
    // The schema has no place for a string or a list of numbers.
    values_.push_back({value.is_number() ? value : Value(), false, DType::Float32, {}, -1});
  }
  return check_room();
}

// Contiguous, whatever the tensor's strides, since ExecuTorch's reader ignores them.
Result<int64_t> ETDumpWriter::keep_elements(const Tensor& tensor) {
  const size_t offset = round_up(buffer_size_, kTensorAlignment);
  RL_REQUIRE(offset <= buffer_limit_ && tensor.nbytes() <= buffer_limit_ - offset, OutOfMemory,
             "the traced tensors take more than the limit of {} bytes; trace smaller inputs", buffer_limit_);
  const size_t end = offset + tensor.nbytes();
  if (end > buffer_capacity_) {
    const size_t capacity = std::max(end, buffer_capacity_ + buffer_capacity_ / 2);
    std::byte* old = buffer_.release();
    auto* grown = static_cast<std::byte*>(std::realloc(old, capacity));
    buffer_.reset(grown == nullptr ? old : grown);
    RL_REQUIRE(grown != nullptr, OutOfMemory, "cannot allocate {} bytes for the traced tensors", capacity);
    buffer_capacity_ = capacity;
  }
  std::fill(buffer_.get() + buffer_size_, buffer_.get() + offset, std::byte{0});
  copy_elements(Tensor::contiguous(tensor.dtype(), tensor.sizes(), buffer_.get() + offset), tensor);
  buffer_size_ = end;
  return static_cast<int64_t>(offset);
}

}  // namespace rushlight
