#include "runtime/platform/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "runtime/platform/shares.h"
#include "runtime/platform/system.h"
#include "runtime/platform/thread_count.h"
#include "runtime/platform/waiter.h"

namespace rushlight {
namespace {

// Two lines, because processors fetch them in pairs.
constexpr size_t kSeparation = 128;
// How many workers each passes a job on to. With 64 workers, the last is three steps from the caller.
constexpr int kBranches = 4;

struct Seat;

// Worker w has tasks w, w + workers, and so on, and the workers from kBranches * w + 1 are its children.
struct alignas(kSeparation) Job {
  TaskRunner::Task task;
  const void* context;
  int64_t tasks;
  int workers;
  Seat* seats;  // Of the workers from 1.
  Waiter* caller;

  Range children_of(int worker) const {
    return {kBranches * worker + 1, std::min(kBranches * (worker + 1) + 1, workers)};
  }
};

// One of the pool's threads. It watches a line of its own, so a job disturbs only those that it needs. Its parent takes
// back a job that it has not begun, so nobody waits for a thread that is asleep, descheduled or busy.
struct alignas(kSeparation) Seat {
  static constexpr uintptr_t kIdle = 0;
  static constexpr uintptr_t kBegun = 1;

  std::atomic<uintptr_t> state{kIdle};  // Or a job's address, with kBegun once the thread has taken it.
  std::atomic<bool> has_thread{false};
  Waiter waiter;
};

// What a thread has to do with the pool.
struct Visit {
  int stays = 0;
  int place = -1;  // Among the callers.
  bool is_working = false;
};

thread_local Visit visit;

void* serve(void* seat);

// Leaves `has_thread` false if the system has no more threads to give. Those that exist then do the work.
void start_thread(Seat& seat) {
  if (seat.has_thread.load(std::memory_order_relaxed) || seat.has_thread.exchange(true)) return;
  if (!start_detached_thread(serve, &seat)) seat.has_thread = false;
}

// Fails if the seat still has a job from before the shares changed.
bool offer(const Job& job, Seat& seat) {
  uintptr_t expected = Seat::kIdle;
  if (!seat.state.compare_exchange_strong(expected, reinterpret_cast<uintptr_t>(&job))) return false;
  start_thread(seat);
  seat.waiter.wake();
  return true;
}

bool take_back(const Job& job, Seat& seat) {
  auto expected = reinterpret_cast<uintptr_t>(&job);
  return seat.state.load(std::memory_order_relaxed) == expected &&
         seat.state.compare_exchange_strong(expected, Seat::kIdle);
}

void run_tasks(const Job& job, int owner, int worker) {
  for (int64_t task = owner; task < job.tasks; task += job.workers) job.task(job.context, task, worker);
}

// Runs the tasks of an absent worker and of all below it.
void stand_in(const Job& job, int absent, int worker) {
  run_tasks(job, absent, worker);
  const Range children = job.children_of(absent);
  for (auto child = static_cast<int>(children.begin); child < children.end; ++child) stand_in(job, child, worker);
}

// Returns when the tasks of this worker and of all below it have ended.
void work(const Job& job, int worker, Waiter& waiter, Watchdog* watchdog) {
  const Range children = job.children_of(worker);
  const auto seat = [&](int i) -> Seat& { return job.seats[children.begin + i - 1]; };
  bool is_offered[kBranches] = {};
  for (int i = 0; i < children.size(); ++i) is_offered[i] = offer(job, seat(i));
  run_tasks(job, worker, worker);
  for (int i = 0; i < children.size(); ++i) {
    if (!is_offered[i] || take_back(job, seat(i))) stand_in(job, static_cast<int>(children.begin) + i, worker);
  }
  const uintptr_t begun = reinterpret_cast<uintptr_t>(&job) | Seat::kBegun;
  for (int i = 0; i < children.size(); ++i) waiter.wait([&] { return seat(i).state != begun; }, watchdog);
}

void* serve(void* seat) {
  Seat& own = *static_cast<Seat*>(seat);
  visit.is_working = true;
  for (;;) {
    uintptr_t offered = Seat::kIdle;
    own.waiter.wait([&] { return (offered = own.state) != Seat::kIdle; });
    if (!own.state.compare_exchange_strong(offered, offered | Seat::kBegun)) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address shares a word with a flag.
    const Job& job = *reinterpret_cast<const Job*>(offered);
    const int worker = static_cast<int>(&own - job.seats) + 1;
    const int parent = (worker - 1) / kBranches;
    Waiter& parents = parent == 0 ? *job.caller : job.seats[parent - 1].waiter;
    work(job, worker, own.waiter, nullptr);
    own.state = Seat::kIdle;  // The job may now be gone.
    parents.wake();
  }
}

// The threads that are using the pool, and how many workers each wants. It changes only when one comes or goes, and
// each works its own share out from it. Two may briefly disagree, which costs one of them a helper for one job.
class Callers {
 public:
  // Returns a place, or -1 if there is none.
  int enter(int workers) {
    for (int place = 0; place < kMaxWorkers; ++place) {
      if (int absent = 0; wanted_[place] != 0 || !wanted_[place].compare_exchange_strong(absent, workers)) continue;
      for (int used = used_; used <= place && !used_.compare_exchange_weak(used, place + 1);) {
      }
      return place;
    }
    return -1;
  }

