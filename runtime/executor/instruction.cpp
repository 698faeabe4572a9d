#include "runtime/executor/instruction.h"

#include <algorithm>

namespace rushlight {
namespace {

Status check_writable(const Value& value) {
  if (value.kind() == Value::Kind::TensorList) {
    for (const Value* item : value.items()) RL_TRY(check_writable(*item));
  }
  RL_REQUIRE(!value.is_tensor() || !value.tensor().is_read_only(), InvalidProgram, "it writes to the constant {}",
             value);
  return {};
}

}  // namespace

bool Instruction::writes(size_t argument) const {
  switch (kind) {
    case Kind::Kernel:
    case Kind::View:
      return is_written(parameter_letter(*op, argument));
    case Kind::Delegate:
      return argument + delegate->num_outputs() >= call.size();
    case Kind::Move:
      return argument == 1;
    default:
      return false;
  }
}

Status check_writes(const Instruction& instruction) {
  for (size_t i = 0; i < instruction.call.size(); ++i) {
    if (instruction.writes(i)) RL_TRY(check_writable(instruction.call[i]));
  }
  return {};
}

Status make_view(Instruction& instruction) {
  Call& call = instruction.call;
  const bool read_only = call.tensor(0).is_read_only();
  const int64_t source_numel = call.tensor(0).numel();
  Status status = instruction.op->infer == nullptr ? Status() : instruction.op->infer(call);
  if (status.ok()) status = instruction.op->run(call);
  Tensor& view = call.tensor(call.size() - 1);
  // A view takes no memory, so nothing else bounds the time that reading an expanded one takes.
  if (status.ok() && view.numel() > instruction.max_view_numel) {
    status = fail(Error::InvalidArgument, "the view {} has more than the {} elements planned for it", view,
                  instruction.max_view_numel);
  }
  if (status.ok() && static_cast<uint64_t>(view.numel()) * element_size(view.dtype()) > kMaxBlockSize) {
    status = checked_nbytes(view.dtype(), view.sizes()).status();
  }
  if (status.ok() && view.numel() > source_numel && view.nbytes() > instruction.memory_limit) {
    status =
        fail(Error::OutOfMemory, "the view {} is over the memory limit of {} bytes", view, instruction.memory_limit);
  }
  if (!status.ok()) view = Tensor::contiguous(view.dtype(), {0}, nullptr);
  view.set_read_only(read_only);
  return status;
}

Status locate(Status failure, const MethodMeta& method, const Instruction& instruction) {
  failure = with_context(failure, "{}, instruction {} ({})", method.name(), instruction.index, instruction.name);
  const Origin origin = method.origin(instruction.index);
  if (!origin.module.empty()) {
    failure = Message::append(failure, "\n  in module {} ({})", {origin.module, origin.module_type});
  }
  if (!origin.file.empty()) failure = Message::append(failure, "\n  at {}:{}", {origin.file, origin.line});
  if (std::string_view(instruction.name) == "rushlight::require") return failure;  // Its message says it all.
  constexpr size_t kMostShown = 24;
  for (size_t i = 0; i < std::min(instruction.call.size(), kMostShown); ++i) {
    failure = Message::append(failure, i == 0 ? "\n  with arguments {}" : ", {}", {instruction.call[i]});
  }
  return failure;
}

}  // namespace rushlight
