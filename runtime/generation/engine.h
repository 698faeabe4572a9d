#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/executor/instance.h"
#include "runtime/generation/description.h"
#include "runtime/generation/request.h"

namespace rushlight::generation {

class Engine;
class Scheduler;
struct Sequence;

// The answer to one request. Destroying it frees what it holds of the cache. It keeps its engine alive.
class Stream {
 public:
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&&) = delete;
  ~Stream();

  // The next token, a stop token included, or nothing after the last. Unless one is ready, this runs steps of the
  // engine, or waits for the thread that does. It fails if a step takes over `timeout` seconds, or if `watchdog` does;
  // the stream can then be read again. After any other failure it can't.
  Result<std::optional<Choice>> next(double timeout, Watchdog* watchdog = nullptr);
  // With these two, one thread can serve many streams. `step` is as `next`, but takes nothing, and returns after one
  // step.
  Status step(double timeout, Watchdog* watchdog = nullptr);
  // Whether `next` would return at once.
  bool is_ready() const;
  Progress progress() const;
  // Ends it now. Another thread may be reading it, and gets nothing more.
  void close();

 private:
  friend class Engine;
  Stream(std::shared_ptr<Engine> engine, std::shared_ptr<Sequence> sequence);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Sequence> sequence_;
};

// Generates tokens for any number of sequences. Any thread may use it. It has no thread of its own: whoever reads a
// stream runs the steps, for all sequences.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  // `cache_tokens` is how many tokens all sequences may hold together; 0 for the default.
  static Result<std::shared_ptr<Engine>> load(std::shared_ptr<const ProgramFile> file, const InstanceOptions& options,
                                              size_t cache_tokens = 0);
  ~Engine();

  const Program& program() const { return file_->program(); }
  const Description& description() const { return description_; }
  // Checks the request, and computes nothing.
  Result<Stream> start(Request request);
  CacheUsage usage();

 private:
  friend class Stream;
  using Guard = std::unique_lock<std::mutex>;

  Engine(std::shared_ptr<const ProgramFile> file, const InstanceOptions& options, size_t cache_tokens,
         Description description);
  Status make_scheduler();
  Status check(const Request& request) const;
  Guard lock();
  Result<std::optional<Choice>> next(Sequence& sequence, double timeout, Watchdog* watchdog);
  bool is_ready(const Sequence& sequence) const;
  Status advance(Guard& guard, Sequence& sequence, double timeout, Watchdog* watchdog);
  Status step(Guard& guard, double timeout, Watchdog* watchdog);
  Status wait_for_step(Guard& guard, double timeout, Watchdog* watchdog);
  void drop(Sequence& sequence);

  std::shared_ptr<const ProgramFile> file_;
  InstanceOptions options_;
  size_t cache_tokens_;
  Description description_;

  // It guards the rest, and is never held during a run or while a guide's code runs.
  std::mutex mutex_;
  std::condition_variable step_ended_;
  std::unique_ptr<Scheduler> scheduler_;
  std::thread::id stepper_;  // The thread that is running a step, if any is.
  uint64_t steps_ = 0;
  uint32_t epoch_ = 0;  // How many schedulers were given up in forked children.

  Lock renewal_;
  std::atomic<uint32_t> forks_seen_ = fork_count();
};

}  // namespace rushlight::generation
