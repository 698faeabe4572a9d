#include "runtime/generation/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "runtime/compute/vecmath/logits.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::generation {
namespace {

// A draw finds its block by bisection, and then adds up that block's weights one by one.
constexpr int64_t kBlock = 512;

int64_t size_of(Span<const float> row) { return static_cast<int64_t>(row.size()); }

float just_above(float x) { return std::nextafter(x, INFINITY); }

// The `count` largest that are finite, best first. Of equal scores, the lower id is the better.
std::vector<ScoredToken> largest_of(Span<const float> scores, size_t count) {
  const auto is_better = [](ScoredToken a, ScoredToken b) {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
  };
  std::vector<ScoredToken> heap;  // The worst is on top.
  const int64_t n = count > 0 ? size_of(scores) : 0;
  float least = -FLT_MAX;
  for (int64_t at = 0; (at = compute::find_at_least(scores.data(), at, n, least)) < n; ++at) {
    if (heap.size() == count) {
      std::pop_heap(heap.begin(), heap.end(), is_better);
      heap.pop_back();
    }
    heap.push_back({static_cast<Token>(at), scores[at]});
    std::push_heap(heap.begin(), heap.end(), is_better);
    if (heap.size() == count) least = just_above(heap.front().score);
  }
  std::sort_heap(heap.begin(), heap.end(), is_better);
  return heap;
}

uint64_t any_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

Sampler::Sampler(const Sampling& sampling, Span<const Token> ends)
    : sampling_(sampling), penalties_(ends), random_(sampling.seed ? *sampling.seed : any_seed()) {}

Result<Sampler> Sampler::make(const Sampling& sampling, Span<const Token> ends) {
  RL_TRY(check_sampling(sampling));
  return Sampler(sampling, ends);
}

Result<Choice> Sampler::choose(Span<float> logits, Span<const Token> tokens, size_t prompt_length,
                               Span<const uint32_t> allowed) {
  const int64_t n = size_of(logits);
  RL_REQUIRE(n <= INT32_MAX, InvalidProgram, "the model gave {} logits, which is more than there can be tokens", n);
  const float given = compute::max_row(logits.data(), n);
  RL_REQUIRE(std::isfinite(given), NotFinite, "the model gave a logit of {}", std::isnan(given) ? NAN : given);
  if (sampling_.logprobs) {
    logprobs_.resize(n);
    compute::log_softmax_row(logits.data(), logprobs_.data(), n);
  }

  penalties_.apply(sampling_, logits, tokens, prompt_length, allowed);
  const float largest = compute::max_row(logits.data(), n);
  RL_REQUIRE(largest != -INFINITY, InvalidArgument, "the settings rule out every token that could come next");
  RL_REQUIRE(std::isfinite(largest), NotFinite, "a penalty or a bias made a logit of {}", largest);

  const Token token = sampling_.temperature == 0
                          ? static_cast<Token>(compute::find_at_least(logits.data(), 0, n, largest))
                          : sample(logits, largest);
  if (!sampling_.logprobs) return Choice{token};
  return Choice{token, logprobs_[token], largest_of(logprobs_, *sampling_.logprobs)};
}

// Nothing is sorted for `top_p`. A token is drawn from all, and kept if it is in the nucleus. If it is not, no less
// likely one is either, and the next draw is among the rest.
Token Sampler::sample(Span<float> logits, float largest) {
  const int64_t n = size_of(logits);
  const bool has_top_k = sampling_.top_k > 0 && sampling_.top_k < logits.size();
  const float least = has_top_k ? largest_of(logits, sampling_.top_k).back().score : -FLT_MAX;
  const auto scale = static_cast<float>(std::clamp<double>(1 / sampling_.temperature, FLT_MIN, FLT_MAX));
  float* const weights = logits.data();
  compute::weigh_logits(weights, n, largest, scale, least);

  double total = sum_blocks(logits);
  const double nucleus = sampling_.top_p * total;
  if (sampling_.min_p > 0) {
    compute::zero_below(weights, n, static_cast<float>(sampling_.min_p) * compute::max_row(weights, n));
    total = sum_blocks(logits);
  }
  for (;; total = sum_blocks(logits)) {
    const Token token = draw(logits, total);
    if (sampling_.top_p == 1) return token;
    // Of equal weights, the lower id counts as the likelier.
    const float weight = weights[token];
    const double likelier = compute::sum_at_least(weights, token, weight) +
                            compute::sum_at_least(weights + token, n - token, just_above(weight));
    if (likelier < nucleus || likelier == 0) return token;
    compute::zero_below(weights, token, weight);
    compute::zero_below(weights + token, n - token, just_above(weight));
  }
}

double Sampler::sum_blocks(Span<const float> weights) {
  block_ends_.clear();
  double total = 0;
  for (int64_t start = 0; start < size_of(weights); start += kBlock) {
    total += compute::sum_row(&weights[start], std::min(kBlock, size_of(weights) - start));
    block_ends_.push_back(total);
  }
  return total;
}

Token Sampler::draw(Span<const float> weights, double total) {
  // The standard's distributions differ between libraries. This is below `total`, even once it is rounded.
  double target = static_cast<double>(random_() >> 12) * 0x1p-52 * total;
  const int64_t block = std::upper_bound(block_ends_.begin(), block_ends_.end(), target) - block_ends_.begin();
  if (block > 0) target -= block_ends_[block - 1];
  int64_t token = block * kBlock;
  for (int64_t at = token, end = std::min(at + kBlock, size_of(weights)); at < end && target >= 0; ++at) {
    if (weights[at] > 0) token = at;
    target -= weights[at];
  }
  return static_cast<Token>(token);
}

}  // namespace rushlight::generation
