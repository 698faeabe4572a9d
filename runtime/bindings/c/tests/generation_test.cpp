// The engine's C API, mostly through its C++ wrapper. The oracle is the file's own `forward`.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "runtime/api/rushlight.hpp"
#include "runtime/bindings/c/tests/expect_error.h"

namespace {

using rushlight::Engine;
using rushlight::Request;
using rushlight::Stream;
using Tokens = std::vector<int32_t>;

// The ABI, with addresses of 64 bits or of 32.
constexpr size_t kWord = sizeof(void*);
static_assert(offsetof(rushlight_options, cache_tokens) == 8 * kWord && sizeof(rushlight_score) == 8);
static_assert(offsetof(rushlight_request, speculate) == 88 && offsetof(rushlight_request, user) == 112 + 7 * kWord);
static_assert(offsetof(rushlight_engine_info, has_encoder) == 5 * kWord &&
              offsetof(rushlight_engine_info, kept_bytes) == 10 * kWord);
static_assert(offsetof(rushlight_progress, reused_tokens) == 2 * kWord &&
              offsetof(rushlight_progress, decode_seconds) == 16 + 4 * kWord);

constexpr int32_t kEnd = 256;
constexpr size_t kContext = 32;
const Tokens kPrompt = {5, 6, 7};

const char* path() { return std::getenv("LANGUAGE_MODEL"); }

std::vector<float> logits_after(const Tokens& tokens) {
  const std::vector<int64_t> ids(tokens.begin(), tokens.end());
  const int64_t start = 0;
  const rushlight::Value logits =
      rushlight::Module(path()).run("forward", {{ids, {1, static_cast<int64_t>(ids.size())}}, {&start, {}}})[0];
  return {logits.data<float>(), logits.data<float>() + logits.numel()};
}

Tokens likeliest_after(Tokens tokens, size_t count) {
  Tokens answer;
  while (answer.size() < count && (answer.empty() || answer.back() != kEnd)) {
    const std::vector<float> logits = logits_after(tokens);
    answer.push_back(static_cast<int32_t>(std::max_element(logits.begin(), logits.end()) - logits.begin()));
    tokens.push_back(answer.back());
  }
  return answer;
}

Request greedy(int64_t max_tokens) {
  Request request;
  request.temperature = 0;
  request.max_tokens = max_tokens;
  return request;
}

TEST(Engine, GivesTheTokensOfForward) {
  std::ifstream file(path(), std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  // The engine is gone before the stream is read.
  Stream stream = Engine(bytes.data(), bytes.size()).start(kPrompt, greedy(8));
  EXPECT_EQ(stream.progress().finish, RUSHLIGHT_UNFINISHED);
  EXPECT_EQ(stream.rest(), likeliest_after(kPrompt, 8));
  EXPECT_EQ(stream.next(), std::nullopt);
  EXPECT_EQ(stream.progress().finish, RUSHLIGHT_AT_MAX_TOKENS);
  EXPECT_EQ(stream.progress().chosen_tokens, 8U);
}

TEST(Engine, DescribesItsFile) {
  rushlight::Options options;
  options.cache_tokens = 4 * kContext;
  const Engine engine(path(), options);
  const rushlight_engine_info info = engine.describe();
  EXPECT_EQ(info.context, kContext);
  EXPECT_EQ(Tokens(info.stop_tokens, info.stop_tokens + info.num_stop_tokens), Tokens{kEnd});
  EXPECT_EQ(info.has_encoder, 0);
  EXPECT_EQ(info.cache_tokens, 4 * kContext);
  EXPECT_NE(engine.metadata("rushlight.tokenizer").value().find("<|end|>"), std::string::npos);
  EXPECT_EQ(engine.metadata("absent"), std::nullopt);
}

TEST(Engine, ServesManyThreadsAsItServesOne) {
  Engine engine(path());
  std::vector<Tokens> answers(8);
  std::vector<std::thread> threads;
  for (int32_t i = 0; i < 8; ++i) {
    threads.emplace_back([&, i] { answers[i] = engine.start({i, 6, 7}, greedy(12)).rest(); });
  }
  for (std::thread& thread : threads) thread.join();
  for (int32_t i = 0; i < 8; ++i) EXPECT_EQ(answers[i], Engine(path()).start({i, 6, 7}, greedy(12)).rest());
}

TEST(Stream, FreesItsCacheWhenStoppedOrDestroyed) {
  Engine engine(path());
  for (const bool stops : {false, true}) {
    std::optional<Stream> stream = engine.start(kPrompt, greedy(20));
    stream->next();
    EXPECT_EQ(engine.describe().running_streams, 1U);
    EXPECT_GT(engine.describe().used_bytes, 0U);
    stops ? stream->stop() : stream.reset();
    EXPECT_EQ(engine.describe().running_streams, 0U);
    EXPECT_EQ(engine.describe().used_bytes, 0U);
    if (!stops) continue;
    EXPECT_EQ(stream->next(), std::nullopt);
    EXPECT_EQ(stream->progress().finish, RUSHLIGHT_STOPPED);
    EXPECT_GE(stream->progress().chosen_tokens, 1U);
  }
}

TEST(Stream, EndsAtAStopTokenOrWithTheContext) {
  Engine engine(path());
  Request request = greedy(RUSHLIGHT_UNSET);
  request.min_tokens = kContext;
  Stream whole = engine.start(kPrompt, request);
  const Tokens answer = whole.rest();
  ASSERT_EQ(answer.size(), kContext + 1 - kPrompt.size());
  EXPECT_EQ(whole.progress().finish, RUSHLIGHT_AT_END_OF_CONTEXT);

  request.stop_tokens = &answer[2];
  request.num_stop_tokens = 1;
  Stream stopped = engine.start(kPrompt, request);
  EXPECT_EQ(stopped.rest(), Tokens(answer.begin(), std::find(answer.begin(), answer.end(), answer[2]) + 1));
  EXPECT_EQ(stopped.progress().finish, RUSHLIGHT_STOPPED);
}

TEST(Request, EachWayToNarrowSamplingCanLeaveTheLikeliestAlone) {
  Engine engine(path());
  Request hot = greedy(8);
  hot.temperature = 100;
  hot.seed = 1;
  const Tokens sampled = engine.start(kPrompt, hot).rest();
  EXPECT_EQ(engine.start(kPrompt, hot).rest(), sampled);
  const Tokens expected = likeliest_after(kPrompt, 8);
  EXPECT_NE(sampled, expected);
  std::vector<Request> narrow(3, hot);
  narrow[0].top_k = 1;
  narrow[1].top_p = 1e-9;
  narrow[2].min_p = 1;
  for (const Request& request : narrow) EXPECT_EQ(engine.start(kPrompt, request).rest(), expected);
}

TEST(Request, EachPenaltyCanOutweighABias) {
  Engine engine(path());
  const rushlight_score bias = {9, 100};
  Request biased = greedy(2);
  biased.logit_bias = &bias;
  biased.num_logit_bias = 1;
  EXPECT_EQ(engine.start(kPrompt, biased).rest(), (Tokens{9, 9}));
  std::vector<Request> penalized(3, biased);
  penalized[0].presence_penalty = 200;
  penalized[1].frequency_penalty = 200;
  penalized[2].no_repeat_ngram_size = 1;
  for (const Request& request : penalized) {
    const Tokens answer = engine.start(kPrompt, request).rest();
    EXPECT_TRUE(answer.at(0) == 9 && answer.at(1) != 9);
  }
}

TEST(Stream, HasTheModelsLogProbabilities) {
  Engine engine(path());
  Request request = greedy(1);
  expect_error(RUSHLIGHT_INVALID_STATE, "did not ask", [&] { engine.start(kPrompt, request).logprob(); });
  request.logprobs = 3;
  Stream stream = engine.start(kPrompt, request);
  expect_error(RUSHLIGHT_INVALID_STATE, "no token has been read", [&] { stream.logprob(); });
  const int32_t token = stream.next().value();
  const std::vector<float> logits = logits_after(kPrompt);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit);
  const std::vector<rushlight_score> likeliest = stream.likeliest();
  ASSERT_EQ(likeliest.size(), 3U);
  EXPECT_EQ(likeliest[0].token, token);
  EXPECT_EQ(likeliest[0].value, stream.logprob());
  for (const auto& [id, value] : likeliest) EXPECT_NEAR(value, logits[id] - std::log(total), 1e-4);
}

TEST(Request, CallbacksSteerOneStream) {
  Engine engine(path());
  Tokens accepted;
  Request counting = greedy(8);
  counting.user = &accepted;
  counting.mask = [](uint32_t* allowed, size_t num_words, void* user) -> const char* {
    for (size_t i = 0; i < num_words; ++i) allowed[i] &= i == 1 ? 1U << static_cast<Tokens*>(user)->size() : 0;
    return nullptr;
  };
  counting.accept = [](int32_t token, void* user) {
    static_cast<Tokens*>(user)->push_back(token);
    return token == 34 ? 1 : 0;
  };
  Request failing = greedy(8);
  failing.mask = [](uint32_t*, size_t, void*) { return "no way on"; };

  Stream guided = engine.start(kPrompt, counting);
  Stream failed = engine.start(kPrompt, failing);
  EXPECT_EQ(engine.start(kPrompt, greedy(8)).rest(), likeliest_after(kPrompt, 8));
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "no way on", [&] { failed.next(); });
  EXPECT_EQ(guided.rest(), (Tokens{32, 33, 34}));
  EXPECT_EQ(accepted, (Tokens{32, 33, 34}));
  EXPECT_EQ(guided.progress().finish, RUSHLIGHT_STOPPED);
}

