#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "runtime/core/span.h"
#include "runtime/generation/token.h"

// Speculation: a run takes guesses of the next tokens along, and keeps those that the sampler then chooses.
namespace rushlight::generation {

// Guesses that a sequence goes on as it did when it last ended in the same tokens.
class Guesser {
 public:
  // Up to `most` tokens, for as long as the chance that all are right stays above `least_chance`. `tokens` only grows
  // from call to call.
  std::vector<Token> guess(Span<const Token> tokens, size_t most, double least_chance);

 private:
  static constexpr size_t kLongest = 12;  // A longer match is no surer.

  struct Match {
    size_t length = 0;
    size_t end = 0;
  };

  void catch_up(Span<const Token> tokens);
  Match longest_match(Span<const Token> tokens) const;
  double chance_after(size_t length) const;

  std::unordered_map<uint64_t, uint32_t> latest_;  // Where each pair of tokens last ended.
  std::vector<uint32_t> previous_;                 // For each end, the one before it of the same pair, or 0.
  // By the match's length, how often it led to the next token, whether or not that was guessed. Old cases fade.
  float hits_[kLongest + 1] = {};
  float tries_[kLongest + 1] = {};
  Match last_;
  size_t last_size_ = 0;
};

// Learns what a guess adds to the time of a step. That is little while the weights' journey from memory hides it, but
// not in a mixture of experts, a small model or a large batch.
class GuessCost {
 public:
  void record(size_t sequences, size_t guesses, double seconds);
  // The chance from which a guess pays for itself, with that many sequences in the step.
  double least_chance(size_t sequences) const;

 private:
  static constexpr double kUsualShare = 0.08;

  double share_ = kUsualShare;  // Of the time of a step without guesses.
  size_t sequences_ = 0;
  double plain_seconds_ = 0;  // Of such a step, with that many sequences.
};

}  // namespace rushlight::generation
