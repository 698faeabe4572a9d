#include "runtime/bindings/c/generation/request.h"

#include <algorithm>
#include <cstring>

#include "runtime/bindings/c/values.h"

namespace rushlight::c {
namespace {

using generation::Sampling;
using generation::Token;

class CallbackGuide final : public generation::Guide {
 public:
  explicit CallbackGuide(std::shared_ptr<Callbacks> callbacks) : callbacks_(std::move(callbacks)) {}
  Result<bool> restrict(Span<uint32_t> allowed) override { return callbacks_->restrict(allowed); }
  Result<bool> accept(Token token) override { return callbacks_->accept(token); }

 private:
  std::shared_ptr<Callbacks> callbacks_;
};

template <class Setting>
Status override_count(Setting& setting, int64_t given, const char* name) {
  RL_REQUIRE(given >= RUSHLIGHT_UNSET, InvalidArgument, "expected {} to be 0 or more, got {}", name, given);
  // No count can come near SIZE_MAX, so a larger one means the same.
  if (given != RUSHLIGHT_UNSET) setting = static_cast<size_t>(std::min<uint64_t>(given, SIZE_MAX));
  return {};
}

// The sampler checks its range.
void override_number(double& setting, double given) {
  if (given != RUSHLIGHT_UNSET) setting = given;
}

Status override_sampling(Sampling& sampling, const rushlight_request& request) {
  RL_TRY(override_count(sampling.max_new_tokens, request.max_tokens, "max_tokens"));
  RL_TRY(override_count(sampling.min_new_tokens, request.min_tokens, "min_tokens"));
  RL_TRY(override_count(sampling.top_k, request.top_k, "top_k"));
  RL_TRY(override_count(sampling.no_repeat_ngram_size, request.no_repeat_ngram_size, "no_repeat_ngram_size"));
  RL_REQUIRE(request.seed >= RUSHLIGHT_UNSET, InvalidArgument, "expected seed to be 0 or more, got {}", request.seed);
  if (request.seed != RUSHLIGHT_UNSET) sampling.seed = static_cast<uint64_t>(request.seed);
  RL_TRY(override_count(sampling.logprobs, request.logprobs, "logprobs"));
  override_number(sampling.temperature, request.temperature);
  override_number(sampling.top_p, request.top_p);
  override_number(sampling.min_p, request.min_p);
  override_number(sampling.repetition_penalty, request.repetition_penalty);
  sampling.presence_penalty = request.presence_penalty;
  sampling.frequency_penalty = request.frequency_penalty;
  if (request.num_logit_bias != 0) RL_NOT_NULL(request.logit_bias);
  for (const rushlight_score& bias : Span<const rushlight_score>(request.logit_bias, request.num_logit_bias)) {
    sampling.logit_bias.emplace_back(bias.token, bias.value);
  }
  return {};
}

Result<Tensor> read_source(const rushlight_value& source) {
  RL_REQUIRE(source.kind == RUSHLIGHT_TENSOR && source.data != nullptr, InvalidArgument,
             "expected the source to be a tensor with data");
  return to_tensor(source);
}

}  // namespace

Result<bool> Callbacks::restrict(Span<uint32_t> allowed) {
  const std::scoped_lock guard(mutex_);
  if (mask_ == nullptr) return false;
  std::fill(allowed.begin(), allowed.end(), UINT32_MAX);
  const char* message = mask_(allowed.data(), allowed.size(), user_);
  RL_REQUIRE(message == nullptr, InvalidArgument, "the request's mask failed: {}", message);
  return true;
}

bool Callbacks::accept(Token token) {
  const std::scoped_lock guard(mutex_);
  return accept_ != nullptr && accept_(token, user_) != 0;
}

void Callbacks::close() {
  const std::scoped_lock guard(mutex_);
  mask_ = nullptr;
  accept_ = nullptr;
}

Result<ReadRequest> read_request(const generation::Description& model, Span<const int32_t> prompt,
                                 const rushlight_request* given) {
  rushlight_request request = RUSHLIGHT_DEFAULT_REQUEST;
  if (given != nullptr) {
    RL_TRY(check_size(given->size, sizeof request, "request", "start from RUSHLIGHT_DEFAULT_REQUEST"));
    std::memcpy(&request, given, given->size);
  }
  ReadRequest read;
  auto& [result, source_ids, callbacks] = read;
  result.prompt = model.decoder_start;
  if (request.source != nullptr) {
    RL_ASSIGN(result.source, read_source(*request.source));
  }
  if (model.decoder_start.empty() || result.source) {
    result.prompt.insert(result.prompt.end(), prompt.begin(), prompt.end());
  } else {
    RL_REQUIRE(!prompt.empty(), InvalidArgument, "the prompt is empty, and the request has no source");
    source_ids.assign(prompt.begin(), prompt.end());
    result.source = Tensor::contiguous(DType::Int64, {1, static_cast<int64_t>(prompt.size())}, source_ids.data());
  }
  result.sampling = model.sampling;
  RL_TRY(override_sampling(result.sampling, request));
  RL_ASSIGN(result.max_tokens, token_limit(result.sampling, result.prompt.size()));
  if (request.num_stop_tokens != 0) RL_NOT_NULL(request.stop_tokens);
  result.stop_tokens.assign(request.stop_tokens, request.stop_tokens + request.num_stop_tokens);
  if (request.mask != nullptr || request.accept != nullptr) {
    callbacks = std::make_shared<Callbacks>(request);
    result.guide = std::make_unique<CallbackGuide>(callbacks);
  }
  result.speculates = request.speculate != 0;
  return read;
}

}  // namespace rushlight::c