TEST(Request, CallbacksEndWithTheirStream) {
  Engine engine(path());
  std::atomic<bool> is_done = false;
  std::thread reader([&] {
    while (!is_done) engine.start(kPrompt, greedy(20)).rest();
  });
  std::vector<int> calls(20);
  std::vector<int> calls_at_the_end;
  for (int& count : calls) {
    Request request = greedy(20);
    request.user = &count;
    request.accept = [](int32_t, void* user) { return ++*static_cast<int*>(user) < 0 ? 1 : 0; };
    engine.start(kPrompt, request).next();
    calls_at_the_end.push_back(count);
  }
  is_done = true;
  reader.join();
  EXPECT_EQ(calls, calls_at_the_end);
}

TEST(Engine, GivesAnEncoderThePromptOrTheSource) {
  Engine engine(std::getenv("ENCODER_DECODER"));
  EXPECT_EQ(engine.describe().has_encoder, 1);
  const std::vector<int64_t> source(kPrompt.begin(), kPrompt.end());
  const rushlight::Value tensor(source, {1, 3});
  const int64_t start = 0;
  const int64_t first = kEnd;
  rushlight::Module module(std::getenv("ENCODER_DECODER"));
  module.run("encode", {tensor});
  const rushlight::Value logits = module.run("forward", {{&first, {1, 1}}, {&start, {}}})[0];

  Request request = greedy(4);
  request.min_tokens = 4;
  request.logprobs = 2;
  Stream stream = engine.start(kPrompt, request);
  stream.next();
  const std::vector<rushlight_score> best = stream.likeliest();
  const float gap = logits.data<float>()[best[0].token] - logits.data<float>()[best[1].token];
  EXPECT_NEAR(best[0].value - best[1].value, gap, 1e-4);

  const Tokens answer = engine.start(kPrompt, request).rest();
  ASSERT_EQ(answer.size(), 4U);
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "no source", [&] { engine.start({}, request); });
  request.source = &tensor.raw();
  EXPECT_EQ(engine.start({}, request).rest(), answer);
  request.max_tokens = 3;
  EXPECT_EQ(engine.start({answer[0]}, request).rest(), Tokens(answer.begin() + 1, answer.end()));
}

