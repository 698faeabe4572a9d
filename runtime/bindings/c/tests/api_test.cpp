// The C API, mostly through its C++ wrapper.
#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>

#include "runtime/api/rushlight.hpp"
#include "runtime/bindings/c/tests/expect_error.h"

namespace {

using rushlight::Module;
using rushlight::Options;
using rushlight::Value;
using Floats = std::vector<float>;

// The ABI, with addresses of 64 bits or of 32.
constexpr size_t kWord = sizeof(void*);
static_assert(sizeof(rushlight_value) == 160 + 2 * kWord && offsetof(rushlight_value, rank) == 8 &&
              offsetof(rushlight_value, data) == 144 && offsetof(rushlight_value, integer) == 144 + 2 * kWord);
static_assert(sizeof(rushlight_kernel) == 5 * kWord && offsetof(rushlight_kernel, run) == 3 * kWord);
static_assert(offsetof(rushlight_options, memory_limit) == 2 * kWord &&
              offsetof(rushlight_options, num_kernels) == 5 * kWord);

Floats floats_of(const Value& value) { return {value.data<float>(), value.data<float>() + value.numel()}; }

Floats add(Module& accumulator, const Floats& x) { return floats_of(accumulator.run("forward", {{x, {2}}})[0]); }

Module load_changer() {
  Options options;
  options.data_path = std::getenv("CHANGER_DATA");
  return Module(std::getenv("CHANGER"), options);
}

TEST(Module, DescribesItself) {
  EXPECT_EQ(Module(std::getenv("ACCUMULATOR")).methods(), (std::vector<std::string>{"forward", "peek"}));
  const Module module = load_changer();
  EXPECT_EQ(module.metadata("labels"), "cat,dog");
  EXPECT_EQ(module.metadata("version"), std::nullopt);
  EXPECT_EQ(module.describe_input("forward", 0).sizes(), std::vector<int64_t>{4});
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "no input 1", [&] { module.describe_input("forward", 1); });
}

TEST(Module, ChangesAStridedInputAndReturnsOutputsThatOutlastIt) {
  Floats x = {1, 2, 3, 4};
  const int64_t stride = 2;
  const rushlight_value every_other = {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 1, {2}, x.data(), &stride, 0, 0};
  const std::vector<Value> outputs = load_changer().run("forward", {every_other});
  EXPECT_EQ(x, (Floats{11, 2, 13, 4}));
  ASSERT_EQ(outputs.size(), 5);
  EXPECT_EQ(outputs[0].raw().integer, 3);
  EXPECT_EQ(outputs[1].raw().real, 0.5);
  EXPECT_EQ(outputs[2].raw().kind, RUSHLIGHT_BOOLEAN);
  EXPECT_STREQ(static_cast<const char*>(outputs[3].raw().data), "text");
  EXPECT_EQ(outputs[4].raw().kind, RUSHLIGHT_NONE);
}

TEST(Module, RefusesAChangedInputThatOverlapsAnother) {
  Module module(std::getenv("INCREASER"));
  Floats x = {1, 2, 3, 4};
  const int64_t backwards = -1;
  const auto pair_at = [&](size_t start, const int64_t* stride) {
    return rushlight_value{RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 1, {2}, &x[start], stride, 0, 0};
  };
  for (const rushlight_value& y : {pair_at(0, nullptr), pair_at(1, nullptr), pair_at(2, &backwards)}) {
    expect_error(RUSHLIGHT_INVALID_ARGUMENT, "input 1 shares its memory",
                 [&] { module.run("forward", {pair_at(0, nullptr), y}); });
  }
  module.run("forward", {pair_at(0, nullptr), pair_at(3, &backwards)});
  EXPECT_EQ(x, (Floats{5, 5, 3, 4}));
  const int64_t every_other = 2;
  module.run("forward", {pair_at(0, &every_other), pair_at(1, &every_other)});
  EXPECT_EQ(x, (Floats{10, 5, 7, 4}));
}

