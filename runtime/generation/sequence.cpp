#include "runtime/generation/sequence.h"

#include <algorithm>
#include <utility>

namespace rushlight::generation {

Sequence::Sequence(const Description& description, Request asked, Sampler own_sampler)
    : model(description), request(std::move(asked)), sampler(std::move(own_sampler)), tokens(request.prompt) {
  request.stop_tokens.insert(request.stop_tokens.end(), model.stop_tokens.begin(), model.stop_tokens.end());
  if (request.max_tokens == 0) finish = Finish::MaxTokens;
  if (!request.source) return;
  source_bytes.resize(request.source->nbytes());
  const Tensor copy = Tensor::contiguous(request.source->dtype(), request.source->sizes(), source_bytes.data());
  copy_elements(copy, *request.source);
  request.source = copy;
}

uint64_t Sequence::identity(size_t position) const {
  return uint64_t{rope_length(position)} << 32 | static_cast<uint32_t>(tokens[position]);
}

size_t Sequence::rope_length(size_t position) const {
  if (model.rope_rule != RopeRule::Stretches) return has_switched_rope ? model.rope_threshold + 1 : 0;
  const size_t length = std::max(request.prompt.size(), position + 1);
  return length > model.rope_threshold ? length : 0;
}

bool Sequence::must_switch_rope() const {
  return model.rope_rule == RopeRule::Switches && !has_switched_rope && tokens.size() > model.rope_threshold;
}

size_t Sequence::room() const {
  // The last token is never read, so it needs no place in the context.
  return std::min(request.max_tokens - (tokens.size() - request.prompt.size()), model.context + 1 - tokens.size());
}

Result<Finish> Sequence::extend(Span<float> logits, Choice& choice) {
  bool is_restricted = false;
  if (request.guide != nullptr) {
    allowed.resize((logits.size() + 31) / 32);
    RL_ASSIGN(is_restricted, request.guide->restrict(allowed));
  }
  RL_ASSIGN(choice, sampler.choose(logits, tokens, request.prompt.size(),
                                   is_restricted ? Span<const uint32_t>(allowed) : Span<const uint32_t>()));
  tokens.push_back(choice.token);
  const std::vector<Token>& stops = request.stop_tokens;
  if (std::find(stops.begin(), stops.end(), choice.token) != stops.end()) return Finish::Stop;
  if (request.guide != nullptr) {
    RL_ASSIGN(const bool ends, request.guide->accept(choice.token));
    if (ends) return Finish::Stop;
  }
  if (tokens.size() - request.prompt.size() == request.max_tokens) return Finish::MaxTokens;
  return tokens.size() > model.context ? Finish::Context : Finish::NotYet;
}

}  // namespace rushlight::generation
