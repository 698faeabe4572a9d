#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/core/result.h"
#include "runtime/generation/token.h"

namespace rushlight::generation {

// How tokens are chosen. Names and meanings are those of transformers' GenerationConfig, or else of OpenAI's API.
struct Sampling {
  double temperature = 0.7;
  size_t top_k = 0;  // 0 for all.
  double top_p = 0.95;
  double min_p = 0;
  std::optional<uint64_t> seed;

  double repetition_penalty = 1;
  // Taken from the logit of each token of the answer: once, and for each time that it came.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::vector<std::pair<Token, float>> logit_bias;  // Added after the penalties. -inf bans a token.

  // How many of the likeliest tokens a choice lists. Without it, a choice has no log-probability of its own either.
  std::optional<size_t> logprobs;

  size_t no_repeat_ngram_size = 0;
  std::vector<std::pair<std::vector<Token>, float>> sequence_bias;
  std::vector<std::vector<Token>> bad_words_ids;
  std::vector<Token> suppress_tokens;
  std::vector<Token> begin_suppress_tokens;
  std::optional<Token> forced_bos_token_id;
  std::vector<Token> forced_eos_token_id;  // The last token under `token_limit` is one of these.

  // A length counts the prompt, and a number of new tokens replaces it.
  size_t min_length = 0;
  std::optional<size_t> min_new_tokens;
  std::optional<size_t> max_length;
  std::optional<size_t> max_new_tokens;
};

// Fails if a setting is out of its range.
Status check_sampling(const Sampling& sampling);

// The most tokens in an answer, for `Request::max_tokens`. Fails if the prompt leaves no room under `max_length`.
Result<size_t> token_limit(const Sampling& sampling, size_t prompt_length);

}  // namespace rushlight::generation
