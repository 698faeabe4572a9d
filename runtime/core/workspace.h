#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "runtime/core/function_ref.h"
#include "runtime/core/range.h"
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

// Bytes of working memory, which last for one call. They have 64 bits everywhere, so that a need which is too large for
// the address space fails in make_workspace, and does not wrap on its way there.
struct Scratch {
  uint64_t shared = 0;
  uint64_t per_worker = 0;

  Scratch max(Scratch other) const { return {std::max(shared, other.shared), std::max(per_worker, other.per_worker)}; }
};

// Bytes for that many floats, in whole cache lines.
constexpr uint64_t float_bytes(int64_t count) { return static_cast<uint64_t>(round_up(count, 16)) * sizeof(float); }

// What a thread keeps from task to task of one loop.
struct Worker {
  float* floats() const { return reinterpret_cast<float*>(scratch); }

  std::byte* scratch;
  int64_t memo = -1;  // For the loop's body to note what it left in `scratch`.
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

  // The same without the first bytes of the shared scratch.
  Workspace after(size_t bytes) const;

  // How many threads that many multiply-adds can keep busy. Handing out work costs about a microsecond, in which a core
  // does 100,000.
  int useful_workers(double work) const { return static_cast<int>(std::clamp<double>(work / 150'000, 1, workers)); }

  // The runtime's one parallel loop. Calls body(task, worker) for each of [0, tasks), which come to `work`
  // multiply-adds, unless the run must stop. Results must not depend on which worker takes which task.
  using Body = FunctionRef<void(int64_t task, Worker& worker)>;
  void parallel_for(int64_t tasks, double work, Body body) const;
  void parallel_for(int64_t tasks, Body body) const { parallel_for(tasks, INFINITY, body); }
};

}  // namespace rushlight
