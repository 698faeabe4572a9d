#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/core/tensor.h"
#include "runtime/generation/sampler.h"

namespace rushlight::generation {

// Steers one sequence, as a grammar or a stop string does. It is called by whichever thread runs the step, and never
// by two at once. Its failure ends only its own sequence.
class Guide {
 public:
  virtual ~Guide() = default;
  // `allowed` has a bit for each logit: token t is bit t % 32 of word t / 32. Returns false to allow all, in which
  // case it need not be filled.
  virtual Result<bool> restrict(Span<uint32_t> allowed) = 0;
  // Is told each token of the answer but a stop token. Returns whether the answer ends with it.
  virtual Result<bool> accept(Token token) = 0;
};

struct Request {
  std::vector<Token> prompt;
  // The input of the file's `encode`, if it has that method. It is copied, and may have any strides.
  std::optional<Tensor> source;
  Sampling sampling;
  size_t max_tokens = SIZE_MAX;
  std::vector<Token> stop_tokens;  // Besides the model's own.
  std::unique_ptr<Guide> guide;
  // Whether to guess tokens from the sequence's own n-grams. It changes the speed alone.
  bool speculates = true;
};

enum class Finish : uint8_t { NotYet, Stop, MaxTokens, Context };

struct Progress {
  Finish finish = Finish::NotYet;  // Set once the last token has been read.
  size_t reused_tokens = 0;        // Those of the prompt that were in the cache.
  size_t chosen_tokens = 0;        // Read or not.
  size_t guessed_tokens = 0;       // Those among them that speculation spared a step.
  // The time of the steps that it was in, up to its first token and after that.
  double prefill_seconds = 0;
  double decode_seconds = 0;
};

struct CacheUsage {
  size_t capacity_tokens = 0;
  size_t running_sequences = 0;
  size_t waiting_sequences = 0;
  size_t used_bytes = 0;  // By running sequences.
  size_t kept_bytes = 0;  // For later prompts that start in the same way.
};

}  // namespace rushlight::generation
