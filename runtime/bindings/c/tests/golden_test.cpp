// Each release's language models, for the systems on which Python's tests don't run.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "runtime/api/rushlight.hpp"

namespace {

using Tokens = std::vector<int32_t>;

TEST(Golden, LanguageModelsGiveTheirRecordedTokens) {
  int models = 0;
  for (std::filesystem::path path : std::filesystem::recursive_directory_iterator(std::getenv("GOLDEN"))) {
    if (path.extension() != ".pte" || path.stem().string().rfind("chat", 0) != 0) continue;
    SCOPED_TRACE(path.string());
    rushlight::Engine engine(path.string().c_str());
    const auto then = nlohmann::json::parse(std::ifstream(path.replace_extension(".json")));
    rushlight::Request request;
    request.temperature = 0;
    request.max_tokens = 4;
    rushlight::Stream stream = engine.start(then["prompt_ids"].get<Tokens>(), request);
    Tokens tokens;
    while (const std::optional<int32_t> token = stream.next()) tokens.push_back(*token);
    EXPECT_EQ(tokens, then["token_ids"].get<Tokens>());
    ++models;
  }
  EXPECT_GE(models, 10);
}

}  // namespace
