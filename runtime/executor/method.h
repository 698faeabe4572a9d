#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "runtime/core/allocator.h"
#include "runtime/core/kernel.h"
#include "runtime/executor/backend.h"
#include "runtime/executor/state_condition.h"
#include "runtime/executor/tracer.h"
#include "runtime/loader/program.h"

namespace rushlight {

// What a method may call, and where.
struct Environment {
  OperatorTables operators;
  Span<const Backend> backends;
  TaskRunner* runner = nullptr;  // With none, all work is done by the thread that calls.
  int workers = 1;
  Generator* generator = nullptr;  // For random operators.
  // To learn cheaply whether a method loads: no weight is repacked or copied, so its state is not initialized.
  bool only_check = false;
  size_t memory_limit = SIZE_MAX;       // The allocator keeps it for tensors. This is for views that repeat elements.
  StateCondition* condition = nullptr;  // For methods that share their state.
};

// All the memory that a method uses. It must outlast the method.
struct MethodMemory {
  Allocator& allocator;
  // One for each of MethodMeta's arenas, zeroed, on a multiple of 16 bytes. With none, they come from `allocator`.
  Span<const Span<std::byte>> arenas = {};
  // For memory that is sized at upper bounds, of which runs may touch little. By default, `allocator`.
  Allocator* sparse = nullptr;
};

struct Executable;

// One method of a program, ready to run. It allocates only while it loads, needs no operating system, and serves one
// thread at a time.
class Method {
 public:
  // Checks every call that can be checked before a run, and gives the method's state its initial value.
  static Result<Method> load(const Program& program, std::string_view name, const Environment& environment,
                             const MethodMemory& memory);
  Method(Method&& other) noexcept : executable_(std::exchange(other.executable_, nullptr)) {}
  ~Method();

  // Copies an input in; a tensor may have any strides. Each run needs all of them anew, since it reuses their memory.
  Status set_input(size_t index, const Value& value);
  // Sets all of them, and checks their count.
  Status set_inputs(Span<const Value> values);
  // Has an output that the file plans no memory for written to `buffer`, which must outlast the method.
  Status set_output_buffer(size_t index, Span<std::byte> buffer);

  // Loans save the copies of tensors that the file plans no memory for. The memory must last until end_loans().
  // As set_inputs(), but reads such a tensor where it is, if the method never writes to it and its layout fits.
  Status lend_inputs(Span<const Value> values);
  // Whether every run fills this output, whose sizes are fixed and whose order is row-major.
  bool can_lend_output(size_t index) const;
  void lend_output(size_t index, void* data);
  // Call after the outputs have been read, since any of them may be a view of lent memory.
  void end_loans();

  // After a failure the method can run again, unless it had begun to write its state.
  Status execute(Tracer* tracer = nullptr, Watchdog* watchdog = nullptr);

  // Writes the initial values that the file has for its state. The rest of its state starts as zeros.
  Status load_initial_state();

  // These trust the index, and that the method has not been moved from.
  const MethodMeta& meta() const;
  const Value& input(size_t index) const;
  // A tensor may have any strides, and lasts until an input is set in a method that shares its arena.
  const Value& output(size_t index) const;
  const Value& value(size_t index) const;  // As the file numbers them.
  Span<const Instruction> instructions() const;
  // The inputs that the model changes in place. The first outputs are their new values.
  Span<const size_t> changed_inputs() const;
  // The sizes, or the range of an int, that an input may have.
  std::pair<Dims, Dims> input_range(size_t index) const;

 private:
  explicit Method(Executable* executable) : executable_(executable) {}
  Status require_loaded() const;

  Executable* executable_;
};

}  // namespace rushlight
