// Loading a model that lies within another file, as an Android asset does.
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "runtime/api/rushlight.hpp"
#include "runtime/bindings/c/tests/expect_error.h"

namespace {

using rushlight::Descriptor;
using rushlight::Engine;
using rushlight::Module;

class Package {
 public:
  Package(const char* variable, size_t before, size_t after) : before_(before) {
    std::ifstream model(std::getenv(variable), std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(model), {});
    size_ = bytes.size();
    std::ofstream(path_, std::ios::binary) << std::string(before, 'a') << bytes << std::string(after, 'z');
    file_ = std::fopen(path_.c_str(), "rb");
  }
  ~Package() {
    std::fclose(file_);
    std::remove(path_.c_str());
  }

  Descriptor asset() const { return {fileno(file_), before_, size_}; }
  int next_byte() { return std::fgetc(file_); }

 private:
  std::string path_ = testing::TempDir() + "app.apk";
  std::FILE* file_;
  size_t before_;
  size_t size_;
};

std::vector<float> sum_in(Module module) {
  const std::vector<float> x = {1, 2};
  const rushlight::Value sum = module.run("forward", {{x, {2}}})[0];
  return {sum.data<float>(), sum.data<float>() + sum.numel()};
}

TEST(Descriptor, AModelLoadsFromAnyOffsetAndOutlastsIt) {
  for (const size_t before : {0, 1, 4, 64, 4096, 70001}) {
    Module module(Package("ACCUMULATOR", before, 99).asset());
    EXPECT_EQ(sum_in(std::move(module)), sum_in(Module(std::getenv("ACCUMULATOR")))) << before;
  }
}

TEST(Descriptor, NoSizeMeansTheRestAndThePositionIsKept) {
  Package package("ACCUMULATOR", 12, 0);
  EXPECT_EQ(sum_in(Module(Descriptor{package.asset().number, 12})), sum_in(Module(std::getenv("ACCUMULATOR"))));
  EXPECT_EQ(package.next_byte(), 'a');
}

TEST(Descriptor, AWrongOneIsRefused) {
  const Package package("ACCUMULATOR", 12, 0);
  const Descriptor asset = package.asset();
  const auto refused = [](rushlight_status status, const char* words, Descriptor file) {
    expect_error(status, words, [&] { Module{file}; });
  };
  refused(RUSHLIGHT_INVALID_ARGUMENT, "from byte 13, but the file has", {asset.number, 13, asset.size});
  refused(RUSHLIGHT_INVALID_ARGUMENT, "but the file has", {asset.number, UINT64_MAX, 2});
  refused(RUSHLIGHT_INVALID_ARGUMENT, "but the file has", {asset.number, 12, UINT64_MAX});
  refused(RUSHLIGHT_INVALID_PROGRAM, "another kind of file", {asset.number, 0, asset.size});
  refused(RUSHLIGHT_ACCESS_FAILED, "cannot open", {-1});
}

TEST(Descriptor, AnEngineLoadsFromOne) {
  const auto first_token = [](Engine engine) {
    rushlight::Request request;
    request.temperature = 0;
    return engine.start({5, 6, 7}, request).next().value();
  };
  EXPECT_EQ(first_token(Engine(Package("LANGUAGE_MODEL", 4, 7).asset())),
            first_token(Engine(std::getenv("LANGUAGE_MODEL"))));
}

}  // namespace
