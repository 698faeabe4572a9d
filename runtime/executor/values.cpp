#include <algorithm>

#include "runtime/executor/executable.h"
#include "runtime/executor/inputs.h"
#include "runtime/loader/flatbuffer.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

constexpr size_t kArenaAlignment = 16;  // Enough for any dtype.

bool is_external(const fb::Tensor& tensor) {
  return tensor.extra_tensor_info() != nullptr &&
         tensor.extra_tensor_info()->location() == fb::TensorDataLocation::EXTERNAL;
}

Result<Bytes> external_bytes(const Program& program, const fb::Tensor& tensor, const TensorInfo& info) {
  return program.external_tensor(text(tensor.extra_tensor_info()->fully_qualified_name()), info);
}

std::byte* planned_address(const Executable& executable, const fb::AllocationDetails& place) {
  return executable.arenas[place.memory_id() - 1].data() +
         (uint64_t{place.memory_offset_high()} << 32 | place.memory_offset_low());
}

Result<Span<std::byte>> find_arena(size_t index, size_t size, const MethodMemory& memory) {
  if (memory.arenas.empty()) {
    RL_ASSIGN(std::byte * start, memory.allocator.allocate(size, Allocator::kAlignment));
    return Span<std::byte>(start, size);
  }
  const Span<std::byte> arena = memory.arenas[index];
  RL_REQUIRE(arena.size() >= size, OutOfMemory, "arena {} needs {} bytes, got {}", index, size, arena.size());
  RL_REQUIRE(is_aligned(arena.data(), kArenaAlignment), InvalidArgument,
             "the address of arena {} must be a multiple of {}", index, kArenaAlignment);
  return arena;
}

Status load_arenas(Executable& executable, const MethodMemory& memory) {
  const size_t count = executable.meta.num_arenas();
  RL_REQUIRE(memory.arenas.empty() || memory.arenas.size() == count, InvalidArgument, "expected {} arenas, got {}",
             count, memory.arenas.size());
  RL_ASSIGN(executable.arenas, memory.allocator.make_array<Span<std::byte>>(count));
  for (size_t i = 0; i < count; ++i) {
    RL_ASSIGN(executable.arenas[i], find_arena(i, *executable.meta.arena_size(i), memory));
  }
  return {};
}

class ValueLoader {
 public:
  ValueLoader(Executable& executable, Allocator& allocator) : executable_(executable), allocator_(allocator) {}

  Status run() {
    const Tables<fb::EValue> sources = items(executable_.meta.plan().values());
    size_t num_tensors = 0;
    size_t num_items = 0;
    for (const fb::EValue& source : sources) {
      num_tensors += source.val_type() == fb::KernelTypes::Tensor ? 1 : 0;
      if (const auto* list = source.val_as_IntList()) num_items += items(list->items()).size();
      if (const auto* list = source.val_as_TensorList()) num_items += items(list->items()).size();
      if (const auto* list = source.val_as_OptionalTensorList()) num_items += items(list->items()).size();
    }
    RL_ASSIGN(executable_.values, allocator_.make_array<Value>(sources.size() + 1));
    RL_ASSIGN(const Span<Tensor> tensors, allocator_.make_array<Tensor>(num_tensors));
    RL_ASSIGN(const Span<const Value*> list_items, allocator_.make_array<const Value*>(num_items));
    next_tensor_ = tensors.data();
    next_item_ = list_items.data();
    for (size_t i = 0; i < sources.size(); ++i) {
      RL_ASSIGN(executable_.values[i], load(sources[i]));
    }
    return {};
  }

