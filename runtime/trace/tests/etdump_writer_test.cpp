#include "runtime/trace/etdump_writer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "runtime/executor/instance.h"
#include "runtime/kernels/registry.h"
#include "schema/etdump_generated.h"

namespace rushlight {
namespace {

namespace ed = fb::etdump;
using Detail = ETDumpWriter::Detail;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

// Loads a fixture, runs it on a tensor of ones, and unloads it.
Status run(const char* variable, const Dims& sizes, ETDumpWriter& writer) {
  RL_ASSIGN(auto file, ProgramFile::open(std::getenv(variable)));
  RL_ASSIGN(const auto instance, Instance::load(file, {builtin_operators(), {}}));
  RL_ASSIGN(Method * method, instance->method("forward"));
  Floats ones(16, 1);
  Tensor input = Tensor::contiguous(DType::Float32, sizes, ones.data());
  RL_TRY(method->set_input(0, Value::of_tensor(&input)));
  return method->execute(&writer);
}

// 3 * x + 2, on 2×2.
Status run_linear(ETDumpWriter& writer) { return run("ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH", {2, 2}, writer); }

class Dump {
 public:
  explicit Dump(const ETDumpWriter& writer) : bytes_(writer.etdump()) {
    flatbuffers::Verifier verifier(bytes_.data(), bytes_.size());
    EXPECT_TRUE(ed::VerifySizePrefixedETDumpBuffer(verifier));
  }

  const auto& runs() const { return *ed::GetSizePrefixedETDump(bytes_.data())->run_data(); }

  Names names(size_t run) const {
    Names names;
    for (const ed::Event* event : *runs()[run]->events()) {
      names.push_back(event->debug_event() != nullptr ? "value" : event->profile_event()->name()->str());
    }
    return names;
  }

  std::vector<const ed::Value*> values(size_t run) const {
    std::vector<const ed::Value*> values;
    for (const ed::Event* event : *runs()[run]->events()) {
      if (event->debug_event() != nullptr) values.push_back(event->debug_event()->debug_entry());
    }
    return values;
  }

 private:
  std::vector<uint8_t> bytes_;
};

TEST(ETDumpWriter, WritesAValidDumpOfNoRuns) { EXPECT_EQ(Dump(ETDumpWriter()).runs().size(), 0U); }

TEST(ETDumpWriter, TimesEachInstructionWithinItsRun) {
  ETDumpWriter writer;
  ASSERT_TRUE(run_linear(writer).ok());
  ASSERT_TRUE(run_linear(writer).ok());
  const Dump dump(writer);
  ASSERT_EQ(dump.runs().size(), 2U);
  ASSERT_EQ(dump.names(1),
            (Names{"native_call_mul.out", "OPERATOR_CALL", "native_call_add.out", "OPERATOR_CALL", "Method::execute"}));

  const auto& events = *dump.runs()[1]->events();
  const auto *mul = events[1]->profile_event(), *add = events[3]->profile_event(), *whole = events[4]->profile_event();
  const std::vector<uint64_t> times = {whole->start_time(), mul->start_time(), mul->end_time(),
                                       add->start_time(),   add->end_time(),   whole->end_time()};
  EXPECT_TRUE(std::is_sorted(times.begin(), times.end()));
  EXPECT_EQ(add->instruction_id(), 1);
  EXPECT_EQ(whole->chain_index(), -1);
  EXPECT_TRUE(writer.debug_buffer().empty());
}

TEST(ETDumpWriter, KeepsEachResultAndThenTheOutputs) {
  ETDumpWriter writer(Detail::Tensors);
  ASSERT_TRUE(run_linear(writer).ok());
  const Dump dump(writer);
  std::vector<Floats> tensors;
  for (const ed::Value* value : dump.values(0)) {
    const auto* first = reinterpret_cast<const float*>(writer.debug_buffer().data() + value->tensor()->offset());
    tensors.emplace_back(first, first + 4);
    EXPECT_EQ(value->output() != nullptr, tensors.size() == 3);
  }
  EXPECT_EQ(tensors, (std::vector<Floats>{Floats(4, 3), Floats(4, 5), Floats(4, 5)}));
}

TEST(ETDumpWriter, LogsOnlyTheShapesThatCanVary) {
  ETDumpWriter writer(Detail::Shapes);
  ASSERT_TRUE(run_linear(writer).ok());
  ASSERT_TRUE(run("ET_MODULE_DYNAMIC_CAT_UNALLOCATED_IO_PATH", {2, 4}, writer).ok());
  const Dump dump(writer);
  EXPECT_TRUE(dump.values(0).empty());
  ASSERT_FALSE(dump.values(1).empty());
  const ed::Tensor* joined = dump.values(1).back()->tensor();
  EXPECT_EQ(joined->sizes()->Get(0), 3);
  EXPECT_EQ(joined->offset(), -1);
}

TEST(ETDumpWriter, LeavesOutARunThatPassedTheBufferLimit) {
  ETDumpWriter writer(Detail::Tensors, 70);
  ASSERT_TRUE(run_linear(writer).ok());
  const std::vector<uint8_t> before = writer.etdump();
  EXPECT_EQ(run_linear(writer).error(), Error::OutOfMemory);
  EXPECT_EQ(writer.etdump(), before);
  EXPECT_EQ(writer.debug_buffer().size(), 48U);
}

}  // namespace
}  // namespace rushlight
