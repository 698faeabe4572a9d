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

// ExecuTorch's files and our own, each with the weights or the checkpoint that belongs to it.
std::vector<std::vector<std::byte>> sound_inputs() {
  std::vector<std::vector<std::byte>> inputs;
  for (const char* folder : {"CORPUS", "GOLDEN"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(test::path_in(folder))) {
      std::filesystem::path path = entry.path();
      if (path.extension() != ".pte") continue;
      std::vector<std::byte>& input = inputs.emplace_back(read(path));
      path.stem() == "training" ? path.replace_filename("checkpoint.ptd") : path.replace_extension(".ptd");
      if (!std::filesystem::exists(path)) continue;
      const std::vector<std::byte> data = read(path);
      input.resize((input.size() + 63) / 64 * 64);
      input.insert(input.end(), data.begin(), data.end());
    }
  }
  return inputs;
}

TEST(Mutations, GiveAResultOrAnError) {
  std::map<Outcome, int> counts;
  for (const std::vector<std::byte>& original : sound_inputs()) {
    EXPECT_NE(exercise(original), Outcome::NotAProgram);
    for (uint32_t seed = 1; seed <= 100; ++seed) {
      std::vector<std::byte> input = original;
      mutate(input, seed);
      ++counts[exercise(input)];
    }
  }
  // The mutations reach every stage.
  for (const Outcome outcome : {Outcome::NotAProgram, Outcome::NoMethodLoaded, Outcome::NoRunSucceeded, Outcome::Ran,
                                Outcome::Trained, Outcome::Generated}) {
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
