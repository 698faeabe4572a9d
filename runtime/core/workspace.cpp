#include "runtime/core/workspace.h"

#include <atomic>

namespace rushlight {

Workspace Workspace::after(size_t bytes) const {
  Workspace rest = *this;
  rest.shared += bytes;
  rest.size.shared -= bytes;
  return rest;
}

// Each thread takes a run of consecutive tasks, and then helps the others from the far end of theirs. So a thread can
// prefetch for its next task, and tends to get the part of a tensor that it wrote in the layer before.
void Workspace::parallel_for(int64_t tasks, double work, Body body) const {
  constexpr int64_t kMaxRuns = 64;
  const int64_t runs = runner == nullptr || tasks <= 1 ? 1 : std::min<int64_t>({useful_workers(work), tasks, kMaxRuns});
  if (runs == 1) {
    Worker worker{first_worker};
    for (int64_t task = 0; task < tasks && !must_stop(); ++task) body(task, worker);
    return;
  }
  struct alignas(128) Progress {
    std::atomic<int64_t> claimed;
    std::atomic<int64_t> stolen;
  } progress[kMaxRuns];
  for (int64_t run = 0; run < runs; ++run) {
    progress[run].claimed.store(0, std::memory_order_relaxed);
    progress[run].stolen.store(0, std::memory_order_relaxed);
  }
  const auto take_runs = [this, &progress, tasks, runs, body](int64_t own, int thread) {
    Worker worker{first_worker + static_cast<size_t>(thread) * size.per_worker};
    for (int64_t i = 0; i < runs; ++i) {
      const int64_t run = (own + i) % runs;
      const Range range = part_of(tasks, runs, run);
      for (int64_t next = range.begin; progress[run].claimed++ < range.size(); ++next) {
        if (must_stop()) return;
        body(run == own ? next : range.end - 1 - progress[run].stolen++, worker);
      }
    }
  };
  const auto trampoline = [](const void* context, int64_t own, int thread) {
    (*static_cast<decltype(&take_runs)>(context))(own, thread);
  };
  runner->run(workers, runs, trampoline, &take_runs, watchdog);
}

}  // namespace rushlight
