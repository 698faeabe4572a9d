#include "runtime/core/allocator.h"
#include "runtime/loader/flatbuffer.h"
#include "runtime/loader/limits.h"
#include "runtime/loader/validate.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

Status check_index(int64_t index, size_t count, const char* what) {
  RL_REQUIRE(index >= 0 && static_cast<uint64_t>(index) < count, InvalidProgram, "there is no {} {}: there are {}",
             what, index, count);
  return {};
}

class PlanValidator {
 public:
  PlanValidator(const Program& program, const fb::ExecutionPlan& plan, size_t& items_seen)
      : program_(program), plan_(plan), values_(items(plan.values())), items_seen_(items_seen) {}

  Status run() {
    RL_TRY(check_arenas());
    RL_TRY(count(values_.size() + items(plan_.operators()).size()));
    for (size_t i = 0; i < values_.size(); ++i) RL_TRY(with_context(check_value(values_[i]), "value {}", i));
    RL_TRY(with_context(check_indices(items(plan_.inputs())), "inputs"));
    RL_TRY(with_context(check_indices(items(plan_.outputs())), "outputs"));
    for (const fb::BackendDelegate& delegate : items(plan_.delegates())) RL_TRY(check_delegate(delegate));
    RL_REQUIRE(items(plan_.chains()).size() > 0, InvalidProgram, "expected a chain of instructions, got none");
    for (const fb::Chain& chain : items(plan_.chains())) {
      const Tables<fb::Instruction> instructions = items(chain.instructions());
      RL_TRY(count(instructions.size()));
      for (size_t i = 0; i < instructions.size(); ++i) {
        RL_TRY(with_context(check_instruction(instructions[i], instructions.size()), "instruction {}", i));
      }
    }
    return {};
  }

 private:
  // Lists can be shared, so a small file could otherwise ask for any amount of time and memory.
  Status count(size_t items) {
    items_seen_ += items;
    RL_REQUIRE(items_seen_ <= kMaxItems, NotSupported, "the program has more than {} values and arguments", kMaxItems);
    return {};
  }

  Status check_arenas() const {
    const Span<const int64_t> sizes = items(plan_.non_const_buffer_sizes());
    RL_TRY(check_alignment(sizes));
    RL_REQUIRE(sizes.size() <= kMaxArenas + 1, NotSupported, "there are {} arenas; the limit is {}", sizes.size() - 1,
               kMaxArenas);
    for (size_t id = 1; id < sizes.size(); ++id) {
      RL_REQUIRE(sizes[id] >= 0, InvalidProgram, "arena {} has a size of {}", id, sizes[id]);
      RL_REQUIRE(static_cast<uint64_t>(sizes[id]) <= kMaxArenaSize, NotSupported,
                 "arena {} plans {} bytes of memory; the limit is {}", id, sizes[id], kMaxArenaSize);
      RL_REQUIRE(static_cast<uint64_t>(sizes[id]) <= kMaxBlockSize, OutOfMemory,
                 "arena {} plans {} bytes of memory, which is more than the address space", id, sizes[id]);
    }
    for (const fb::NonConstBufferDevice& device : items(plan_.non_const_buffer_device())) {
      RL_REQUIRE(device.device_type() == fb::DeviceType::CPU, NotSupported, "arena {} is not for the CPU",
                 device.buffer_idx());
    }
    return {};
  }

