// Sizes that don't fit 32 bits, each chosen to look harmless if it wrapped.
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "runtime/api/rushlight.hpp"
#include "runtime/bindings/c/tests/expect_error.h"

namespace {

using rushlight::Descriptor;
using rushlight::Engine;
using rushlight::Module;

constexpr bool kIsNarrow = sizeof(size_t) == 4;
constexpr int64_t kWrap = int64_t{1} << 32;

TEST(AddressSpace, AnArenaMustFit) {
  rushlight::Options options;
  options.memory_limit = 1 << 20;
  expect_error(RUSHLIGHT_OUT_OF_MEMORY, kIsNarrow ? "arena 1 plans 4294967424 bytes" : "4294967424 bytes are needed",
               [&] { Module(std::getenv("HUGE_ARENA"), options); });
}

TEST(AddressSpace, SoMustATensorsUpperBound) {
  const auto load = [] { return Module(std::getenv("HUGE_TENSOR")); };
  if (kIsNarrow) {
    expect_error(RUSHLIGHT_OUT_OF_MEMORY, "float32[32768, 32768] takes 4294967296 bytes", load);
  } else {
    const std::vector<float> x = {1, 2};
    EXPECT_EQ(load().run("forward", {{x, {1, 2}}})[0].numel(), 2);
  }
}

TEST(AddressSpace, SoMustACallersTensor) {
  const float x[] = {1, 2};
  const rushlight_value input = {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 1, {kWrap + 2}, const_cast<float*>(x), {}, 0, 0};
  EXPECT_EQ(rushlight_nbytes(&input), kIsNarrow ? 0 : 4 * (kWrap + 2));
  const Module module(std::getenv("ACCUMULATOR"));
  rushlight_outputs* outputs = nullptr;
  EXPECT_EQ(rushlight_run(module.get(), "forward", &input, 1, 0, &outputs),
            kIsNarrow ? RUSHLIGHT_OUT_OF_MEMORY : RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_NE(std::string(rushlight_error()).find("float32[4294967298]"), std::string::npos) << rushlight_error();
}

TEST(AddressSpace, AModelCanLieFarIntoAFileThatDoesNotFit) {
  const std::string path = testing::TempDir() + "sparse";
  std::ofstream(path, std::ios::binary).seekp(kWrap)
      << std::ifstream(std::getenv("ACCUMULATOR"), std::ios::binary).rdbuf();
  std::FILE* const file = std::fopen(path.c_str(), "rb");
  ASSERT_NE(file, nullptr);
  const std::vector<float> x = {1, 2};
  EXPECT_EQ(Module(Descriptor{fileno(file), kWrap}).run("forward", {{x, {2}}})[0].data<float>()[1], 22);
  if (kIsNarrow) expect_error(RUSHLIGHT_OUT_OF_MEMORY, "more than the address space", [&] { Module{path}; });
  std::fclose(file);
  std::remove(path.c_str());
}

TEST(AddressSpace, ARequestKeepsAllOfItsBits) {
  Engine engine(std::getenv("LANGUAGE_MODEL"));
  const auto answer = [&](int64_t seed) {
    rushlight::Request request;
    request.seed = seed;
    request.temperature = 100;
    request.min_tokens = 8;
    request.max_tokens = kWrap;
    rushlight::Stream stream = engine.start({5, 6, 7}, request);
    std::vector<int32_t> tokens(8);
    for (int32_t& token : tokens) token = stream.next().value();
    return tokens;
  };
  EXPECT_EQ(answer(1), answer(1));
  EXPECT_NE(answer(1), answer(kWrap + 1));
}

}  // namespace
