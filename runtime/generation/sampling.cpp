#include "runtime/generation/sampling.h"

#include <cmath>

namespace rushlight::generation {
namespace {

Status expect(bool is_valid, const char* name, const char* expected, double value) {
  RL_REQUIRE(is_valid, InvalidArgument, "expected {} to be {}, got {}", name, expected, value);
  return {};
}

}  // namespace

Status check_sampling(const Sampling& s) {
  RL_TRY(expect(s.temperature >= 0 && std::isfinite(s.temperature), "temperature", "0 or more", s.temperature));
  RL_TRY(expect(s.top_p > 0 && s.top_p <= 1, "top_p", "above 0 and at most 1", s.top_p));
  RL_TRY(expect(s.min_p >= 0 && s.min_p <= 1, "min_p", "from 0 to 1", s.min_p));
  const double penalty = s.repetition_penalty;
  RL_TRY(expect(penalty > 0 && std::isfinite(penalty), "repetition_penalty", "above 0", penalty));
  RL_TRY(expect(std::isfinite(s.presence_penalty), "presence_penalty", "finite", s.presence_penalty));
  RL_TRY(expect(std::isfinite(s.frequency_penalty), "frequency_penalty", "finite", s.frequency_penalty));
  for (const auto& [token, bias] : s.logit_bias) {
    RL_REQUIRE(token >= 0, InvalidArgument, "logit_bias has {}, which is not the id of a token", token);
    RL_TRY(expect(bias < INFINITY, "each logit_bias", "finite or -inf", bias));
  }
  for (const auto& entry : s.sequence_bias) {
    RL_REQUIRE(!entry.first.empty(), InvalidArgument, "sequence_bias has a sequence with no tokens");
  }
  for (const auto& word : s.bad_words_ids) {
    RL_REQUIRE(!word.empty(), InvalidArgument, "bad_words_ids has a word with no tokens");
  }
  return {};
}

Result<size_t> token_limit(const Sampling& sampling, size_t prompt_length) {
  if (sampling.max_new_tokens || !sampling.max_length) return sampling.max_new_tokens.value_or(SIZE_MAX);
  RL_REQUIRE(prompt_length < *sampling.max_length, InvalidArgument,
             "the prompt has {} tokens, but the model's generation_config.json has a max_length of {}: give "
             "max_tokens, which replaces it",
             prompt_length, *sampling.max_length);
  return *sampling.max_length - prompt_length;
}

}  // namespace rushlight::generation