  void leave(int place) { wanted_[place] = 0; }

  Range helpers_at(int place, int workers) {
    if (wanted_[place].load(std::memory_order_relaxed) != workers) wanted_[place] = workers;
    int wanted[kMaxWorkers];
    const int used = used_;
    int most = 0;
    int total = 0;
    for (int i = 0; i < used; ++i) {
      wanted[i] = wanted_[i].load(std::memory_order_relaxed);
      most = std::max(most, wanted[i]);
      total += wanted[i];
    }
    if (total == workers) return {0, workers - 1};
    // Counting the cores reads files, which a lone caller is spared.
    if (cores_ == 0) cores_ = std::min(default_thread_count(), kMaxWorkers);
    return helpers_of(place, {wanted, static_cast<size_t>(used)}, std::max<int>(cores_, most));
  }

 private:
  std::atomic<int> cores_{0};
  std::atomic<int> used_{0};  // No later place was ever taken.
  std::atomic<int> wanted_[kMaxWorkers] = {};
};

struct Pool {
  Callers callers;
  struct alignas(kSeparation) {
    Waiter waiter;
  } places[kMaxWorkers];
  Seat seats[kMaxWorkers - 1];
};

Pool pool;

class PoolRunner final : public TaskRunner {
 public:
  void run(int workers, int64_t tasks, Task task, const void* context, Watchdog* watchdog) override {
    const PoolStay stay;
    Visit& own = visit;
    workers = std::min(workers, kMaxWorkers);
    const bool may_share = workers > 1 && tasks > 1 && !own.is_working;
    if (may_share && own.place < 0) own.place = pool.callers.enter(workers);
    if (!may_share || own.place < 0) {
      for (int64_t i = 0; i < tasks; ++i) task(context, i, 0);
      return;
    }
    const Range helpers = pool.callers.helpers_at(own.place, workers);
    Waiter& waiter = pool.places[own.place].waiter;
    const Job job{
        task,   context, tasks, static_cast<int>(std::min(1 + helpers.size(), tasks)), pool.seats + helpers.begin,
        &waiter};
    own.is_working = true;
    work(job, 0, waiter, watchdog);
    own.is_working = false;
  }
};

PoolRunner runner;

// A forked child has none of the threads, and may have inherited a job halfway.
void forget_threads() {
  new (&pool) Pool();
  visit.place = -1;
}

}  // namespace

TaskRunner& process_pool() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { call_after_forks(forget_threads); });
  return runner;
}

PoolStay::PoolStay() { ++visit.stays; }

PoolStay::~PoolStay() {
  Visit& own = visit;
  if (--own.stays == 0 && own.place >= 0) pool.callers.leave(std::exchange(own.place, -1));
}

}  // namespace rushlight
