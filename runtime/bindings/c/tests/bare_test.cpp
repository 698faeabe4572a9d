// Programs run from a constant buffer, in the caller's memory, with no allocation.
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "runtime/api/rushlight.h"

namespace {

volatile int allocations = 0;

}  // namespace

// The sanitizers have their own malloc, and offer a hook. Otherwise this file stands in front of glibc's.
extern "C" {
#ifdef __SANITIZE_ADDRESS__
[[gnu::visibility("default")]] void __sanitizer_malloc_hook(const volatile void*, size_t) {
  allocations = allocations + 1;
}
#elif defined(__GLIBC__)
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_memalign(size_t, size_t);

[[gnu::visibility("default")]] void* malloc(size_t size) noexcept {
  allocations = allocations + 1;
  return __libc_malloc(size);
}
[[gnu::visibility("default")]] void* calloc(size_t count, size_t size) noexcept {
  allocations = allocations + 1;
  return __libc_calloc(count, size);
}
[[gnu::visibility("default")]] void* aligned_alloc(size_t alignment, size_t size) noexcept {
  allocations = allocations + 1;
  return __libc_memalign(alignment, size);
}
#elif defined(__linux__)
// musl's has no second name, so this replaces it, and never uses a byte twice.
alignas(4096) static char heap[1 << 26];
static size_t heap_used = 0;

void* aligned_alloc(size_t alignment, size_t size) {
  allocations = allocations + 1;
  const size_t start = (heap_used + alignment - 1) / alignment * alignment;
  if (size >= sizeof heap - start) std::abort();
  heap_used = start + size + 1;
  return heap + start;
}
void* malloc(size_t size) { return aligned_alloc(16, size); }
void* calloc(size_t count, size_t size) { return aligned_alloc(16, count * size); }
void* realloc(void* old, size_t size) { return old == nullptr ? malloc(size) : std::memmove(malloc(size), old, size); }
void free(void*) {}
#endif
}

namespace {

alignas(64) char program[1 << 20];
alignas(64) char memory[1 << 22];

size_t read_program(const std::string& path) {
  return std::ifstream(path, std::ios::binary).read(program, sizeof program).gcount();
}

TEST(Allocations, AreCounted) {
  const int before = allocations;
  const std::string text(100, 'x');
  EXPECT_GT(allocations, before);
}

struct Case {
  const char* name;
  rushlight_value input;
};

TEST(Bare, LoadsAndRunsWithNoAllocation) {
  static float zeros[4096];
  const Case cases[] = {
      {"mlp", {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 2, {4, 16}, zeros, nullptr, 0, 0}},
      {"cnn", {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 4, {2, 3, 16, 16}, zeros, nullptr, 0, 0}},
      {"transformer_block", {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 3, {1, 6, 32}, zeros, nullptr, 0, 0}},
      {"conv3d", {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 4, {4, 7, 5, 6}, zeros, nullptr, 0, 0}},
      {"conv_transposed", {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 4, {1, 4, 5, 6}, zeros, nullptr, 0, 0}},
  };
  for (const Case& test : cases) {
    const size_t size = read_program(std::string(std::getenv("CORPUS")) + "/" + test.name + "/model.pte");
    size_t memory_size = sizeof memory;
    rushlight_bare* bare = nullptr;
    rushlight_value output;
    const int before = allocations;
    rushlight_status status = rushlight_bare_load(program, size, "forward", nullptr, memory, &memory_size, &bare);
    if (status == RUSHLIGHT_OK) status = rushlight_bare_run(bare, &test.input, 1, &output, 1);
    EXPECT_EQ(allocations - before, 0) << test.name;
    EXPECT_EQ(status, RUSHLIGHT_OK) << test.name << ": " << rushlight_error();
  }
}

TEST(Bare, KeepsStateAndSaysHowMuchMemoryItNeeds) {
  const size_t size = read_program(std::getenv("ACCUMULATOR"));
  size_t needed = sizeof memory;
  rushlight_bare* bare = nullptr;
  ASSERT_EQ(rushlight_bare_load(program, size, "forward", nullptr, memory, &needed, &bare), RUSHLIGHT_OK);
  size_t less = needed - 1;
  EXPECT_EQ(rushlight_bare_load(program, size, "forward", nullptr, memory, &less, &bare), RUSHLIGHT_OUT_OF_MEMORY);
  ASSERT_EQ(rushlight_bare_load(program, size, "forward", nullptr, memory, &needed, &bare), RUSHLIGHT_OK);

  float x[] = {1, 2};
  const rushlight_value input = {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 1, {2}, x, nullptr, 0, 0};
  rushlight_value output;
  EXPECT_EQ(rushlight_bare_run(bare, &input, 1, &output, 0), RUSHLIGHT_INVALID_ARGUMENT);
  for (const float expected : {22.0F, 24.0F}) {
    ASSERT_EQ(rushlight_bare_run(bare, &input, 1, &output, 1), RUSHLIGHT_OK);
    EXPECT_EQ(static_cast<float*>(output.data)[1], expected);
  }
}

}  // namespace