TEST(Request, OfAnOlderReleaseHasTheDefaultsOfLaterFields) {
  Request request = greedy(4);
  request.size = offsetof(rushlight_request, top_k);
  request.top_p = 7;
  Stream stream = Engine(path()).start(kPrompt, request);
  EXPECT_EQ(stream.rest(), likeliest_after(kPrompt, 4));
  rushlight_progress progress = {};
  progress.size = offsetof(rushlight_progress, chosen_tokens);
  ASSERT_EQ(rushlight_stream_progress(stream.get(), &progress), RUSHLIGHT_OK);
  EXPECT_EQ(progress.finish, RUSHLIGHT_AT_MAX_TOKENS);
  EXPECT_EQ(progress.chosen_tokens, 0U);
}

TEST(Engine, ExplainsWhatItRefuses) {
  EXPECT_THROW(Engine(std::getenv("ACCUMULATOR")), rushlight::Error);
  Engine engine(path());
  const auto expect_refusal = [&](const std::string& words, const auto& change) {
    Request request;
    change(request);
    expect_error(RUSHLIGHT_INVALID_ARGUMENT, words, [&] { engine.start(kPrompt, request); });
  };
  const rushlight_value no_data = {};
  expect_refusal("RUSHLIGHT_DEFAULT_REQUEST", [](Request& r) { r.size = 0; });
  expect_refusal("max_tokens to be 0 or more, got -2", [](Request& r) { r.max_tokens = -2; });
  expect_refusal("temperature", [](Request& r) { r.temperature = NAN; });
  expect_refusal("repetition_penalty", [](Request& r) { r.repetition_penalty = 0; });
  expect_refusal("logit_bias` is NULL", [](Request& r) { r.num_logit_bias = 1; });
  expect_refusal("stop_tokens` is NULL", [](Request& r) { r.num_stop_tokens = 1; });
  expect_refusal("a tensor with data", [&](Request& r) { r.source = &no_data; });
  for (const Tokens& prompt : {Tokens(), Tokens{-1}, Tokens(kContext + 1)}) {
    EXPECT_THROW(engine.start(prompt), rushlight::Error);
  }
  expect_error(RUSHLIGHT_INVALID_ARGUMENT, "timeout", [&] { engine.start(kPrompt).next(-1); });

  int32_t token = 0;
  rushlight_stream* stream = nullptr;
  rushlight_engine_info info = {};
  EXPECT_EQ(rushlight_engine_describe(engine.get(), &info), RUSHLIGHT_INVALID_ARGUMENT);
  info.size = sizeof info + 8;
  EXPECT_EQ(rushlight_engine_describe(engine.get(), &info), RUSHLIGHT_NOT_SUPPORTED);
  EXPECT_EQ(rushlight_engine_start(engine.get(), nullptr, 1, nullptr, &stream), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_engine_start(nullptr, &token, 1, nullptr, &stream), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(rushlight_stream_next(nullptr, 0, &token), RUSHLIGHT_INVALID_ARGUMENT);
  EXPECT_EQ(token, -1);
  rushlight_set_error(rushlight_error());
  EXPECT_STREQ(rushlight_error(), "`stream` is NULL");
}

}  // namespace
