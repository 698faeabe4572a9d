#include "runtime/backends/xnnpack/schedule.h"

#include <algorithm>
#include <utility>

#include "runtime/loader/limits.h"

namespace rushlight::xnnpack {

// The memory of one result, which the steps from `first_use` to `last_use` need.
struct Buffer {
  Slot* owner = nullptr;
  size_t bytes = 0;
  size_t first_use = SIZE_MAX;
  size_t last_use = 0;
  size_t offset = 0;
  const Destination* destination = nullptr;  // Stands in for the offset.
  Buffer* next = nullptr;
  Buffer* next_live = nullptr;  // While they are placed: the one at the next higher offset.
};

struct Step {
  const Operator* op = nullptr;
  Call call;
  size_t origin_index = 0;
  const char* origin_name = nullptr;
  Step* next = nullptr;
};

namespace {

// Where tensors point at load, since views do arithmetic on their addresses. Nothing reads it.
alignas(Allocator::kAlignment) std::byte nowhere[1];

constexpr uint64_t kMostBytes = std::min(kMaxArenaSize, kMaxBlockSize);

// First fit, in the order that the buffers are written. Returns the bytes that all of them take.
Result<size_t> place(Buffer* first) {
  size_t total = 0;
  Buffer* live = nullptr;
  for (Buffer* buffer = first; buffer != nullptr; buffer = buffer->next) {
    if (buffer->destination != nullptr) continue;
    Buffer** above = &live;
    while (Buffer* other = *above) {
      if (other->last_use < buffer->first_use) {
        *above = other->next_live;
        continue;
      }
      if (other->offset - buffer->offset >= buffer->bytes) break;
      buffer->offset = other->offset + other->bytes;
      above = &other->next_live;
    }
    buffer->next_live = std::exchange(*above, buffer);
    total = std::max(total, buffer->offset + buffer->bytes);
    RL_REQUIRE(total <= kMostBytes, OutOfMemory, "the graph needs {} bytes or more, and the limit is {}", total,
               kMostBytes);
  }
  return total;
}

Status perform(Step& step) {
  if (step.op->infer != nullptr) RL_TRY(step.op->infer(step.call));
  return step.op->run(step.call);
}

Status locate(Status status, const Step& step) {
  if (status.ok() || step.origin_name == nullptr) return status;
  return with_context(status, "node {} ({})", step.origin_index, step.origin_name);
}

}  // namespace

Status Schedule::run(const Workspace& workspace) {
  workspace_ = workspace.after(buffer_bytes_);
  for (const Buffer* buffer = first_buffer_; buffer != nullptr; buffer = buffer->next) {
    const Destination own{workspace.shared + buffer->offset, buffer->bytes};
    const Destination& place = buffer->destination != nullptr ? *buffer->destination : own;
    buffer->owner->tensor.set_data(place.data, std::min(place.capacity, buffer->bytes));
  }
  for (Step* step = first_step_; step != nullptr; step = step->next) {
    if (workspace.watchdog != nullptr) RL_TRY(workspace.watchdog->poll());
    RL_TRY(locate(perform(*step), *step));
  }
  return {};
}

Result<Slot*> ScheduleBuilder::given(const Tensor& tensor) {
  RL_ASSIGN(Slot * slot, allocator().make<Slot>());
  slot->tensor = tensor;
  if (tensor.data() == nullptr && !tensor.is_unsized()) slot->tensor.set_data(nowhere, tensor.capacity());
  slot->value = Value::of_tensor(&slot->tensor);
  return slot;
}

Result<Slot*> ScheduleBuilder::number(int64_t value) {
  RL_ASSIGN(Slot * slot, allocator().make<Slot>());
  slot->value = Value::of_int(value);
  return slot;
}

Result<Slot*> ScheduleBuilder::result(DType dtype, const Dims& dim_order) {
  const Dims no_sizes = Dims::filled(dim_order.size(), 0);
  RL_ASSIGN(Slot * slot, given(dim_order.empty() ? Tensor::unsized(dtype)
                                                 : Tensor::dense(dtype, no_sizes, dim_order, nullptr, SIZE_MAX)));
  RL_ASSIGN(slot->buffer, allocator().make<Buffer>());
  slot->buffer->owner = slot;
  return slot;
}

Status ScheduleBuilder::call(const char* name, Arguments args) {
  RL_ASSIGN(Step * step, append(name, args, nullptr));
  return check(*step);
}

Result<Slot*> ScheduleBuilder::compute(const char* name, Arguments args, const Result<Slot*>& out) {
  RL_TRY(out);
  RL_ASSIGN(Step * step, append(name, args, *out));
  RL_TRY(check(*step));
  return out;
}

Result<Slot*> ScheduleBuilder::compute(const Operator& op, Arguments args) {
  RL_ASSIGN(Slot * out, result(DType::Float32));
  RL_ASSIGN(Step * step, append(op, args, out));
  RL_TRY(check(*step));
  return out;
}

Result<Slot*> ScheduleBuilder::view(const char* name, Arguments args) {
  RL_ASSIGN(Slot * slot, given({}));
  RL_ASSIGN(Step * step, append(name, args, slot));
  slot->buffer = args.begin()->slot->buffer;
  RL_TRY(perform(*step));
  RL_TRY(checked_nbytes(slot->tensor.dtype(), slot->tensor.sizes()));
  return slot;
}

Result<Slot*> ScheduleBuilder::size_of(Slot* tensor, int axis) {
  RL_ASSIGN(Slot * size, number(0));
  RL_ASSIGN(Step * step, append("aten::sym_size.int", {tensor, axis}, size));
  RL_TRY(perform(*step));
  return size;
}

Result<Slot*> ScheduleBuilder::contiguous(const Result<Slot*>& tensor, DType dtype) {
  RL_TRY(tensor);
  // Only transposes and slices make gaps, and those that make none at the upper bounds make none below them.
  const Tensor& current = (*tensor)->tensor;
  return current.dtype() == dtype && current.is_contiguous() ? tensor : copy(*tensor, dtype);
}

Result<Slot*> ScheduleBuilder::deliver(const Result<Slot*>& tensor, DType dtype, const Destination& destination) {
  RL_ASSIGN(Slot * slot, contiguous(tensor, dtype));
  const Buffer* buffer = slot->buffer;
  if (buffer == nullptr || buffer->destination != nullptr || buffer->owner->tensor.numel() != slot->tensor.numel()) {
    RL_ASSIGN(slot, copy(slot, dtype));
  }
  slot->buffer->destination = &destination;
  return slot;
}

Status ScheduleBuilder::finish() {
  RL_ASSIGN(schedule_.buffer_bytes_, place(schedule_.first_buffer_));
  RL_REQUIRE(reserved().shared <= kMaxArenaSize, OutOfMemory, "a node needs {} bytes, and the limit is {}",
             reserved().shared, kMaxArenaSize);
  preparation_.reserve({schedule_.buffer_bytes_ + reserved().shared, reserved().per_worker});
  return {};
}

Result<Slot*> ScheduleBuilder::copy(Slot* tensor, DType dtype) {
  return compute("dim_order_ops::_to_dim_order_copy.out", {tensor, false, nullptr}, result(dtype));
}

Result<Value*> ScheduleBuilder::pass(const Argument& argument) {
  RL_TRY(argument.status);
  if (argument.slot != nullptr) {
    if (Buffer* buffer = argument.slot->buffer) {
      if (buffer->first_use == SIZE_MAX) {
        buffer->first_use = num_steps_;
        *std::exchange(next_buffer_, &buffer->next) = buffer;
        if (unsized_ == nullptr) unsized_ = buffer;
      }
      buffer->last_use = num_steps_;
    }
    return &argument.slot->value;
  }
  if (argument.slots == nullptr && argument.dims == nullptr) return allocator().make<Value>(argument.literal);

  const Span<Slot* const> slots = argument.slots != nullptr ? argument.slots->items() : Span<Slot* const>();
  const size_t count = argument.dims != nullptr ? argument.dims->size() : slots.size();
  RL_ASSIGN(const Span<const Value*> items, allocator().make_array<const Value*>(count));
  for (size_t i = 0; i < count; ++i) {
    RL_ASSIGN(items[i], slots.empty() ? pass((*argument.dims)[static_cast<int64_t>(i)]) : pass(slots[i]));
  }
  return allocator().make<Value>(count > 0 && items[0]->is_tensor() ? Value::of_tensors(items) : Value::of_ints(items));
}

Result<Step*> ScheduleBuilder::append(const char* name, Arguments args, Slot* last) {
  const Operator* op = find_operator(operators_, name, "");
  RL_REQUIRE(op != nullptr, OperatorMissing, "it needs the operator {}, which this runtime was built without", name);
  return append(*op, args, last);
}

Result<Step*> ScheduleBuilder::append(const Operator& op, Arguments args, Slot* last) {
  RL_ASSIGN(const Span<Value*> values, allocator().make_array<Value*>(args.size() + (last != nullptr ? 1 : 0)));
  for (size_t i = 0; i < values.size(); ++i) {
    RL_ASSIGN(values[i], pass(i < args.size() ? args.begin()[i] : Argument(last)));
  }
  RL_TRY(check_signature(op, values));
  RL_ASSIGN(Step * step,
            allocator().make<Step>(Step{&op, Call(values, &schedule_.workspace_), origin_index_, origin_name_}));
  *std::exchange(next_step_, &step->next) = step;
  ++num_steps_;
  return step;
}

Status ScheduleBuilder::check(Step& step) {
  RL_TRY(step.op->infer(step.call));
  for (Buffer* buffer = std::exchange(unsized_, nullptr); buffer != nullptr; buffer = buffer->next) {
    Tensor& tensor = buffer->owner->tensor;
    buffer->bytes = round_up(tensor.nbytes(), Allocator::kAlignment);
    tensor.set_data(nowhere, buffer->bytes);
  }
  return step.op->prepare == nullptr ? Status() : step.op->prepare(step.call, *this);
}

}  // namespace rushlight::xnnpack