  Status check_value(const fb::EValue& value) {
    RL_REQUIRE(value.val() != nullptr, InvalidProgram, "it has no content");
    switch (value.val_type()) {
      case fb::KernelTypes::Null:
      case fb::KernelTypes::Int:
      case fb::KernelTypes::Bool:
      case fb::KernelTypes::Double:
      case fb::KernelTypes::String:
      case fb::KernelTypes::BoolList:
        return {};
      case fb::KernelTypes::Tensor:
        return check_tensor(*value.val_as_Tensor());
      case fb::KernelTypes::DoubleList:
        return check_alignment(items(value.val_as_DoubleList()->items()));
      case fb::KernelTypes::IntList:
        return check_list(items(value.val_as_IntList()->items()), fb::KernelTypes::Int, false);
      case fb::KernelTypes::TensorList:
        return check_list(items(value.val_as_TensorList()->items()), fb::KernelTypes::Tensor, false);
      case fb::KernelTypes::OptionalTensorList:
        return check_list(items(value.val_as_OptionalTensorList()->items()), fb::KernelTypes::Tensor, true);
      default:
        return fail(Error::InvalidProgram, "it has the unknown kind {}", static_cast<int>(value.val_type()));
    }
  }

  template <class Index>
  Status check_list(Span<const Index> indices, fb::KernelTypes kind, bool allows_none) {
    RL_TRY(check_alignment(indices));
    RL_TRY(count(indices.size()));
    for (const Index index : indices) {
      if (allows_none && index == -1) continue;
      RL_TRY(check_index(index, values_.size(), "value"));
      const fb::KernelTypes found = values_[index].val_type();
      RL_REQUIRE(found == kind || (allows_none && found == fb::KernelTypes::Null), InvalidProgram,
                 "a list of {} holds value {}, which is {}", fb::EnumNameKernelTypes(kind), index,
                 fb::EnumNameKernelTypes(found));
    }
    return {};
  }

  Status check_tensor(const fb::Tensor& tensor) const {
    RL_ASSIGN(const TensorInfo info, describe(tensor));
    if (info.is_planned) RL_TRY(check_allocation(*tensor.allocation_info(), info));
    if (const fb::ExtraTensorInfo* extra = tensor.extra_tensor_info()) {
      RL_REQUIRE(extra->device_type() == fb::DeviceType::CPU, NotSupported, "the tensor is not for the CPU");
      if (extra->location() == fb::TensorDataLocation::EXTERNAL) return {};
      RL_REQUIRE(extra->location() == fb::TensorDataLocation::SEGMENT, InvalidProgram, "it has an unknown location");
      // The schema says that it picks a list of initial states, and ExecuTorch always takes the first.
      RL_REQUIRE(extra->mutable_data_segments_idx() == 0, NotSupported, "its mutable_data_segments_idx is not 0");
    }
    if (tensor.data_buffer_idx() == 0) return {};
    if (info.is_planned) {
      const Status found = program_.locate_mutable_subsegment(0, tensor.data_buffer_idx(), info.nbytes).status();
      RL_REQUIRE(found.ok(), InvalidProgram, "{}", found.message());
      return {};
    }
    RL_ASSIGN(const Bytes bytes, program_.constant(tensor.data_buffer_idx(), info.nbytes));
    RL_REQUIRE(bytes.empty() || is_aligned(bytes.data(), element_size(info.dtype)), InvalidProgram,
               "constant {} is misaligned for {}", tensor.data_buffer_idx(), info.dtype);
    return {};
  }

  Status check_allocation(const fb::AllocationDetails& place, const TensorInfo& info) const {
    const Span<const int64_t> arenas = items(plan_.non_const_buffer_sizes());
    RL_REQUIRE(place.memory_id() >= 1 && place.memory_id() < arenas.size(), InvalidProgram, "there is no arena {}",
               place.memory_id());
    const uint64_t offset = uint64_t{place.memory_offset_high()} << 32 | place.memory_offset_low();
    RL_REQUIRE(fits(offset, info.nbytes, arenas[place.memory_id()]), InvalidProgram,
               "{}{} at byte {} is not within an arena of {} bytes", info.dtype, info.sizes, offset,
               arenas[place.memory_id()]);
    RL_REQUIRE(offset % element_size(info.dtype) == 0, InvalidProgram, "byte {} is misaligned for {}", offset,
               info.dtype);
    return {};
  }

  Status check_indices(Span<const int32_t> indices) {
    RL_TRY(count(indices.size()));
    for (const int32_t index : indices) RL_TRY(check_index(index, values_.size(), "value"));
    return {};
  }

