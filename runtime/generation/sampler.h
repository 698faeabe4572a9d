#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "runtime/core/result.h"
#include "runtime/core/span.h"
#include "runtime/generation/penalties.h"
#include "runtime/generation/sampling.h"
#include "runtime/generation/token.h"

namespace rushlight::generation {

struct ScoredToken {
  Token token = 0;
  float score = 0;
};

// A token that was chosen. If `Sampling::logprobs` asks for them, it has log-probabilities. Those are the model's own:
// before any penalty, bias, guide or temperature.
struct Choice {
  Token token = 0;
  float logprob = 0;
  std::vector<ScoredToken> likeliest = {};  // Best first.
};

// Chooses the tokens of one sequence.
class Sampler {
 public:
  // Fails if a setting is out of its range. `ends` are the model's own stop tokens.
  static Result<Sampler> make(const Sampling& sampling, Span<const Token> ends);

  // `tokens` is the prompt and then the answer so far, and only grows from call to call. `allowed` has a bit for each
  // logit, or is empty. Overwrites the logits.
  Result<Choice> choose(Span<float> logits, Span<const Token> tokens, size_t prompt_length,
                        Span<const uint32_t> allowed);

 private:
  Sampler(const Sampling& sampling, Span<const Token> ends);
  Token sample(Span<float> logits, float largest);
  double sum_blocks(Span<const float> weights);
  Token draw(Span<const float> weights, double total);

  Sampling sampling_;
  Penalties penalties_;
  std::mt19937_64 random_;
  std::vector<double> block_ends_;  // The sum of the weights up to the end of each block.
  std::vector<float> logprobs_;
};

}  // namespace rushlight::generation
