#include "runtime/generation/engine.h"

#include <chrono>
#include <new>
#include <utility>

#include "runtime/generation/paged_cache.h"
#include "runtime/generation/scheduler.h"
#include "runtime/generation/state_cache.h"

namespace rushlight::generation {
namespace {

// The reader's reasons to stop a step. They are no fault of any sequence in it.
class Patience final : public Watchdog {
 public:
  Patience(double timeout, Watchdog* other) : deadline_(timeout), other_(other) {}

  Status poll() override {
    Status status = other_ == nullptr ? Status() : other_->poll();
    if (status.ok()) status = deadline_.poll();
    has_ended_ = has_ended_ || !status.ok();
    return status;
  }
  bool must_stop() override { return deadline_.must_stop() || (other_ != nullptr && other_->must_stop()); }
  bool has_ended() const { return has_ended_; }

 private:
  Deadline deadline_;
  Watchdog* other_;
  bool has_ended_ = false;
};

}  // namespace

Stream::Stream(std::shared_ptr<Engine> engine, std::shared_ptr<Sequence> sequence)
    : engine_(std::move(engine)), sequence_(std::move(sequence)) {}

Stream::~Stream() {
  if (engine_ != nullptr) close();
}

void Stream::close() { engine_->drop(*sequence_); }

Result<std::optional<Choice>> Stream::next(double timeout, Watchdog* watchdog) {
  return engine_->next(*sequence_, timeout, watchdog);
}

Status Stream::step(double timeout, Watchdog* watchdog) {
  Engine::Guard guard = engine_->lock();
  return engine_->is_ready(*sequence_) ? Status() : engine_->advance(guard, *sequence_, timeout, watchdog);
}

bool Stream::is_ready() const {
  const Engine::Guard guard = engine_->lock();
  return engine_->is_ready(*sequence_);
}

Progress Stream::progress() const {
  const Engine::Guard guard = engine_->lock();
  Progress progress = sequence_->progress;
  if (sequence_->unread.empty()) progress.finish = sequence_->finish;
  return progress;
}

Engine::Engine(std::shared_ptr<const ProgramFile> file, const InstanceOptions& options, size_t cache_tokens,
               Description description)
    : file_(std::move(file)), options_(options), cache_tokens_(cache_tokens), description_(std::move(description)) {}

Engine::~Engine() = default;

Result<std::shared_ptr<Engine>> Engine::load(std::shared_ptr<const ProgramFile> file, const InstanceOptions& options,
                                             size_t cache_tokens) {
  RL_ASSIGN(Description description, read_description(file->program()));
  std::shared_ptr<Engine> engine(new Engine(std::move(file), options, cache_tokens, std::move(description)));
  RL_TRY(engine->make_scheduler());
  return engine;
}

Status Engine::make_scheduler() {
  const bool has_pages = description_.cache == CacheKind::Pages;
  RL_REQUIRE(!has_pages || description_.decoder_start.empty(), InvalidProgram,
             "the file says both that it has an encoder and that its cache has pages");
  RL_ASSIGN(std::unique_ptr<Cache> cache,
            (has_pages ? make_paged_cache : make_state_cache)(file_, description_, options_, cache_tokens_));
  scheduler_ = std::make_unique<Scheduler>(description_, std::move(cache));
  return {};
}

Status Engine::check(const Request& request) const {
  const Description& model = description_;
  RL_REQUIRE(!request.prompt.empty(), InvalidArgument, "the prompt is empty");
  RL_REQUIRE(request.prompt.size() <= model.context, InvalidArgument,
             "the prompt has {} tokens, but the file's context holds {}: shorten it, or export with a larger context",
             request.prompt.size(), model.context);
  for (const Token token : request.prompt) {
    RL_REQUIRE(token >= 0, InvalidArgument, "{} is not the id of a token", token);
    RL_REQUIRE(model.vocabulary == 0 || static_cast<size_t>(token) < model.vocabulary, InvalidArgument,
               "{} is not the id of a token: the model has {}", token, model.vocabulary);
  }
  RL_REQUIRE(request.source || model.decoder_start.empty(), InvalidArgument, "the model's encoder needs a source");
  if (!request.source) return {};
  RL_REQUIRE(!model.decoder_start.empty(), InvalidArgument, "the model has no encoder to take a source");
  RL_ASSIGN(const MethodMeta encode, program().method_meta("encode"));
  RL_ASSIGN(const TensorInfo most, encode.input_tensor(0));
  const Tensor& source = *request.source;
  bool fits = source.dtype() == most.dtype && source.rank() == most.sizes.size() && source.data() != nullptr;
  for (int axis = 0; fits && axis < source.rank(); ++axis) fits = source.size(axis) <= most.sizes[axis];
  RL_REQUIRE(fits, InvalidArgument, "the model's encoder takes up to {}{}, got {}", most.dtype, most.sizes, source);
  return {};
}

Result<Stream> Engine::start(Request request) {
  RL_TRY(check(request));
  RL_ASSIGN(Sampler sampler, Sampler::make(request.sampling, description_.stop_tokens));
  auto sequence = std::make_shared<Sequence>(description_, std::move(request), std::move(sampler));
  const Guard guard = lock();
  if (scheduler_ == nullptr) RL_TRY(make_scheduler());
  sequence->epoch = epoch_;
  if (!sequence->is_over()) scheduler_->add(sequence);
  return Stream(shared_from_this(), sequence);
}

CacheUsage Engine::usage() {
  const Guard guard = lock();
  return scheduler_ == nullptr ? CacheUsage() : scheduler_->usage();
}

// A forked child has lost the threads that held the mutex or waited. If one of them was at work, the scheduler may be
// in any state, so it is left where it is.
Engine::Guard Engine::lock() {
  if (forks_seen_ == fork_count()) return Guard(mutex_);
  constexpr int64_t kMoment = 1'000'000;
  while (!renewal_.try_lock_for(kMoment)) continue;
  if (forks_seen_ != fork_count()) {
    const bool is_foreign = stepper_ != std::thread::id() && stepper_ != std::this_thread::get_id();
    if (!Guard(mutex_, std::try_to_lock) || is_foreign) {
      [[maybe_unused]] const Scheduler* const abandoned = scheduler_.release();
      stepper_ = {};
      ++epoch_;
    }
    new (&mutex_) std::mutex();
    new (&step_ended_) std::condition_variable();
    forks_seen_ = fork_count();
  }
  renewal_.unlock();
  return Guard(mutex_);
}

Result<std::optional<Choice>> Engine::next(Sequence& sequence, double timeout, Watchdog* watchdog) {
  Guard guard = lock();
  RL_REQUIRE(sequence.epoch == epoch_, InvalidState, "the process forked while another thread was generating");
  while (!is_ready(sequence)) RL_TRY(advance(guard, sequence, timeout, watchdog));
  if (sequence.is_dropped) return std::optional<Choice>();
  if (sequence.unread.empty()) {
    RL_TRY(sequence.failure.status());
    return std::optional<Choice>();
  }
  std::optional<Choice> choice = std::move(sequence.unread.front());
  sequence.unread.pop_front();
  return choice;
}

bool Engine::is_ready(const Sequence& sequence) const {
  return sequence.epoch != epoch_ || !sequence.unread.empty() || sequence.is_over() || sequence.is_dropped;
}

Status Engine::advance(Guard& guard, Sequence& sequence, double timeout, Watchdog* watchdog) {
  RL_REQUIRE(stepper_ != std::this_thread::get_id(), InvalidState, "a stream cannot be read from within a step");
  ++sequence.readers;
  const bool is_free = stepper_ == std::thread::id();
  const Status status = is_free ? step(guard, timeout, watchdog) : wait_for_step(guard, timeout, watchdog);
  --sequence.readers;
  return status;
}

// Fails only if the reader ran out of patience.
Status Engine::step(Guard& guard, double timeout, Watchdog* watchdog) {
  Step step = scheduler_->plan();
  Patience patience(timeout, watchdog);
  stepper_ = std::this_thread::get_id();
  guard.unlock();
  const Status outcome = scheduler_->run(step, patience);
  const Failure interruption(patience.has_ended() ? outcome : Status());
  guard = lock();
  scheduler_->conclude(step, outcome, patience.has_ended());
  std::vector<std::shared_ptr<Sequence>> ended = scheduler_->sweep();
  stepper_ = {};
  ++steps_;
  guard.unlock();
  step_ended_.notify_all();
  ended.clear();  // Their guides may go with them.
  guard = lock();
  return interruption.status();
}

Status Engine::wait_for_step(Guard& guard, double timeout, Watchdog* watchdog) {
  constexpr std::chrono::milliseconds kBetweenPolls(50);
  Patience patience(timeout, watchdog);
  const uint64_t before = steps_;
  const auto has_ended = [&] { return steps_ != before; };
  // ThreadSanitizer knows the wait on the system clock, but not the one on the steady clock.
  while (!step_ended_.wait_until(guard, std::chrono::system_clock::now() + kBetweenPolls, has_ended)) {
    guard.unlock();
    const Status status = patience.poll();
    guard = lock();
    RL_TRY(status);
  }
  return {};
}

void Engine::drop(Sequence& sequence) {
  std::vector<std::shared_ptr<Sequence>> ended;  // They outlast the guard, for the sake of their guides.
  const Guard guard = lock();
  sequence.is_dropped = true;
  if (sequence.epoch == epoch_ && stepper_ == std::thread::id()) ended = scheduler_->sweep();
}

}  // namespace rushlight::generation
