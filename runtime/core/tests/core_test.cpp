#include "runtime/core/kernel.h"
#include "runtime/tests/support.h"

namespace rushlight::test {
namespace {

TEST(Tensor, ResizesWithinItsCapacityAndKeepsItsOrder) {
  Tensor tensor = Tensor::dense(DType::Float32, {2, 3, 4}, {0, 2, 1}, nullptr, 96);
  must(tensor.resize({1, 5, 2}));
  EXPECT_EQ(tensor.strides(), Dims({10, 1, 5}));
  EXPECT_FAILURE(tensor.resize({5, 5, 1}), InvalidArgument, "there is room for 24");
  EXPECT_FAILURE(tensor.resize({24}), InvalidArgument, "rank");
  EXPECT_FAILURE(tensor.resize({-1, -1, 1}), InvalidArgument, "negative");
  EXPECT_FAILURE(tensor.resize({int64_t{1} << 32, int64_t{1} << 32, 0}), InvalidArgument, "too large");
  tensor.freeze();
  must(tensor.resize({1, 5, 2}));
  EXPECT_FAILURE(tensor.resize({1, 2, 5}), InvalidArgument, "float32[1, 5, 2]");
}

TEST(Tensor, HasNoRoomForBytesThatWouldWrapIn32Bits) {
  Tensor tensor = Tensor::dense(DType::Float32, {2}, {0}, nullptr, 8);
  const Status status = tensor.resize({(1 << 30) + 2});
  if (sizeof(size_t) == 4) {
    EXPECT_FAILURE(status, OutOfMemory, "float32[1073741826] takes 4294967304 bytes");
  } else {
    EXPECT_FAILURE(status, InvalidArgument, "there is room for 2");
  }
}

TEST(Scratch, DoesNotWrapIn32Bits) {
  alignas(64) std::byte buffer[128];
  BufferAllocator allocator(buffer);
  const uint64_t huge = float_bytes((1 << 30) + 16);
  EXPECT_FAILURE(make_workspace({huge, 0}, nullptr, 1, allocator), OutOfMemory, "4294967360");
  EXPECT_FAILURE(make_workspace({0, huge}, nullptr, 1, allocator), OutOfMemory, "4294967360");
  const Workspace small = must(make_workspace({64, 0}, nullptr, 1, allocator));
  EXPECT_FAILURE(Call({}, &small).workspace({huge, 0}), InvalidProgram, "needs 4294967360 + 0 bytes");
}

TEST(Tensor, TakesADtypeOnlyWhileItIsUnsized) {
  Tensor tensor = Tensor::unsized(DType::Float32);
  must(tensor.resize(DType::Bool, {7}));
  tensor.set_data(nullptr, tensor.nbytes());
  EXPECT_EQ(tensor.capacity(), 7);
  EXPECT_FAILURE(tensor.resize(DType::Int8, {7}), InvalidArgument, "the result is int8, but the output is bool");
}

TEST(Tensor, IsCopiedThroughNegativeStrides) {
  std::vector<int16_t> from = {1, 2, 3, 4, 5, 6};
  std::vector<int16_t> to(6);
  copy_elements(Tensor::contiguous(DType::Int16, {3, 2}, to.data()),
                Tensor::strided(DType::Int16, {3, 2}, {-1, 3}, &from[2]));
  EXPECT_EQ(to, (std::vector<int16_t>{3, 6, 2, 5, 1, 4}));
}

TEST(Message, GainsContextAndIsCutShort) {
  const Status failure = with_context(fail(Error::NotFound, "no {} in {}", 1.5, Dims{2, 3}), "step {}", 4);
  EXPECT_STREQ(failure.message(), "step 4: no 1.5 in [2, 3]");
  EXPECT_STREQ(fail(Error::Internal, "{} {} {}", INT64_MIN, 0, UINT64_MAX).message(),
               "-9223372036854775808 0 18446744073709551615");
  const std::string endless(100'000, 'x');
  EXPECT_EQ(std::string(fail(Error::Internal, "{}", endless.c_str()).message()), endless.substr(0, 4095));
}

TEST(BufferAllocator, AlignsZeroesAndRunsOut) {
  alignas(64) std::byte buffer[128];
  std::fill_n(buffer, 128, std::byte{7});
  BufferAllocator allocator(buffer);
  must(allocator.allocate(1, 1));
  EXPECT_EQ(must(allocator.allocate(64, 64)), buffer + 64);
  EXPECT_EQ(buffer[127], std::byte{0});
  EXPECT_FAILURE(allocator.allocate(1, 1), OutOfMemory, "0 of the buffer's 128 are left");
  EXPECT_FAILURE(allocator.make_array<int64_t>(SIZE_MAX / 4), OutOfMemory, "too many");
}

}  // namespace
}  // namespace rushlight::test
