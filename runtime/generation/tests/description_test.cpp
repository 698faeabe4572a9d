#include "runtime/generation/description.h"

#include <gtest/gtest.h>

#include <cmath>
#include <string>

#include "runtime/tests/support.h"

namespace rushlight::generation {
namespace {

using test::must;
using Tokens = std::vector<Token>;

std::string record(const std::string& more) { return R"({"context": 64, "chunk": 8, "stop_tokens": [2])" + more + "}"; }

std::string with_settings(const std::string& settings) { return record(R"(, "generation": {)" + settings + "}"); }

TEST(Description, OfTheFirstRelease) {
  const Description description =
      must(parse_description(record(R"(, "chat_template": "\u00e9", "special_tokens": {})")));
  EXPECT_EQ(description.context, 64U);
  EXPECT_EQ(description.chunk, 8U);
  EXPECT_EQ(description.stop_tokens, Tokens{2});
  EXPECT_EQ(description.cache, CacheKind::Positions);
  EXPECT_EQ(description.sampling.temperature, 0.7);
  EXPECT_EQ(description.sampling.top_p, 0.95);
}

TEST(Description, OfTheModel) {
  const Description description = must(parse_description(record(R"(, "vocabulary": 300, "cache": "pages",
    "rounds_cache": true, "rope_rule": "switches", "rope_threshold": 16, "decoder_start": [0, 5])")));
  EXPECT_EQ(description.vocabulary, 300U);
  EXPECT_EQ(description.cache, CacheKind::Pages);
  EXPECT_TRUE(description.rounds_cache);
  EXPECT_EQ(description.rope_rule, RopeRule::Switches);
  EXPECT_EQ(description.rope_threshold, 16U);
  EXPECT_EQ(description.decoder_start, (Tokens{0, 5}));
}

TEST(Description, OfTheSettings) {
  const Sampling sampling = must(parse_description(with_settings(R"("temperature": 0, "top_k": null,
    "sequence_bias": [[[1, 2], -Infinity]], "bad_words_ids": [[3], [4, 99999999999999999999]], "min_new_tokens": 0,
    "forced_eos_token_id": 2, "max_length": 20, "stop_strings": ["a"])")))
                                .sampling;
  EXPECT_EQ(sampling.temperature, 0);
  EXPECT_EQ(sampling.top_k, 0U);
  EXPECT_EQ(sampling.sequence_bias, (decltype(sampling.sequence_bias){{{1, 2}, -INFINITY}}));
  EXPECT_EQ(sampling.bad_words_ids, (std::vector<Tokens>{{3}, {4, INT32_MAX}}));
  EXPECT_EQ(sampling.min_new_tokens, 0U);
  EXPECT_EQ(sampling.forced_eos_token_id, Tokens{2});
  EXPECT_EQ(must(token_limit(sampling, 15)), 5U);
  EXPECT_EQ(token_limit(sampling, 20).error(), Error::InvalidArgument);
}

TEST(Description, DamageIsNamed) {
  const std::string deep = std::string(200000, '[') + std::string(200000, ']');
  const std::pair<std::string, const char*> cases[] = {
      {"", "not a JSON object"},
      {"\xff{", "not a JSON object"},
      {deep, "not a JSON object"},
      {std::string(9 << 20, '['), "bytes"},
      {"{}", "no context"},
      {R"({"context": 0, "chunk": 8, "stop_tokens": []})", "is 0"},
      {record(R"(, "vocabulary": -1)"), "vocabulary"},
      {record(R"(, "cache": "other")"), "cache"},
      {record(R"(, "decoder_start": [1.5])"), "decoder_start"},
      {record(R"(, "decoder_start": )" + deep), "decoder_start"},
      {record(R"(, "generation": [])"), "generation"},
      {with_settings(R"("top_p": 2)"), "top_p"},
      {with_settings(R"("top_k": "1")"), "top_k"},
      {with_settings(R"("bad_words_ids": [[]])"), "bad_words_ids"},
      {with_settings(R"("sequence_bias": [[[1]]])"), "sequence_bias"},
      {with_settings(R"("num_beams": 2)"), "num_beams"},
  };
  for (const auto& [json, cause] : cases) {
    const Status status = parse_description(json).status();
    EXPECT_EQ(status.error(), Error::InvalidProgram) << cause;
    EXPECT_NE(std::string(status.message()).find(cause), std::string::npos) << status.message();
  }
}

}  // namespace
}  // namespace rushlight::generation
