#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "runtime/core/kernel.h"
#include "runtime/executor/tracer.h"

// A list of kernel calls that is put together at load, with the memory for their results.
namespace rushlight::xnnpack {

struct Buffer;
struct Step;

// A tensor or a number that calls pass on. At load a tensor has its upper bounds, and only a constant has elements.
struct Slot {
  Value value;
  Tensor tensor;
  Buffer* buffer = nullptr;  // Where the elements are, unless that is an input or a constant.
};

// A list of tensors, or of sizes.
class Slots {
 public:
  // The caller adds at most kMaxRank.
  void push_back(Slot* slot) { items_[size_++] = slot; }
  Span<Slot* const> items() const { return {items_, size_}; }

 private:
  Slot* items_[kMaxRank] = {};
  size_t size_ = 0;
};

// Anything that a call can take. A failure stands for the call's, so that calls nest.
struct Argument {
  Argument(Slot* slot) : slot(slot) {}  // Null is None.
  Argument(const Result<Slot*>& result) : status(result.status()), slot(result.ok() ? *result : nullptr) {}
  Argument(const Slots& list) : slots(&list) {}
  Argument(const Dims& list) : dims(&list) {}
  Argument(std::nullptr_t) {}
  Argument(bool flag) : literal(Value::of_bool(flag)) {}
  // Each of these is int32_t or int64_t on some system.
  Argument(int number) : literal(Value::of_int(number)) {}
  Argument(long number) : literal(Value::of_int(number)) {}
  Argument(long long number) : literal(Value::of_int(number)) {}
  Argument(double number) : literal(Value::of_double(number)) {}
  Argument(DType dtype) : Argument(static_cast<int>(dtype)) {}
  Argument(std::string_view text) : literal(Value::of_string(text)) {}
  Argument(const char* text) : Argument(std::string_view(text)) {}

  Status status;
  Slot* slot = nullptr;
  const Slots* slots = nullptr;
  const Dims* dims = nullptr;
  Value literal;
};
using Arguments = std::initializer_list<Argument>;

// Memory that the caller owns.
struct Destination {
  std::byte* data = nullptr;
  size_t capacity = 0;
};

// Its own memory lasts as long as the allocator's, and it cannot move.
class Schedule {
 public:
  Schedule() = default;
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  // The inputs' slots and the destinations have been set. The results last until `workspace` is next used.
  Status run(const Workspace& workspace);

 private:
  friend class ScheduleBuilder;

  Step* first_step_ = nullptr;
  Buffer* first_buffer_ = nullptr;
  size_t buffer_bytes_ = 0;  // They take the start of the shared scratch, and the kernels the rest.
  Workspace workspace_;
};

// Appends calls to a schedule. Each is checked by its operator, at the upper bounds, as it is added.
class ScheduleBuilder final : public Preparation {
 public:
  ScheduleBuilder(Schedule& schedule, OperatorTables operators, Preparation& preparation)
      : Preparation(preparation.allocator()),
        schedule_(schedule),
        operators_(operators),
        preparation_(preparation),
        next_step_(&schedule.first_step_),
        next_buffer_(&schedule.first_buffer_) {}

  // Failures of the calls that follow name this node.
  void set_origin(size_t index, const char* name) {
    origin_index_ = index;
    origin_name_ = name;
  }

  // A tensor that no call makes: a constant, or an input if it has no data.
  Result<Slot*> given(const Tensor& tensor);
  Result<Slot*> number(int64_t value);
  // New memory for a call to write to, dense in that order, or else contiguous.
  Result<Slot*> result(DType dtype, const Dims& dim_order = {});

  // `args` has the operator's results too.
  Status call(const char* name, Arguments args);
  // These add the last argument: a new float32 tensor or the one given, a view of the first argument, and a size.
  Result<Slot*> compute(const char* name, Arguments args) { return compute(name, args, result(DType::Float32)); }
  Result<Slot*> compute(const char* name, Arguments args, const Result<Slot*>& out);
  Result<Slot*> compute(const Operator& op, Arguments args);
  Result<Slot*> view(const char* name, Arguments args);
  Result<Slot*> size_of(Slot* tensor, int axis);

  // A contiguous tensor of that dtype, which is `tensor` if that is one.
  Result<Slot*> contiguous(const Result<Slot*>& tensor, DType dtype = DType::Float32);
  // Has the tensor's elements end up at `destination`, which is read in each run, with no copy if that can be done.
  // Returns the tensor that lies there.
  Result<Slot*> deliver(const Result<Slot*>& tensor, DType dtype, const Destination& destination);

  // Gives the results their places, and reserves the memory.
  Status finish();

 private:
  Result<Slot*> copy(Slot* tensor, DType dtype);
  Result<Value*> pass(const Argument& argument);
  Result<Step*> append(const char* name, Arguments args, Slot* last);
  Result<Step*> append(const Operator& op, Arguments args, Slot* last);
  Status check(Step& step);

  Schedule& schedule_;
  OperatorTables operators_;
  Preparation& preparation_;
  Step** next_step_;
  Buffer** next_buffer_;
  Buffer* unsized_ = nullptr;  // The first of those that the latest call writes.
  size_t num_steps_ = 0;
  size_t origin_index_ = 0;
  const char* origin_name_ = nullptr;
};

}  // namespace rushlight::xnnpack
