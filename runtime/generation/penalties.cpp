#include "runtime/generation/penalties.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>

#include "runtime/compute/vecmath/logits.h"

namespace rushlight::generation {
namespace {

bool has(Span<const float> logits, Token token) { return token >= 0 && static_cast<size_t>(token) < logits.size(); }

void add(Span<float> logits, Token token, float bias) {
  if (has(logits, token)) logits[token] += bias;
}

void ban(Span<float> logits, Span<const Token> tokens) {
  for (const Token token : tokens) {
    if (has(logits, token)) logits[token] = -INFINITY;
  }
}

// Leaves only these tokens, unless a guide allows none of them.
void force(Span<float> logits, Span<const Token> tokens, Span<const uint32_t> allowed) {
  bool is_first = true;
  for (const Token token : tokens) {
    if (!has(logits, token) || (!allowed.empty() && (allowed[token / 32] >> token % 32 & 1) == 0)) continue;
    if (std::exchange(is_first, false)) std::fill(logits.begin(), logits.end(), -INFINITY);
    logits[token] = 0;
  }
}

// Whether `tokens` end with all of the phrase but its last token.
bool is_completed_next(Span<const Token> phrase, Span<const Token> tokens) {
  const size_t begun = phrase.size() - 1;
  return begun <= tokens.size() && std::equal(tokens.end() - begun, tokens.end(), phrase.begin());
}

uint64_t hash_before(const Token* end, size_t count) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(end - count), count * sizeof(Token)});
}

bool penalizes_seen(const Sampling& sampling) {
  return sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
}

}  // namespace

void Penalties::apply(const Sampling& sampling, Span<float> logits, Span<const Token> tokens, size_t prompt_length,
                      Span<const uint32_t> allowed) {
  read(sampling, tokens, prompt_length);
  for (const auto& [phrase, bias] : sampling.sequence_bias) {
    if (is_completed_next(phrase, tokens)) add(logits, phrase.back(), bias);
  }
  penalize_seen(sampling, logits);
  for (const auto& [token, bias] : sampling.logit_bias) add(logits, token, bias);
  ban_repeats(sampling.no_repeat_ngram_size, logits, tokens);
  for (const std::vector<Token>& word : sampling.bad_words_ids) {
    const bool is_end = word.size() == 1 && std::find(ends_.begin(), ends_.end(), word[0]) != ends_.end();
    if (!is_end && is_completed_next(word, tokens)) ban(logits, {&word.back(), 1});
  }
  const size_t answered = tokens.size() - prompt_length;
  if (sampling.min_new_tokens ? answered < *sampling.min_new_tokens : tokens.size() < sampling.min_length) {
    ban(logits, ends_);
  }
  if (!allowed.empty()) compute::mask_logits(allowed.data(), logits.data(), static_cast<int64_t>(logits.size()));

  const bool forces_first = sampling.forced_bos_token_id && prompt_length == 1;
  if (forces_first && answered == 0) force(logits, {&*sampling.forced_bos_token_id, 1}, allowed);
  if (sampling.max_new_tokens ? answered + 1 == sampling.max_new_tokens : tokens.size() + 1 == sampling.max_length) {
    force(logits, sampling.forced_eos_token_id, allowed);
  }
  ban(logits, sampling.suppress_tokens);
  if (answered == (forces_first ? 1 : 0)) ban(logits, sampling.begin_suppress_tokens);
}

void Penalties::read(const Sampling& sampling, Span<const Token> tokens, size_t prompt_length) {
  const size_t ngram_size = sampling.no_repeat_ngram_size;
  for (; read_ < tokens.size(); ++read_) {
    if (penalizes_seen(sampling)) seen_[tokens[read_]] += read_ >= prompt_length ? 1 : 0;
    if (ngram_size > 0 && read_ + 1 >= ngram_size) ngrams_.emplace(hash_before(&tokens[read_], ngram_size - 1), read_);
  }
}

void Penalties::penalize_seen(const Sampling& sampling, Span<float> logits) const {
  const auto penalty = static_cast<float>(sampling.repetition_penalty);
  for (const auto& [token, count] : seen_) {
    if (!has(logits, token)) continue;
    float& logit = logits[token];
    logit = logit < 0 ? logit * penalty : logit / penalty;
    if (count == 0) continue;
    logit -= static_cast<float>(sampling.presence_penalty + sampling.frequency_penalty * static_cast<double>(count));
  }
}

void Penalties::ban_repeats(size_t ngram_size, Span<float> logits, Span<const Token> tokens) const {
  if (ngrams_.empty()) return;
  for (auto [at, end] = ngrams_.equal_range(hash_before(tokens.end(), ngram_size - 1)); at != end; ++at) {
    const size_t last = at->second;
    if (is_completed_next(tokens.subspan(last + 1 - ngram_size, ngram_size), tokens)) ban(logits, {&tokens[last], 1});
  }
}

}  // namespace rushlight::generation
