#include "runtime/core/workspace.h"

#include <atomic>

namespace rushlight {
namespace {

// A microcontroller has no atomics of 64 bits, and no stack to spare for a Loop.
#ifdef RUSHLIGHT_BARE
constexpr bool kHasThreads = false;
#else
constexpr bool kHasThreads = true;
#endif

// Each thread takes a run of consecutive tasks, and then helps the others from the far end of theirs. So a thread can
// prefetch for its next task, tends to get the part of a tensor that it wrote in the layer before, and shares no
// counter with another until it has time to spare.
class Loop {
 public:
  Loop(const Workspace& workspace, int64_t tasks, int64_t threads, Workspace::Body body)
      : workspace_(workspace), body_(body), tasks_(tasks), runs_(std::min(threads, kMaxRuns)) {
    for (int64_t run = 0; run < runs_; ++run) {
      progress_[run].claimed.store(0, std::memory_order_relaxed);
      progress_[run].stolen.store(0, std::memory_order_relaxed);
    }
  }

  // Returns when every task has been claimed.
  void take_part(int64_t part, int thread) const {
    Worker worker{workspace_.first_worker + static_cast<size_t>(thread) * workspace_.size.per_worker};
    for (int64_t i = 0; i < runs_; ++i) {
      if (is_drained_.load(std::memory_order_relaxed)) return;
      const int64_t run = (part + i) % runs_;
      // Only looking leaves the line of a run that has ended in every reader's cache.
      const bool has_ended =
          i > 0 && progress_[run].claimed.load(std::memory_order_relaxed) >= part_of(tasks_, runs_, run).size();
      if (!has_ended && !take_run(run, worker)) return;
    }
    if (runs_ > kFewRuns) is_drained_.store(true, std::memory_order_relaxed);
  }

 private:
  static constexpr int64_t kMaxRuns = 64;  // Further threads share runs.
  static constexpr int64_t kFewRuns = 4;   // It is quicker to look at these than to tell everyone that they have ended.

  // Two cache lines, because processors fetch them in pairs.
  struct alignas(128) Progress {
    std::atomic<int64_t> claimed;
    std::atomic<int64_t> stolen;
  };

  // Whoever comes first goes forwards. Returns false if the loop must stop.
  bool take_run(int64_t run, Worker& worker) const {
    Progress& progress = progress_[run];
    const Range range = part_of(tasks_, runs_, run);
    int64_t next = -1;
    for (int64_t claim = progress.claimed++; claim < range.size(); claim = progress.claimed++) {
      if (workspace_.must_stop()) return false;
      if (claim == 0) next = range.begin;
      body_(next >= 0 ? next++ : range.end - 1 - progress.stolen++, worker);
    }
    return true;
  }

  const Workspace& workspace_;
  Workspace::Body body_;
  int64_t tasks_;
  int64_t runs_;
  mutable std::atomic<bool> is_drained_{false};
  mutable Progress progress_[kMaxRuns];
};

}  // namespace

Workspace Workspace::after(size_t bytes) const {
  Workspace rest = *this;
  rest.shared += bytes;
  rest.size.shared -= bytes;
  return rest;
}

void Workspace::parallel_for(int64_t tasks, double work, Body body) const {
  const int64_t threads = runner == nullptr || tasks <= 1 ? 1 : std::min<int64_t>(useful_workers(work), tasks);
  if (!kHasThreads || threads == 1) {
    Worker worker{first_worker};
    for (int64_t task = 0; task < tasks && !must_stop(); ++task) body(task, worker);
    return;
  }
  const Loop loop(*this, tasks, threads, body);
  const auto take_part = [](const void* context, int64_t part, int thread) {
    static_cast<const Loop*>(context)->take_part(part, thread);
  };
  runner->run(workers, threads, take_part, &loop, watchdog);
}

}  // namespace rushlight
