// The settings that come from transformers are compared with it in text/tests.

#include "runtime/generation/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <string>

#include "runtime/compute/tests/harness.h"
#include "runtime/tests/support.h"

namespace rushlight::generation {
namespace {

using test::must;
using Tokens = std::vector<Token>;

Sampling greedy() {
  Sampling sampling;
  sampling.temperature = 0;
  return sampling;
}

// The answer of a model that always gives these logits.
Tokens answer(const Sampling& sampling, const std::vector<float>& logits, Tokens tokens, size_t count,
              const std::vector<uint32_t>& allowed = {}) {
  Sampler sampler = must(Sampler::make(sampling, {}));
  const size_t prompt_length = tokens.size();
  while (tokens.size() < prompt_length + count) {
    tokens.push_back(must(sampler.choose(std::vector(logits), tokens, prompt_length, allowed)).token);
  }
  tokens.erase(tokens.begin(), tokens.end() - static_cast<ptrdiff_t>(count));
  return tokens;
}

void expect_fair_draws() {
  constexpr int kDraws = 4000;
  const Token places[] = {0, 511, 512, 1300, 2050};
  const float probabilities[] = {0.1F, 0.4F, 0.2F, 0.2F, 0.1F};
  std::vector<float> logits(2051, -INFINITY);
  for (int i = 0; i < 5; ++i) logits[places[i]] = std::log(probabilities[i]) + 7;
  const struct {
    double temperature;
    size_t top_k;
    double top_p, min_p, weights[5];
  } cases[] = {
      {0, 0, 1, 0, {0, 1, 0, 0, 0}},      {1e-320, 0, 1, 0, {0, 1, 0, 0, 0}}, {1e300, 0, 1, 0, {1, 1, 1, 1, 1}},
      {1, 0, 1, 0, {1, 4, 2, 2, 1}},      {0.5, 99, 1, 0, {1, 16, 4, 4, 1}},  {1, 2, 1, 0, {0, 4, 2, 2, 0}},
      {1, 0, 0.85, 0, {1, 4, 2, 2, 0}},   {1, 0, 0.7, 0, {0, 4, 2, 2, 0}},    {1, 3, 0.7, 0, {0, 4, 2, 0, 0}},
      {1, 0, 1e-320, 0, {0, 1, 0, 0, 0}}, {1, 0, 0.7, 0.3, {0, 4, 2, 2, 0}},  {1, 0, 1, 1, {0, 1, 0, 0, 0}},
  };
  for (const auto& [temperature, top_k, top_p, min_p, weights] : cases) {
    SCOPED_TRACE(testing::Message() << temperature << " " << top_k << " " << top_p << " " << min_p);
    Sampling sampling;
    std::tie(sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, sampling.seed) =
        std::tuple(temperature, top_k, top_p, min_p, 0);
    const Tokens tokens = answer(sampling, logits, {0}, kDraws);
    const double total = weights[0] + weights[1] + weights[2] + weights[3] + weights[4];
    int64_t drawn = 0;
    for (int i = 0; i < 5; ++i) {
      const int64_t count = std::count(tokens.begin(), tokens.end(), places[i]);
      drawn += count;
      EXPECT_EQ(count > 0, weights[i] > 0);
      // Four standard deviations.
      EXPECT_NEAR(static_cast<double>(count) / kDraws, weights[i] / total, 2 / std::sqrt(kDraws));
    }
    EXPECT_EQ(drawn, kDraws);
  }
}

TEST(Sampler, TokensComeAsOftenAsTheyShould) { compute::on_every_target(expect_fair_draws); }

TEST(Sampler, ASeedRepeats) {
  Sampling sampling;
  sampling.seed = 5;
  const std::vector<float> flat(1000);
  const Tokens first = answer(sampling, flat, {0}, 20);
  EXPECT_EQ(answer(sampling, flat, {0}, 20), first);
  sampling.seed = 5 + (uint64_t{1} << 32);
  EXPECT_NE(answer(sampling, flat, {0}, 20), first);
}

TEST(Sampler, OnlyAllowedTokensAreTaken) {
  std::vector<float> logits(77);
  for (Token token = 0; token < 77; ++token) {
    std::vector<uint32_t> allowed(3);
    allowed[token / 32] = 1U << token % 32;
    compute::on_every_target([&] {
      EXPECT_EQ(answer(greedy(), logits, {0}, 1, allowed), Tokens{token});
      EXPECT_EQ(answer({}, logits, {0}, 1, allowed), Tokens{token});
    });
  }
}

TEST(Sampler, PresenceAndFrequencyCountTheAnswerAlone) {
  Sampling sampling = greedy();
  sampling.presence_penalty = 1.5;
  EXPECT_EQ(answer(sampling, {3, 2, 0}, {0, 0}, 4), (Tokens{0, 1, 0, 0}));
  sampling.presence_penalty = 0;
  sampling.frequency_penalty = 0.75;
  EXPECT_EQ(answer(sampling, {3, 2, 0.75}, {0, 0}, 7), (Tokens{0, 0, 1, 0, 1, 0, 2}));
}

TEST(Sampler, ForcedTokensYieldToAGuide) {
  Sampling sampling = greedy();
  sampling.forced_bos_token_id = 2;
  sampling.forced_eos_token_id = {3};
  sampling.begin_suppress_tokens = {0};
  sampling.max_new_tokens = 4;
  EXPECT_EQ(answer(sampling, {3, 2, 1, 0}, {0}, 4), (Tokens{2, 1, 0, 3}));
  EXPECT_EQ(answer(sampling, {3, 2, 1, 0}, {0, 0}, 4), (Tokens{1, 0, 0, 3}));
  EXPECT_EQ(answer(sampling, {3, 2, 1, 0}, {0}, 4, {0b11}), (Tokens{0, 1, 0, 0}));
}

TEST(Sampler, LogprobsAreTheModelsOwn) {
  Sampling sampling = greedy();
  sampling.logprobs = 9;
  sampling.logit_bias = {{0, 5}, {99, 1}};
  std::vector<float> logits = {std::log(0.1F), -INFINITY, std::log(0.6F), std::log(0.3F)};
  const Choice choice = must(must(Sampler::make(sampling, {})).choose(logits, Tokens{0}, 1, {}));
  EXPECT_EQ(choice.token, 0);
  EXPECT_NEAR(choice.logprob, std::log(0.1), 1e-6);
  ASSERT_EQ(choice.likeliest.size(), 3U);
  EXPECT_EQ(choice.likeliest[0].token, 2);
  EXPECT_EQ(choice.likeliest[1].token, 3);
  EXPECT_NEAR(choice.likeliest[1].score, std::log(0.3), 1e-6);
}

TEST(Sampler, NoTokenIsAnError) {
  const auto failure = [](std::vector<float> logits, const std::vector<uint32_t>& allowed) {
    const Status status = must(Sampler::make({}, {})).choose(logits, Tokens{0}, 1, allowed).status();
    return std::string(status.ok() ? "" : status.message());
  };
  EXPECT_EQ(failure({1, NAN}, {1}), "the model gave a logit of nan");
  EXPECT_EQ(failure({1, INFINITY}, {}), "the model gave a logit of inf");
  EXPECT_EQ(failure({}, {}), "the model gave a logit of -inf");
  EXPECT_EQ(failure({1, 2}, {0}), "the settings rule out every token that could come next");
}

TEST(Sampler, WrongSettingsAreRefused) {
  for (double Sampling::* field :
       {&Sampling::temperature, &Sampling::top_p, &Sampling::min_p, &Sampling::repetition_penalty,
        &Sampling::presence_penalty, &Sampling::frequency_penalty}) {
    for (const double value : {NAN, INFINITY, -INFINITY}) {
      Sampling sampling;
      sampling.*field = value;
      EXPECT_EQ(Sampler::make(sampling, {}).error(), Error::InvalidArgument);
    }
  }
}

}  // namespace
}  // namespace rushlight::generation
