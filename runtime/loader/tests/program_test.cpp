#include "runtime/loader/program.h"

#include <cstring>

#include "runtime/loader/file_loaders.h"
#include "runtime/loader/flatbuffer.h"
#include "runtime/tests/support.h"
#include "schema/program_generated.h"

namespace rushlight::test {
namespace {

constexpr Verification kLevels[] = {Verification::Minimal, Verification::InternalConsistency};

TEST(Fixtures, HaveCompatibleHeadersAndLoad) {
  for (const char* variable : {"ET_MODULE_ADD_PATH", "ET_MODULE_ADD_HALF_PATH", "ET_MODULE_INDEX_PATH",
                               "ET_MODULE_LINEAR_CONSTANT_BUFFER_PATH", "ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH",
                               "ET_MODULE_MULTI_ENTRY_PATH", "ET_MODULE_SIMPLE_TRAIN_PATH"}) {
    SCOPED_TRACE(variable);
    FileInMemory file(variable);
    EXPECT_EQ(Program::check_header(file.bytes.subspan(0, Program::kHeaderSize)), HeaderStatus::CompatibleVersion);
    for (const Verification level : kLevels) must(Program::load(file, level));
  }
}

class AddProgram : public testing::Test {
 protected:
  FileInMemory file_{"ET_MODULE_ADD_PATH"};
};

TEST_F(AddProgram, HeaderCheckTellsFaultsApart) {
  EXPECT_EQ(Program::check_header(file_.bytes.subspan(0, 63)), HeaderStatus::ShortData);
  file_.bytes[6] = std::byte{'9'};
  EXPECT_EQ(Program::check_header(file_.bytes), HeaderStatus::IncompatibleVersion);
  std::memcpy(&file_.bytes[4], "XY", 2);
  EXPECT_EQ(Program::check_header(file_.bytes), HeaderStatus::NotPresent);
}

TEST_F(AddProgram, NeedsItsIdentifier) {
  std::memcpy(&file_.bytes[4], "XY", 2);
  EXPECT_FAILURE(Program::load(file_, Verification::Minimal), InvalidProgram, "ET12");
  std::memcpy(&file_.bytes[4], "ET", 2);
  must(Program::load(file_, Verification::Minimal));
}

TEST_F(AddProgram, NeedsItsSecondHalf) {
  const size_t half = file_.size() / 2;
  BufferLoader truncated(file_.bytes.subspan(0, half));
  for (const Verification level : kLevels) EXPECT_FAILURE(Program::load(truncated, level), InvalidProgram, "truncated");
  std::fill(file_.bytes.begin() + half, file_.bytes.end(), std::byte{0x55});
  for (const Verification level : kLevels) EXPECT_FAILURE(Program::load(file_, level), InvalidProgram, "damaged");
}

TEST_F(AddProgram, IsRefusedAtAnOddAddress) {
  std::memmove(file_.bytes.data() + 1, file_.bytes.data(), file_.size());
  BufferLoader odd(Bytes(file_.bytes.data() + 1, file_.size()));
  EXPECT_FAILURE(Program::load(odd), InvalidArgument, "a multiple of 16");
}

TEST_F(AddProgram, HasNoSegments) {
  const Program program = must(Program::load(file_));
  EXPECT_FAILURE(program.load_segment(0, SegmentKind::Backend), NotFound, "no segment 0");
  uint8_t byte = 0;
  EXPECT_FAILURE(program.load_mutable_subsegment_into(0, 1, 1, &byte), NotFound, "no list 0");
}

TEST_F(AddProgram, DescribesItsMethod) {
  const Program program = must(Program::load(file_));
  const MethodMeta meta = must(program.method_meta("forward"));
  EXPECT_EQ(meta.num_inputs(), 3);
  EXPECT_EQ(meta.num_outputs(), 1);
  EXPECT_EQ(meta.num_arenas(), 1);
  EXPECT_EQ(must(meta.arena_size(0)), 48);
  EXPECT_EQ(must(meta.input_kind(2)), Value::Kind::Double);
  EXPECT_FAILURE(program.method_meta("backward"), InvalidArgument, "no method 'backward'; the program has 'forward'");
  EXPECT_FAILURE(meta.arena_size(1), InvalidArgument, "no arena 1");
  EXPECT_FAILURE(meta.input_tensor(2), InvalidArgument, "expected a tensor");
  EXPECT_FAILURE(meta.input_tensor(3), InvalidArgument, "no input 3");
  EXPECT_FAILURE(meta.output_tensor(1), InvalidArgument, "no output 1");
}

void expect_three_tensors_and_two_doubles(const char* variable, DType dtype, size_t nbytes) {
  FileInMemory file(variable);
  const MethodMeta meta = must(must(Program::load(file)).method_meta("forward"));
  for (const TensorInfo& info : {must(meta.input_tensor(0)), must(meta.input_tensor(1)), must(meta.output_tensor(0))}) {
    EXPECT_EQ(info.dtype, dtype);
    EXPECT_EQ(info.sizes, Dims({2, 2}));
    EXPECT_EQ(info.dim_order, Dims({0, 1}));
    EXPECT_EQ(info.nbytes, nbytes);
  }
  int tensors = 0;
  std::vector<double> doubles;
  for (const fb::EValue& value : items(meta.plan().values())) {
    if (value.val_as_Tensor() != nullptr) ++tensors;
    if (value.val_as_Double() != nullptr) doubles.push_back(value.val_as_Double()->double_val());
  }
  EXPECT_EQ(items(meta.plan().values()).size(), 5);
  EXPECT_EQ(tensors, 3);
  EXPECT_EQ(doubles, (std::vector<double>{1.0, 1.0}));
}

TEST(AddValues, InFloat32) { expect_three_tensors_and_two_doubles("ET_MODULE_ADD_PATH", DType::Float32, 16); }

TEST(AddValues, InFloat16) { expect_three_tensors_and_two_doubles("ET_MODULE_ADD_HALF_PATH", DType::Float16, 8); }

TEST(MultipleEntry, ListsItsMethodsInOrder) {
  MmapLoader file = must(MmapLoader::open(path_in("ET_MODULE_MULTI_ENTRY_PATH")));
  const Program program = must(Program::load(file));
  ASSERT_EQ(program.num_methods(), 2);
  EXPECT_EQ(must(program.method_meta(0)).name(), "forward");
  EXPECT_EQ(must(program.method_meta(1)).name(), "forward2");
  EXPECT_FAILURE(program.method_meta(2), InvalidArgument, "no method 2");
}

TEST(Linear, KeepsItsConstantsInASegment) {
  FileInMemory file("ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH");
  const Program program = must(Program::load(file));
  EXPECT_TRUE(file.was_asked_for(SegmentKind::Constant));
  EXPECT_TRUE(is_aligned(must(program.load_segment(0, SegmentKind::Constant)).data(), 128));
  const fb::Program& root = program.root();
  EXPECT_EQ(items(root.segments()).size(), 1);
  ASSERT_NE(root.constant_buffer(), nullptr);
  EXPECT_EQ(root.constant_buffer()->size(), 0);
  EXPECT_EQ(root.constant_segment()->segment_index(), 0);
  EXPECT_GE(items(root.constant_segment()->offsets()).size(), 1);
}

TEST(Linear, KeepsItsConstantsInline) {
  FileInMemory file("ET_MODULE_LINEAR_CONSTANT_BUFFER_PATH");
  const Program program = must(Program::load(file));
  ASSERT_NE(program.root().segments(), nullptr);
  EXPECT_EQ(program.root().segments()->size(), 0);
  EXPECT_GE(items(program.root().constant_buffer()).size(), 1);
}

class SimpleTrain : public testing::Test {
 protected:
  FileLoader file_ = must(FileLoader::open(path_in("ET_MODULE_SIMPLE_TRAIN_PATH")));
  Program program_ = must(Program::load(file_));
  uint8_t buffer_[500] = {};
};

TEST_F(SimpleTrain, HasOneSegmentOfMutableData) {
  EXPECT_EQ(items(program_.root().segments()).size(), 1);
  const Tables<fb::SubsegmentOffsets> lists = items(program_.root().mutable_data_segments());
  ASSERT_EQ(lists.size(), 1);
  const Span<const uint64_t> offsets = items(lists[0].offsets());
  EXPECT_EQ(std::vector(offsets.begin(), offsets.end()), (std::vector<uint64_t>{0, 0, 36}));
}

TEST_F(SimpleTrain, LoadsACopyOfItsFirstWeight) {
  for (int round = 0; round < 2; ++round) {
    must(program_.load_mutable_subsegment_into(0, 1, 1, buffer_));
    EXPECT_EQ(buffer_[0], 232);
    buffer_[0] = 0;
  }
}

TEST_F(SimpleTrain, AsksItsLoaderForAMutableSegment) {
  FileInMemory file("ET_MODULE_SIMPLE_TRAIN_PATH");
  must(must(Program::load(file)).load_mutable_subsegment_into(0, 2, 12, buffer_));
  EXPECT_TRUE(file.was_asked_for(SegmentKind::Mutable));
}

TEST_F(SimpleTrain, RefusesWhatIsOutOfRange) {
  EXPECT_FAILURE(program_.load_mutable_subsegment_into(0, 1, 500, buffer_), InvalidArgument, "segment of 48");
  EXPECT_FAILURE(program_.load_mutable_subsegment_into(0, 500, 1, buffer_), NotFound, "no mutable entry 500");
  EXPECT_FAILURE(program_.load_mutable_subsegment_into(500, 1, 1, buffer_), NotFound, "no list 500");
}

}  // namespace
}  // namespace rushlight::test
