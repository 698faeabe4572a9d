#include <string>
#include <string_view>

#include "runtime/trace/etdump_writer.h"
#include "schema/etdump_generated.h"

namespace rushlight {
namespace {

namespace ed = fb::etdump;
using flatbuffers::Offset;

// Where ExecuTorch's readers expect an event that belongs to no instruction.
constexpr int32_t kNoChain = -1;
constexpr int32_t kNoInstruction = 0;
constexpr int32_t kNoDelegateId = -1;

const char* event_name(Instruction::Kind kind) {
  switch (kind) {
    case Instruction::Kind::Kernel:
    case Instruction::Kind::View:
      return "OPERATOR_CALL";
    case Instruction::Kind::Delegate:
      return "DELEGATE_CALL";
    case Instruction::Kind::Move:
      return "MOVE_CALL";
    case Instruction::Kind::Jump:
      return "JF_CALL";
    case Instruction::Kind::Free:
      break;
  }
  return "FREE_CALL";
}

std::string kernel_event_name(std::string_view kernel) {
  return std::string("native_call_").append(kernel.substr(kernel.rfind(':') + 1));
}

}  // namespace

class ETDumpWriter::Encoder {
 public:
  explicit Encoder(const ETDumpWriter& writer) : writer_(writer) {}

  std::vector<uint8_t> encode() {
    std::vector<Offset<ed::RunData>> runs;
    runs.reserve(writer_.runs_.size());
    for (const Run& run : writer_.runs_) runs.push_back(encode(run));
    ed::FinishSizePrefixedETDumpBuffer(builder_, ed::CreateETDumpDirect(builder_, 0, &runs));
    return {builder_.GetBufferPointer(), builder_.GetBufferPointer() + builder_.GetSize()};
  }

 private:
  Offset<ed::RunData> encode(const Run& run) {
    events_.clear();
    for (; next_step_ < run.after.steps; ++next_step_) {
      const Step& step = writer_.steps_[next_step_];
      add_values(step.values_end, 0, step.index);
      if (step.kernel != nullptr) add_timing(kernel_event_name(step.kernel), 0, step.index, step.start, step.end);
      add_timing(event_name(step.kind), 0, step.index, step.start, step.end);
    }
    add_timing("Method::execute", kNoChain, kNoInstruction, run.start, run.end);
    add_values(run.after.values, kNoChain, kNoInstruction);
    return ed::CreateRunDataDirect(builder_, "Execute", -1, nullptr, &events_);
  }

  void add_timing(const std::string& name, int32_t chain, int32_t instruction, int64_t start, int64_t end) {
    const auto text = builder_.CreateSharedString(name);
    const auto event = ed::CreateProfileEvent(builder_, text, chain, instruction, kNoDelegateId, 0, 0, start, end);
    events_.push_back(ed::CreateEvent(builder_, event));
  }

  // Those outside any chain are the method's outputs.
  void add_values(size_t end, int32_t chain, int32_t instruction) {
    for (; next_value_ < end; ++next_value_) {
      const auto value = encode(writer_.values_[next_value_], chain == kNoChain);
      const auto event = ed::CreateDebugEvent(builder_, static_cast<uint64_t>(chain), instruction, value);
      events_.push_back(ed::CreateEvent(builder_, 0, 0, event));
    }
  }

  Offset<ed::Value> encode(const Logged& logged, bool is_output) {
    const auto output = is_output ? ed::CreateBool(builder_, true) : 0;
    const Value& number = logged.number;
    if (logged.is_tensor)
      return ed::CreateValue(builder_, ed::ValueType::TENSOR, tensor(logged), 0, 0, 0, 0, 0, output);
    switch (number.kind()) {
      case Value::Kind::Int:
        return ed::CreateValue(builder_, ed::ValueType::INT, 0, 0, ed::CreateInt(builder_, number.to_int()), 0, 0, 0,
                               output);
      case Value::Kind::Double:
        return ed::CreateValue(builder_, ed::ValueType::DOUBLE, 0, 0, 0, 0,
                               ed::CreateDouble(builder_, number.to_double()), 0, output);
      case Value::Kind::Bool:
        return ed::CreateValue(builder_, ed::ValueType::BOOL, 0, 0, 0, 0, 0, ed::CreateBool(builder_, number.to_bool()),
                               output);
      default:
        return ed::CreateValue(builder_, ed::ValueType::NONE, 0, 0, 0, 0, 0, 0, output);
    }
  }

  Offset<ed::Tensor> tensor(const Logged& logged) {
    const Tensor layout = Tensor::contiguous(logged.dtype, logged.sizes, nullptr);
    const auto sizes = builder_.CreateVector(layout.sizes().begin(), layout.rank());
    const auto strides = builder_.CreateVector(layout.strides().begin(), layout.rank());
    return ed::CreateTensor(builder_, static_cast<ed::ScalarType>(logged.dtype), sizes, strides, logged.offset);
  }

  const ETDumpWriter& writer_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Offset<ed::Event>> events_;
  size_t next_step_ = 0;
  size_t next_value_ = 0;
};

std::vector<uint8_t> ETDumpWriter::etdump() const { return Encoder(*this).encode(); }

}  // namespace rushlight
