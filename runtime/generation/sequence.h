#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "runtime/generation/description.h"
#include "runtime/generation/request.h"
#include "runtime/generation/speculation.h"

namespace rushlight::generation {

// A failure that outlasts its thread's message.
struct Failure {
  Failure() = default;
  explicit Failure(Status status) : error(status.error()), message(status.ok() ? "" : status.message()) {}
  Status status() const { return error == Error::Ok ? Status() : fail(error, "{}", std::string_view(message)); }

  Error error = Error::Ok;
  std::string message;
};

// A request on its way through the engine.
struct Sequence {
  Sequence(const Description& description, Request asked, Sampler own_sampler);

  // What a token's keys and values depend on, besides the tokens before it: its id, and its `rope_length`.
  uint64_t identity(size_t position) const;
  // The length that sets RoPE's frequencies for a token, or 0 while they are the usual ones.
  size_t rope_length(size_t position) const;
  bool must_switch_rope() const;
  // How many more tokens the answer may have.
  size_t room() const;
  // Adds a token to the answer, from the logits after the last one. Returns whether that ends the answer, and how.
  Result<Finish> extend(Span<float> logits, Choice& choice);
  bool is_over() const { return finish != Finish::NotYet || failure.error != Error::Ok; }

  // Only the thread that runs a step uses these.
  const Description& model;
  Request request;
  Sampler sampler;
  Guesser guesser;
  std::vector<std::byte> source_bytes;
  std::vector<uint32_t> allowed;
  std::vector<Token> tokens;  // The prompt, and the answer so far.
  size_t computed = 0;        // How many of them are in the cache.
  bool has_switched_rope = false;

  // The engine's mutex guards the rest.
  bool is_running = false;  // Whether it has a place in the cache.
  bool runs_alone = false;  // After a run with others failed or took too long, in case that was their doing.
  bool is_dropped = false;
  int readers = 0;  // The threads that wait for its next token.
  uint64_t last_step = 0;
  uint32_t epoch = 0;
  std::deque<Choice> unread;
  Finish finish = Finish::NotYet;
  Failure failure;
  Progress progress;
};

// A sequence's part in a run: its next `count` tokens, and then some guesses.
struct Piece {
  size_t rows() const { return count + guesses.size(); }
  Token token(size_t row) const { return row < count ? sequence->tokens[start + row] : guesses[row - count]; }

  Sequence* sequence = nullptr;
  size_t start = 0;
  size_t count = 0;
  bool wants_logits = false;  // Whether it reaches the last token. Each guess then gets logits too.
  std::vector<Token> guesses;

  // What came of it.
  std::vector<Choice> choices;
  Finish finish = Finish::NotYet;
  Failure failure;
};

}  // namespace rushlight::generation