  // A list among the arguments counts again for each call, since each call reads it.
  Status check_arguments(Span<const int32_t> indices) {
    RL_TRY(check_indices(indices));
    for (const int32_t index : indices) {
      const fb::EValue& value = values_[index];
      if (const auto* list = value.val_as_IntList()) RL_TRY(count(items(list->items()).size()));
      if (const auto* list = value.val_as_TensorList()) RL_TRY(count(items(list->items()).size()));
      if (const auto* list = value.val_as_OptionalTensorList()) RL_TRY(count(items(list->items()).size()));
    }
    return {};
  }

  Status check_delegate(const fb::BackendDelegate& delegate) const {
    const fb::BackendDelegateDataReference* payload = delegate.processed();
    RL_REQUIRE(payload != nullptr, InvalidProgram, "the delegate to {} has no payload", text(delegate.id()));
    if (payload->location() == fb::DataLocation::SEGMENT) {
      return check_index(payload->index(), items(program_.root().segments()).size(), "segment");
    }
    RL_REQUIRE(payload->location() == fb::DataLocation::INLINE, InvalidProgram, "a payload has an unknown location");
    return check_index(payload->index(), items(program_.root().backend_delegate_data()).size(), "inline payload");
  }

  Status check_instruction(const fb::Instruction& instruction, size_t chain_length) {
    if (const auto* call = instruction.instr_args_as_KernelCall()) {
      RL_TRY(check_index(call->op_index(), items(plan_.operators()).size(), "operator"));
      return check_arguments(items(call->args()));
    }
    if (const auto* call = instruction.instr_args_as_DelegateCall()) {
      RL_TRY(check_index(call->delegate_index(), items(plan_.delegates()).size(), "delegate"));
      RL_TRY(count(items(items(plan_.delegates())[call->delegate_index()].compile_specs()).size()));
      return check_arguments(items(call->args()));
    }
    if (const auto* move = instruction.instr_args_as_MoveCall()) {
      RL_TRY(check_index(move->move_from(), values_.size(), "value"));
      return check_index(move->move_to(), values_.size(), "value");
    }
    if (const auto* jump = instruction.instr_args_as_JumpFalseCall()) {
      RL_TRY(check_index(jump->cond_value_index(), values_.size(), "value"));
      return check_index(jump->destination_instruction(), chain_length + 1, "destination");
    }
    if (const auto* free = instruction.instr_args_as_FreeCall()) {
      return check_index(free->value_index(), values_.size(), "value");
    }
    return fail(Error::InvalidProgram, "it is empty, or has the unknown kind {}",
                static_cast<int>(instruction.instr_args_type()));
  }

  const Program& program_;
  const fb::ExecutionPlan& plan_;
  Tables<fb::EValue> values_;
  size_t& items_seen_;
};

}  // namespace

Status validate_methods(const Program& program) {
  const Tables<fb::ExecutionPlan> plans = items(program.root().execution_plan());
  RL_REQUIRE(plans.size() <= kMaxMethods, NotSupported, "the program has {} methods; the limit is {}", plans.size(),
             kMaxMethods);
  size_t items_seen = 0;
  for (size_t i = 0; i < plans.size(); ++i) {
    RL_ASSIGN(const MethodMeta method, program.method_meta(i));
    const std::string_view name = method.name();
    RL_REQUIRE(!name.empty(), InvalidProgram, "method {} has no name", i);
    for (size_t earlier = 0; earlier < i; ++earlier) {
      RL_REQUIRE(text(plans[earlier].name()) != name, InvalidProgram, "two methods are named '{}'", name);
    }
    RL_TRY(with_context(PlanValidator(program, plans[i], items_seen).run(), "{}", name));
    if (method.record() != nullptr) RL_TRY(with_context(validate_record(method), "the metadata of {}", name));
  }
  return {};
}

}  // namespace rushlight
