#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "runtime/core/span.h"
#include "runtime/generation/sampling.h"

namespace rushlight::generation {

// Changes one sequence's logits by its tokens so far, as transformers' logits processors do, and in their order.
// It reads each token once. Ids that have no logit are passed over.
class Penalties {
 public:
  explicit Penalties(Span<const Token> ends) : ends_(ends.begin(), ends.end()) {}

  // The arguments are those of `Sampler::choose`, and `sampling` is the same at each call.
  void apply(const Sampling& sampling, Span<float> logits, Span<const Token> tokens, size_t prompt_length,
             Span<const uint32_t> allowed);

 private:
  void read(const Sampling& sampling, Span<const Token> tokens, size_t prompt_length);
  void penalize_seen(const Sampling& sampling, Span<float> logits) const;
  void ban_repeats(size_t ngram_size, Span<float> logits, Span<const Token> tokens) const;

  std::vector<Token> ends_;
  size_t read_ = 0;
  std::unordered_map<Token, size_t> seen_;  // How often each came in the answer.
  // Where each n-gram ends, by the hash of its other tokens.
  std::unordered_multimap<uint64_t, size_t> ngrams_;
};

}  // namespace rushlight::generation
