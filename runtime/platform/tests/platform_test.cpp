#include <climits>
#include <thread>

#include "runtime/platform/crc32.h"
#include "runtime/platform/heap.h"
#include "runtime/platform/lock.h"
#include "runtime/platform/multipliers.h"
#include "runtime/platform/processor.h"
#include "runtime/platform/thread_count.h"
#include "runtime/tests/support.h"

namespace rushlight::test {
namespace {

TEST(Lock, AdmitsOneThreadAndKnowsWhich) {
  Lock lock;
  ASSERT_TRUE(lock.try_lock_for(0));
  EXPECT_TRUE(lock.is_held_by_this_thread());
  std::thread([&] { EXPECT_FALSE(lock.is_held_by_this_thread() || lock.try_lock_for(1'000'000)); }).join();
  lock.unlock();

  int count = 0;
  const auto add = [&] {
    for (int i = 0; i < 2000; ++i) {
      while (!lock.try_lock_for(1'000'000)) {
      }
      ++count;
      lock.unlock();
    }
  };
  std::thread other(add);
  add();
  other.join();
  EXPECT_EQ(count, 4000);
}

TEST(HeapAllocator, KeepsToItsLimit) {
  HeapAllocator heap(1 << 20);
  EXPECT_TRUE(is_aligned(must(heap.allocate(10, 256)), 256));
  must(heap.sparse().allocate(1 << 19, 64));
  EXPECT_FAILURE(heap.allocate(1 << 19, 64), OutOfMemory, "over the memory limit of 1048576");
  HeapAllocator unlimited;
  static_cast<void>(unlimited.allocate(SIZE_MAX / 2, 64));  // With 32 bits there may be room for one.
  EXPECT_FAILURE(unlimited.allocate(SIZE_MAX / 2, 64), OutOfMemory, "no room");
}

TEST(Crc32, IsTheSameWholeByteByByteAndJoined) {
  EXPECT_EQ(crc32({reinterpret_cast<const std::byte*>("123456789"), 9}), 0xCBF43926);
  std::vector<std::byte> data(600);
  for (size_t i = 0; i < data.size(); ++i) data[i] = static_cast<std::byte>(i * i >> 3);
  const Span<const std::byte> bytes = Span<const std::byte>(data).subspan(1, 599);
  uint32_t slow = 0;
  for (size_t size = 0; size < bytes.size(); slow = crc32(bytes.subspan(size++, 1), slow)) {
    const Span<const std::byte> rest = bytes.subspan(size, bytes.size() - size);
    EXPECT_EQ(crc32(bytes.subspan(0, size)), slow) << size;
    EXPECT_EQ(crc32(rest, slow), crc32(bytes)) << size;
    EXPECT_EQ(join_crc32(slow, crc32(rest), rest.size()), crc32(bytes)) << size;
  }
}

TEST(ThreadCount, FollowsOpenMpsVariable) {
  for (const char* three : {"3", " 3 ", "+3", "3,2,1", "3 , 8"}) EXPECT_EQ(openmp_thread_limit(three), 3) << three;
  for (const char* none : {"", "0", "0,2", "-2", "all", "3x", "1.5", "3 2", ",3", "99999999999999999999"})
    EXPECT_EQ(openmp_thread_limit(none), INT_MAX) << none;

  unsetenv("OMP_NUM_THREADS");
  const int usable = default_thread_count();
  setenv("OMP_NUM_THREADS", "1", 1);
  EXPECT_EQ(default_thread_count(), 1);
  setenv("OMP_NUM_THREADS", "100000", 1);
  EXPECT_EQ(default_thread_count(), usable);
  unsetenv("OMP_NUM_THREADS");
}

#if RL_X86 && !defined(__clang__)
TEST(Processor, HasWhatLibgccFinds) {
  unsetenv("RUSHLIGHT_MAX_ISA");
  EXPECT_EQ(widest_instruction_set() >= InstructionSet::Sse4, __builtin_cpu_supports("sse4.2") != 0);
  EXPECT_EQ(widest_instruction_set() >= InstructionSet::Avx2, __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(widest_instruction_set() == InstructionSet::Avx512, __builtin_cpu_supports("avx512bw") != 0);
  EXPECT_EQ(has_dot_product(InstructionSet::Avx512), __builtin_cpu_supports("avx512vnni") != 0);
  EXPECT_EQ(has_few_integer_multipliers(), __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h"));
}
#endif

TEST(Processor, TheVariableLimitsTheInstructions) {
  unsetenv("RUSHLIGHT_MAX_ISA");
  const InstructionSet widest = widest_instruction_set();
  const auto expect_limit = [&](const char* name, InstructionSet most, bool allows_dot_product) {
    const InstructionSet expected = std::min(widest, most);
    const bool is_supported = has_dot_product(expected);
    setenv("RUSHLIGHT_MAX_ISA", name, 1);
    EXPECT_TRUE(check_instruction_limit().ok()) << name;
    EXPECT_EQ(widest_instruction_set(), expected) << name;
    EXPECT_EQ(has_dot_product(expected), is_supported && allows_dot_product) << name;
    unsetenv("RUSHLIGHT_MAX_ISA");
  };
  expect_limit("", widest, true);
#if RL_X86
  expect_limit("SSE2", InstructionSet::Baseline, false);
  expect_limit("SSE4", InstructionSet::Sse4, false);
  expect_limit("AVX2", InstructionSet::Avx2, false);
  expect_limit("AVX2_VNNI", InstructionSet::Avx2, true);
  expect_limit("AVX512", InstructionSet::Avx512, false);
  expect_limit("AVX512_VNNI", InstructionSet::Avx512, true);
#elif RL_NEON64
  expect_limit("NEON", InstructionSet::Baseline, false);
  expect_limit("NEON_DOT", InstructionSet::Baseline, true);
#else
  expect_limit(kBaselineName, InstructionSet::Baseline, false);
#endif
}

}  // namespace
}  // namespace rushlight::test
