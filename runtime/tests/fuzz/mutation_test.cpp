// A seeded slice of what the fuzzer does. What it checks most is that the process survives, with sanitizers too.
#include <filesystem>
#include <map>
#include <random>

#include "runtime/tests/fuzz/harness.h"
#include "runtime/tests/support.h"

namespace rushlight::fuzz {
namespace {

std::vector<std::byte> read(const std::filesystem::path& path) {
  std::vector<std::byte> bytes(std::filesystem::file_size(path));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(bytes.data()), bytes.size());
  return bytes;
}

TEST(Mutations, GiveAResultOrAnError) {
  std::map<Outcome, int> counts;
  for (const auto& entry : std::filesystem::directory_iterator(test::path_in("CORPUS"))) {
    if (!std::filesystem::exists(entry.path() / "model.pte")) continue;
    std::vector<std::byte> original = read(entry.path() / "model.pte");
    if (std::filesystem::exists(entry.path() / "model.ptd")) {
      const std::vector<std::byte> data = read(entry.path() / "model.ptd");
      original.resize((original.size() + 63) / 64 * 64);
      original.insert(original.end(), data.begin(), data.end());
    }
    EXPECT_NE(exercise(original), Outcome::NotAProgram) << entry.path();
    for (uint32_t seed = 1; seed <= 100; ++seed) {
      std::vector<std::byte> input = original;
      mutate(input, seed);
      ++counts[exercise(input)];
    }
  }
  // The mutations reach every stage.
  for (const Outcome outcome : {Outcome::NotAProgram, Outcome::NoMethodLoaded, Outcome::NoRunSucceeded, Outcome::Ran}) {
    EXPECT_GT(counts[outcome], 10) << static_cast<int>(outcome);
  }
}

TEST(RandomCalls, GiveAResultOrAnError) {
  std::mt19937 random(0);
  std::vector<std::byte> choices(256);
  int successes = 0;
  for (int round = 0; round < 30'000; ++round) {
    for (std::byte& choice : choices) choice = static_cast<std::byte>(random());
    successes += exercise_operator(choices) ? 1 : 0;
  }
  EXPECT_GT(successes, 3000);
}

}  // namespace
}  // namespace rushlight::fuzz
