#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/core/watchdog.h"

namespace rushlight {

struct Generator;

// Where tasks run. platform/ has the process's pool; an embedder may bring another, or none.
class TaskRunner {
 public:
  using Task = void (*)(const void* context, int64_t task, int worker);
  // Calls `task` once for each of [0, tasks) and returns when all have ended. `worker` is below
  // `workers`, and no two calls that overlap in time have the same one. While the caller waits for the others it keeps
  // asking `watchdog`, if there is one, since some reasons to stop show only on its thread.
  virtual void run(int workers, int64_t tasks, Task task, const void* context, Watchdog* watchdog) = 0;

 protected:
  ~TaskRunner() = default;
};

// Bytes of working memory, which last for one call.
struct Scratch {
  size_t shared = 0;
  size_t per_worker = 0;

  Scratch max(Scratch other) const { return {std::max(shared, other.shared), std::max(per_worker, other.per_worker)}; }
};

// The threads and the scratch memory that a computation may use. All of that memory is aligned to 64 bytes.
struct Workspace {
  TaskRunner* runner = nullptr;
  int workers = 1;
  Scratch size;
  std::byte* shared = nullptr;
  std::byte* first_worker = nullptr;  // `workers` blocks of size.per_worker, which is a multiple of 64.
  Generator* generator = nullptr;     // Random operators fail without one.
  Watchdog* watchdog = nullptr;

  // Long loops ask this, and then leave their work undone. So what they write must never serve as an address unchecked.
  bool must_stop() const { return watchdog != nullptr && watchdog->must_stop(); }

  std::byte* of_worker(int worker) const { return first_worker + static_cast<size_t>(worker) * size.per_worker; }

  // Calls body(task, worker) for each of [0, tasks). Results must not depend on which worker takes which task.
  template <class Body>
  void parallel_for(int64_t tasks, const Body& body) const {
    if (runner == nullptr || workers == 1 || tasks <= 1) {
      for (int64_t task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    const auto trampoline = [](const void* context, int64_t task, int worker) {
      (*static_cast<const Body*>(context))(task, worker);
    };
    runner->run(workers, tasks, trampoline, &body, watchdog);
  }
};

}  // namespace rushlight