TEST(Module, ChangesAnInputOfExecuTorchsFileAsPythonDoes) {
  Module module(std::string(std::getenv("CORPUS")) + "/input_mutation/model.pte");
  const Floats ones(6, 1);
  Floats x = ones;
  const std::vector<Value> outputs = module.run("forward", {{x, {2, 3}}, {ones, {2, 3}}});
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_NE(x, ones);
  EXPECT_EQ(x, floats_of(outputs[0]));
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "shares its memory",
               [&] { module.run("forward", {{x, {2, 3}}, {x, {2, 3}}}); });
}

TEST(Module, KnowsItsNamesAndTakesInputsByThem) {
  Module module(std::getenv("INCREASER"));
  EXPECT_EQ(module.input_names("forward"), (std::vector<std::string>{"x", "y"}));
  EXPECT_EQ(load_changer().output_names("forward").at(1), "share");
  Floats x = {1, 2};
  Floats y = {10, 20};
  const char* const names[] = {"y", "x"};
  const std::vector<rushlight_value> inputs = Value::raw({{y, {2}}, {x, {2}}});
  rushlight_outputs* outputs = nullptr;
  ASSERT_EQ(rushlight_run_named(module.get(), "forward", names, inputs.data(), 2, 0, &outputs), RUSHLIGHT_OK);
  rushlight_free_outputs(outputs);
  module.run_named("forward", {{"y", {y, {2}}}, {"x", {x, {2}}}});
  EXPECT_EQ(x, (Floats{21, 42}));
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "no input is named 'y'",
               [&] { module.run_named("forward", {{"x", {x, {2}}}, {"z", {y, {2}}}}); });
  bool stop = true;
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "lacks names", [&] {
    Module(std::string(std::getenv("CORPUS")) + "/mlp/model.pte").run_named("forward", {{"x", {&stop, {}}}});
  });
}

TEST(Module, TakesSeveralDataFiles) {
  const std::string unrelated = std::string(std::getenv("CORPUS")) + "/external_constants/model.ptd";
  const char* const paths[] = {unrelated.c_str(), std::getenv("CHANGER_DATA")};
  Options options;
  options.data_paths = paths;
  options.num_data_paths = 2;
  Floats x = {1, 2};
  Module(std::getenv("CHANGER"), options).run("forward", {{x, {2}}});
  EXPECT_EQ(x, (Floats{11, 12}));
}

TEST(Module, KeepsResetsAndRestoresItsState) {
  Module module(std::getenv("ACCUMULATOR"));
  EXPECT_EQ(add(module, {1, 2}), (Floats{11, 22}));
  const std::vector<uint8_t> saved = module.snapshot();
  Module other = module.spawn();
  EXPECT_EQ(add(other, {0, 0}), (Floats{10, 20}));
  other.restore(saved);
  module.reset();
  EXPECT_EQ(add(other, {1, 1}), (Floats{12, 23}));
  EXPECT_EQ(add(module, {0, 0}), (Floats{10, 20}));
}

TEST(Module, ServesSeveralThreads) {
  Module module(std::getenv("ACCUMULATOR"));
  const auto work = [&] {
    for (int i = 0; i < 500; ++i) add(module, {1, 2});
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(floats_of(module.run("peek")[0]), (Floats{1010, 2020}));
}

TEST(Module, TimesOutAndRunsAgain) {
  Module module(std::getenv("SPINNER"));
  bool stop = false;
  expect_error(RUSHLIGHT_TIMED_OUT, "0.01 seconds", [&] { module.run("forward", {{&stop, {}}}, 0.01); });
  stop = true;
  EXPECT_EQ(module.run("forward", {{&stop, {}}})[0].raw().integer, 1);
}

TEST(Module, ExplainsFailedLoads) {
  expect_error(RUSHLIGHT_NOT_FOUND, "absent.pte: cannot open", [] { Module("absent.pte"); });
  expect_error(RUSHLIGHT_INVALID_PROGRAM, "got 4 bytes", [] { Module("text", 4); });
  expect_error(RUSHLIGHT_INVALID_DATA_FILE, ".ptd", [] { Module(std::getenv("CHANGER")); });
  Options options;
  options.memory_limit = 100;
  expect_error(RUSHLIGHT_OUT_OF_MEMORY, "limit of 100", [&] { Module(std::getenv("SPINNER"), options); });
  options.size = 0;
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "RUSHLIGHT_DEFAULT_OPTIONS",
               [&] { Module(std::getenv("SPINNER"), options); });
}

