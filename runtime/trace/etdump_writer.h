#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include "runtime/executor/tracer.h"

namespace rushlight {

// Records the runs that it is passed to, as an ETDump in ExecuTorch's current schema. A run that fails is left out.
// It serves one run at a time, and may outlast the methods that it saw.
//
//   ETDumpWriter writer;
//   RL_TRY(method.execute(&writer));
//   const std::vector<uint8_t> file = writer.etdump();
class ETDumpWriter final : public Tracer {
 public:
  enum class Detail : uint8_t {
    Times,
    Shapes,   // Also the results whose sizes can vary, without their elements.
    Tensors,  // Also every result and output, with its elements in the debug buffer.
  };

  // A run fails with OutOfMemory if the ETDump could pass 1 GiB, or the debug buffer `buffer_limit`.
  explicit ETDumpWriter(Detail detail = Detail::Times, size_t buffer_limit = SIZE_MAX)
      : detail_(detail), buffer_limit_(buffer_limit) {}

  std::vector<uint8_t> etdump() const;
  // Lasts until the next run.
  Span<const std::byte> debug_buffer() const { return {buffer_.get(), finished().buffer}; }

  Status begin_run(const Method& method) override;
  Status begin_instruction(const Instruction& instruction) override;
  Status end_instruction(const Instruction& instruction) override;
  Status end_run(const Method& method) override;

 private:
  class Encoder;

  struct Step {
    Instruction::Kind kind;
    int32_t index;
    const char* kernel;  // From the operator table, which is static.
    int64_t start, end;
    size_t values_end;
  };
  struct Logged {
    Value number;  // None for a tensor.
    bool is_tensor;
    DType dtype;
    Dims sizes;
    int64_t offset;  // -1 if the elements were not kept.
  };
  // How much has been recorded.
  struct Extent {
    size_t steps = 0, values = 0, buffer = 0;
  };
  struct Run {
    int64_t start, end;
    Extent after;
  };
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  Extent finished() const { return runs_.empty() ? Extent() : runs_.back().after; }
  Status check_room() const;
  Status log(const Value& value);
  Result<int64_t> keep_elements(const Tensor& tensor);

  Detail detail_;
  size_t buffer_limit_;
  int64_t run_start_ = 0;
  int64_t step_start_ = 0;
  std::vector<Run> runs_;
  std::vector<Step> steps_;
  std::vector<Logged> values_;
  // Not a vector, since this may be too large to allocate, and realloc moves large blocks without copying them.
  std::unique_ptr<std::byte, Free> buffer_;
  size_t buffer_size_ = 0;
  size_t buffer_capacity_ = 0;
};

}  // namespace rushlight