 private:
  Result<Value> load(const fb::EValue& source) {
    switch (source.val_type()) {
      case fb::KernelTypes::Int:
        return Value::of_int(source.val_as_Int()->int_val());
      case fb::KernelTypes::Bool:
        return Value::of_bool(source.val_as_Bool()->bool_val());
      case fb::KernelTypes::Double:
        return Value::of_double(source.val_as_Double()->double_val());
      case fb::KernelTypes::String:
        return Value::of_string(text(source.val_as_String()->string_val()));
      case fb::KernelTypes::DoubleList:
        return Value::of_doubles(items(source.val_as_DoubleList()->items()));
      case fb::KernelTypes::BoolList:
        return Value::of_bools(items(source.val_as_BoolList()->items()));
      case fb::KernelTypes::IntList:
        return Value::of_ints(list_of(items(source.val_as_IntList()->items())));
      case fb::KernelTypes::TensorList:
        return Value::of_tensors(list_of(items(source.val_as_TensorList()->items())));
      case fb::KernelTypes::OptionalTensorList:
        return Value::of_tensors(list_of(items(source.val_as_OptionalTensorList()->items())));
      case fb::KernelTypes::Tensor:
        RL_TRY(load_tensor(*source.val_as_Tensor(), *next_tensor_));
        return Value::of_tensor(next_tensor_++);
      default:
        return Value();
    }
  }

  template <class Index>
  Span<const Value* const> list_of(Span<const Index> indices) {
    const Span<Value> values = executable_.values;
    const Span<const Value* const> list(next_item_, indices.size());
    for (const Index index : indices) *next_item_++ = &values[index == -1 ? values.size() - 1 : index];
    return list;
  }

  Status load_tensor(const fb::Tensor& source, Tensor& tensor) const {
    RL_ASSIGN(const TensorInfo info, describe(source));
    const bool is_constant = !info.is_planned && (is_external(source) || source.data_buffer_idx() != 0);
    const std::byte* data = nullptr;
    if (const fb::AllocationDetails* place = source.allocation_info()) {
      data = planned_address(executable_, *place);
    } else if (is_constant) {
      const Program& program = executable_.program;
      RL_ASSIGN(const Bytes bytes, is_external(source) ? external_bytes(program, source, info)
                                                       : program.constant(source.data_buffer_idx(), info.nbytes));
      data = bytes.data();
    }
    tensor = Tensor::dense(info.dtype, info.sizes, info.dim_order, const_cast<std::byte*>(data), info.nbytes);
    tensor.set_read_only(is_constant);
    if (is_constant || !info.is_dynamic) tensor.freeze();
    return {};
  }

  Executable& executable_;
  Allocator& allocator_;
  Tensor* next_tensor_ = nullptr;
  const Value** next_item_ = nullptr;
};

}  // namespace

Status load_values(Executable& executable, const MethodMemory& memory) {
  RL_TRY(load_arenas(executable, memory));
  RL_TRY(ValueLoader(executable, memory.allocator).run());
  RL_ASSIGN(executable.inputs, describe_inputs(executable.meta, executable.values, memory.allocator));
  const Span<const int32_t> outputs = items(executable.meta.plan().outputs());
  RL_ASSIGN(executable.outputs, memory.allocator.make_array<Output>(outputs.size()));
  for (size_t i = 0; i < outputs.size(); ++i) executable.outputs[i].value = &executable.values[outputs[i]];
  return {};
}

Status load_initial_state(const Executable& executable) {
  const Program& program = executable.program;
  const Tables<fb::EValue> sources = items(executable.meta.plan().values());
  for (size_t i = 0; i < sources.size(); ++i) {
    const fb::Tensor* source = sources[i].val_as_Tensor();
    if (source == nullptr || source->allocation_info() == nullptr) continue;
    if (!is_external(*source) && source->data_buffer_idx() == 0) continue;
    RL_ASSIGN(const TensorInfo info, describe(*source));
    std::byte* const data = planned_address(executable, *source->allocation_info());
    if (is_external(*source)) {
      RL_ASSIGN(const Bytes bytes, external_bytes(program, *source, info));
      std::copy(bytes.begin(), bytes.end(), data);
      program.release(bytes);
    } else {
      RL_TRY(program.load_mutable_subsegment_into(0, source->data_buffer_idx(), info.nbytes, data));
    }
  }
  return {};
}

}  // namespace rushlight
