#include "runtime/generation/engine.h"

#include <cmath>
#include <cstring>

#include "runtime/bindings/c/generation/request.h"
#include "runtime/bindings/c/loading.h"

struct rushlight_engine {
  std::shared_ptr<rushlight::HeapAllocator> tables;  // The memory of the caller's operators.
  std::shared_ptr<rushlight::generation::Engine> engine;
};

struct rushlight_stream {
  std::shared_ptr<rushlight::HeapAllocator> tables;
  std::optional<rushlight::generation::Stream> stream;  // Until it is stopped.
  std::shared_ptr<rushlight::c::Callbacks> callbacks;
  rushlight::generation::Progress at_stop;
  bool has_logprobs = false;
  std::optional<float> logprob;  // Of the token that was read last.
  std::vector<rushlight_score> likeliest;
};

namespace rushlight::c {
namespace {

using generation::Finish;

static_assert(RUSHLIGHT_STOPPED == static_cast<int>(Finish::Stop) &&
              RUSHLIGHT_AT_MAX_TOKENS == static_cast<int>(Finish::MaxTokens) &&
              RUSHLIGHT_AT_END_OF_CONTEXT == static_cast<int>(Finish::Context));

// Writes as much of `known` as the caller's release has room for.
template <class T>
Status fill_in(T* result, const char* name, T known) {
  RL_REQUIRE(result != nullptr, InvalidArgument, "`{}` is NULL", name);
  RL_TRY(check_size(result->size, sizeof known, name, "set its field `size` first"));
  known.size = result->size;
  std::memcpy(result, &known, known.size);
  return {};
}

Status load(Source source, const rushlight_options* options, rushlight_engine** engine) {
  return hand_over(engine, [&](rushlight_engine& made) -> Status {
    RL_ASSIGN(const Opened opened, open(source, options));
    made.tables = opened.tables;
    RL_ASSIGN(made.engine, generation::Engine::load(opened.file, opened.options, opened.cache_tokens));
    return {};
  });
}

Status describe(rushlight_engine* engine, rushlight_engine_info* info) {
  RL_NOT_NULL(engine);
  const generation::Description& model = engine->engine->description();
  const generation::CacheUsage cache = engine->engine->usage();
  return fill_in(info, "info",
                 {0, model.context, model.vocabulary, model.stop_tokens.data(), model.stop_tokens.size(),
                  model.decoder_start.empty() ? 0 : 1, cache.capacity_tokens, cache.running_sequences,
                  cache.waiting_sequences, cache.used_bytes, cache.kept_bytes});
}

Status start(rushlight_engine* engine, const int32_t* prompt, size_t length, const rushlight_request* given,
             rushlight_stream& made) {
  RL_NOT_NULL(engine);
  if (length != 0) RL_NOT_NULL(prompt);
  RL_ASSIGN(ReadRequest read, read_request(engine->engine->description(), {prompt, length}, given));
  made.callbacks = read.callbacks;
  made.tables = engine->tables;
  made.has_logprobs = read.request.sampling.logprobs.has_value();
  RL_ASSIGN(auto stream, engine->engine->start(std::move(read.request)));
  made.stream.emplace(std::move(stream));
  return {};
}

Status next(rushlight_stream* stream, double timeout, int32_t* token) {
  RL_NOT_NULL(token);
  *token = -1;
  RL_NOT_NULL(stream);
  RL_REQUIRE(timeout >= 0, InvalidArgument, "expected a timeout of at least 0 seconds, got {}", timeout);
  if (!stream->stream) return {};
  RL_ASSIGN(const auto choice, stream->stream->next(timeout == 0 ? INFINITY : timeout));
  if (!choice) return {};
  *token = choice->token;
  stream->logprob = choice->logprob;
  stream->likeliest.clear();
  for (const auto& [id, score] : choice->likeliest) stream->likeliest.push_back({id, score});
  return {};
}

Status logprobs(const rushlight_stream* stream, float* logprob, const rushlight_score** likeliest, size_t* count) {
  RL_NOT_NULL(stream);
  RL_REQUIRE(stream->has_logprobs, InvalidState, "the request did not ask for logprobs");
  RL_REQUIRE(stream->logprob.has_value(), InvalidState, "no token has been read");
  if (logprob != nullptr) *logprob = *stream->logprob;
  if (likeliest != nullptr) *likeliest = stream->likeliest.data();
  if (count != nullptr) *count = stream->likeliest.size();
  return {};
}

Status progress(const rushlight_stream* stream, rushlight_progress* progress) {
  RL_NOT_NULL(stream);
  const generation::Progress now = stream->stream ? stream->stream->progress() : stream->at_stop;
  return fill_in(progress, "progress",
                 {0, static_cast<int32_t>(now.finish), now.reused_tokens, now.chosen_tokens, now.guessed_tokens,
                  now.prefill_seconds, now.decode_seconds});
}

}  // namespace
}  // namespace rushlight::c

using namespace rushlight;

rushlight_status rushlight_engine_load(const char* path, const rushlight_options* options, rushlight_engine** engine) {
  return c::to_c(c::load(path, options, engine));
}

rushlight_status rushlight_engine_load_bytes(const void* bytes, size_t size, const rushlight_options* options,
                                             rushlight_engine** engine) {
  return c::to_c(c::load(c::to_bytes(bytes, size), options, engine));
}

rushlight_status rushlight_engine_load_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                                  const rushlight_options* options, rushlight_engine** engine) {
  return c::to_c(c::load(FilePart{descriptor, offset, size}, options, engine));
}

void rushlight_engine_free(rushlight_engine* engine) { delete engine; }

const char* rushlight_engine_metadata(const rushlight_engine* engine, const char* key) {
  return engine == nullptr ? nullptr : c::metadata(engine->engine->program(), key);
}

rushlight_status rushlight_engine_describe(rushlight_engine* engine, rushlight_engine_info* info) {
  return c::to_c(c::describe(engine, info));
}

rushlight_status rushlight_engine_start(rushlight_engine* engine, const int32_t* prompt, size_t length,
                                        const rushlight_request* request, rushlight_stream** stream) {
  const auto start = [&](rushlight_stream& made) { return c::start(engine, prompt, length, request, made); };
  return c::to_c(c::hand_over(stream, start));
}

rushlight_status rushlight_stream_next(rushlight_stream* stream, double timeout, int32_t* token) {
  return c::to_c(c::next(stream, timeout, token));
}

rushlight_status rushlight_stream_logprobs(const rushlight_stream* stream, float* logprob,
                                           const rushlight_score** likeliest, size_t* count) {
  return c::to_c(c::logprobs(stream, logprob, likeliest, count));
}

void rushlight_stream_stop(rushlight_stream* stream) {
  if (stream == nullptr || !stream->stream) return;
  stream->at_stop = stream->stream->progress();
  stream->at_stop.finish = c::Finish::Stop;
  stream->stream.reset();
  if (stream->callbacks != nullptr) stream->callbacks->close();
}

void rushlight_stream_free(rushlight_stream* stream) {
  rushlight_stream_stop(stream);
  delete stream;
}

rushlight_status rushlight_stream_progress(const rushlight_stream* stream, rushlight_progress* progress) {
  return c::to_c(c::progress(stream, progress));
}
