#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/core/result.h"
#include "runtime/core/span.h"
#include "runtime/generation/token.h"

namespace rushlight::generation {

// How tokens are chosen.
struct Sampling {
  double temperature = 0.7;
  std::optional<uint64_t> seed;
};

// A token that was chosen.
struct Choice {
  Token token = 0;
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
};

}  // namespace rushlight::generation
