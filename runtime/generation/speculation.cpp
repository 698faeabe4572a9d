#include "runtime/generation/speculation.h"

#include <algorithm>
#include <utility>

namespace rushlight::generation {

std::vector<Token> Guesser::guess(Span<const Token> tokens, size_t most, double least_chance) {
  catch_up(tokens);
  last_ = longest_match(tokens);
  last_size_ = tokens.size();
  std::vector<Token> guesses;
  for (double chance = 1; last_.length > 0 && guesses.size() < most;) {
    chance *= chance_after(last_.length + guesses.size());
    if (chance <= least_chance) break;
    // A match that reaches the end is a loop, and goes on into its own guesses.
    const size_t next = last_.end + guesses.size();
    guesses.push_back(next < tokens.size() ? tokens[next] : guesses[next - tokens.size()]);
  }
  return guesses;
}

void Guesser::catch_up(Span<const Token> tokens) {
  constexpr float kFading = 0.95F;
  for (size_t i = 0; last_.length > 0 && last_size_ + i < tokens.size(); ++i) {
    const size_t length = std::min(last_.length + i, kLongest);
    const bool is_hit = tokens[last_.end + i] == tokens[last_size_ + i];
    hits_[length] = hits_[length] * kFading + (is_hit ? 1.0F : 0.0F);
    tries_[length] = tries_[length] * kFading + 1;
    if (!is_hit) break;
  }
  for (size_t end = previous_.size(); end <= tokens.size(); ++end) {
    const uint64_t pair = end < 2 ? 0 : uint64_t{static_cast<uint32_t>(tokens[end - 2])} << 32 | tokens[end - 1];
    previous_.push_back(end < 2 ? 0 : std::exchange(latest_[pair], static_cast<uint32_t>(end)));
  }
}

Guesser::Match Guesser::longest_match(Span<const Token> tokens) const {
  constexpr int kMostCandidates = 32;
  Match best;
  size_t end = previous_.back();
  for (int i = 0; i < kMostCandidates && end != 0 && best.length < kLongest; ++i, end = previous_[end]) {
    size_t length = 2;
    while (length < std::min(end, kLongest) && tokens[end - length - 1] == tokens[tokens.size() - length - 1]) ++length;
    if (length > best.length) best = {length, end};
  }
  return best;
}

double Guesser::chance_after(size_t length) const {
  constexpr double kPriorTries = 3;
  length = std::min(length, kLongest);
  const double prior = 1 - 1.5 / static_cast<double>(length);
  return (hits_[length] + kPriorTries * prior) / (tries_[length] + kPriorTries);
}

void GuessCost::record(size_t sequences, size_t guesses, double seconds) {
  const auto move = [](double& mean, double sample, double weight) { mean += (sample - mean) * weight; };
  if (guesses == 0) {
    if (std::exchange(sequences_, sequences) != sequences) plain_seconds_ = seconds;
    // A step that lost its processor says little.
    move(plain_seconds_, std::min(seconds, 1.5 * plain_seconds_), 0.2);
    // So that guessing is tried again after a bad spell.
    move(share_, kUsualShare, 0.005);
  } else if (sequences == sequences_ && plain_seconds_ > 0) {
    move(share_, std::clamp((seconds / plain_seconds_ - 1) / static_cast<double>(guesses), 0.0, 1.0), 0.1);
  }
}

double GuessCost::least_chance(size_t sequences) const {
  constexpr double kMargin = 0.1;
  return share_ * static_cast<double>(sequences) + kMargin;
}

}  // namespace rushlight::generation