TEST(Module, ExplainsFailedRuns) {
  Module module = load_changer();
  const auto expect_refusal = [&](const std::string& words, const std::vector<Value>& inputs) {
    expect_error(RUSHLIGHT_INVALID_ARGUMENT, words, [&] { module.run("forward", inputs); });
  };
  Floats x(3);
  const std::vector<double> doubles(2);
  expect_refusal("expected 1 input, got 0", {});
  expect_refusal("input 0 (x): expected float32[1..4], got float64[2]", {{doubles, {2}}});
  expect_refusal("len(x) % 2 == 0, got x=float32[3]", {{x, {3}}});
  expect_refusal("has no data", {{static_cast<float*>(nullptr), {2}}});
  expect_refusal("negative", {{x.data(), {-2}}});
  expect_refusal("8 is not a rushlight_dtype", {rushlight_value{RUSHLIGHT_TENSOR, 8, 0, {}, x.data(), nullptr, 0, 0}});
  expect_refusal("got 17", {rushlight_value{RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 17, {}, x.data(), nullptr, 0, 0}});
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "no method 'predict'", [&] { module.run("predict"); });
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "vector's length", [&] { Value(x, {4}); });
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "of that type", [&] { Value(x, {3}).data<int32_t>(); });
}

TEST(C, TakesNullAsAnErrorOrAsNothing) {
  rushlight_module* module = nullptr;
  rushlight_outputs* outputs = nullptr;
  EXPECT_EQ(rushlight_load(nullptr, nullptr, &module), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_load(std::getenv("SPINNER"), nullptr, nullptr), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_run(module, "forward", nullptr, 0, 0, &outputs), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_STREQ(rushlight_error(), "`module` is NULL");
  EXPECT_EQ(rushlight_output(outputs, 0), nullptr);
  rushlight_free_outputs(outputs);
  rushlight_free(module);
}

class CustomKernel : public testing::Test {
 protected:
  static const char* infer(rushlight_value* args, void* /*user*/) {
    args[2] = args[0];
    return nullptr;
  }

  // Adds each element's position, to show the order that the kernel sees them in.
  static const char* run(rushlight_value* args, void* complaint) {
    for (size_t i = 0; i < rushlight_numel(&args[0]); ++i) {
      static_cast<float*>(args[2].data)[i] = static_cast<float*>(args[0].data)[i] * args[1].real + i;
    }
    return static_cast<const char*>(complaint);
  }

  std::vector<Value> load_and_run() const {
    Options options;
    options.kernels = &kernel_;
    options.num_kernels = 1;
    Module spawned = Module(std::getenv("CUSTOM_STRIDED"), options).spawn();
    return spawned.run("forward", {{Floats{10, 20, 30, 40, 50, 60}, {3, 2}}});
  }

  rushlight_kernel kernel_ = {"myapp::scale.out", "TnO", infer, run, nullptr};
};

TEST_F(CustomKernel, SeesRowMajorTensorsOfTheActualSizes) {
  const Value output = load_and_run()[0];
  EXPECT_EQ(output.sizes(), (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(floats_of(output), (Floats{20, 61, 102, 43, 84, 125}));
}

TEST_F(CustomKernel, MayFail) {
  kernel_.user = const_cast<char*>("no luck");
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "(myapp::scale.out): no luck", [&] { load_and_run(); });
}

TEST_F(CustomKernel, CannotOutgrowItsOutput) {
  kernel_.infer = [](rushlight_value* args, void*) -> const char* {
    args[2].sizes[0] = 100;
    return nullptr;
  };
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "there is room for 8", [&] { load_and_run(); });
}

TEST_F(CustomKernel, IsCheckedAtLoad) {
  kernel_.signature = "TTO";
  expect_error(RUSHLIGHT_INVALID_PROGRAM, "argument 1 should be a tensor", [&] { load_and_run(); });
  kernel_.signature = "TnV";
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "got 'TnV'", [&] { load_and_run(); });
  expect_error(RUSHLIGHT_OPERATOR_MISSING, "myapp::scale.out", [] { Module(std::getenv("CUSTOM_STRIDED")); });
}

}  // namespace
