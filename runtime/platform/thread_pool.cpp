#include "runtime/platform/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <ctime>
#include <new>

#include "runtime/platform/clock.h"

namespace rushlight {
namespace {

// How long an idle worker stays awake. Waking one costs tens of microseconds, so this bridges the serial
// stretches between a model's operators, and between runs in a loop.
constexpr int64_t kSpinNanoseconds = 500'000;
// How often a caller that waits for the workers asks its watchdog.
constexpr int64_t kWatchNanoseconds = 20'000'000;
// Two lines, because processors fetch them in pairs.
constexpr size_t kSeparation = 128;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Returns whether `ready` came true in time. It yields every few microseconds, so that a thread with work to do
// gets the core when there are more threads than cores.
template <class Ready>
bool spin_until(const Ready& ready) {
  for (int64_t deadline = 0;;) {
    for (int i = 0; i < 128; ++i) {
      if (ready()) return true;
      relax();
    }
    const int64_t now = monotonic_nanoseconds();
    if (deadline == 0) deadline = now + kSpinNanoseconds;
    if (now > deadline) return false;
    sched_yield();
  }
}

// A place for one thread to wait on a sequentially consistent atomic. These are pthread's types because they need
// no constructor or destructor to run.
class Waiter {
 public:
  template <class Ready>
  void wait(const Ready& ready, Watchdog* watchdog = nullptr) {
    if (spin_until(ready)) return;
    pthread_mutex_lock(&mutex_);
    for (asleep_ = true; !ready(); asleep_ = true) sleep(watchdog);
    asleep_ = false;
    pthread_mutex_unlock(&mutex_);
  }

  // Call after making `ready` true. Only the first call for a sleeping thread pays for a system call.
  void wake() {
    if (!asleep_ || !asleep_.exchange(false)) return;
    pthread_mutex_lock(&mutex_);
    pthread_mutex_unlock(&mutex_);
    pthread_cond_signal(&condition_);
  }

 private:
  // With the mutex held. It may end early.
  void sleep(Watchdog* watchdog) {
    if (watchdog == nullptr) {
      pthread_cond_wait(&condition_, &mutex_);
      return;
    }
    timespec until{};
    clock_gettime(CLOCK_REALTIME, &until);
    const int64_t nanoseconds = until.tv_nsec + kWatchNanoseconds;
    until.tv_sec += nanoseconds / 1'000'000'000;
    until.tv_nsec = nanoseconds % 1'000'000'000;
    if (pthread_cond_timedwait(&condition_, &mutex_, &until) == 0) return;
    pthread_mutex_unlock(&mutex_);
    watchdog->must_stop();
    pthread_mutex_lock(&mutex_);
  }

  std::atomic<bool> asleep_{false};
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t condition_ = PTHREAD_COND_INITIALIZER;
};

// A job is published as one word, `offer_`: how many workers may join, and how many tasks are unclaimed. A worker
// claims a task by counting that word down, and only then reads the job, which cannot end before the task does.
// So a worker that is late, asleep or descheduled holds nothing, and nobody waits for it.
class Pool {
 public:
  void run(int workers, int64_t tasks, TaskRunner::Task task, const void* context, Watchdog* watchdog) {
    workers = static_cast<int>(std::min<int64_t>({workers, tasks, kMaxWorkers}));
    if (workers <= 1 || tasks > static_cast<int64_t>(kTaskMask) || busy_.exchange(true, std::memory_order_acquire)) {
      for (int64_t i = 0; i < tasks; ++i) task(context, i, 0);
      return;
    }
    start_threads(workers - 1);
    task_ = task;
    context_ = context;
    tasks_ = tasks;
    unfinished_.store(tasks, std::memory_order_relaxed);
    // The caller keeps task 0, so it starts without touching the word again.
    offer_ = static_cast<uint64_t>(workers) << kTaskBits | static_cast<uint64_t>(tasks - 1);
    for (int worker = 1; worker < workers; ++worker) seats_[worker].waiter.wake();

    task(context, 0, 0);
    if (!finish(1 + work(0))) seats_[0].waiter.wait([this] { return unfinished_ == 0; }, watchdog);
    busy_.store(false, std::memory_order_release);
  }

 private:
  static constexpr int kTaskBits = 48;
  static constexpr uint64_t kTaskMask = (uint64_t{1} << kTaskBits) - 1;

  struct alignas(kSeparation) Seat {
    Waiter waiter;
  };

  static bool has_task_for(uint64_t offer, int worker) {
    return (offer & kTaskMask) != 0 && static_cast<int>(offer >> kTaskBits) > worker;
  }

  // Runs tasks until none is unclaimed, and returns how many it ran.
  int64_t work(int worker) {
    int64_t count = 0;
    for (uint64_t offer = offer_.load(std::memory_order_relaxed); has_task_for(offer, worker);) {
      if (!offer_.compare_exchange_weak(offer, offer - 1, std::memory_order_acquire)) continue;
      task_(context_, tasks_ - static_cast<int64_t>(offer & kTaskMask), worker);
      ++count;
      offer = offer_.load(std::memory_order_relaxed);
    }
    return count;
  }

  // Returns whether these were the job's last tasks.
  bool finish(int64_t count) { return count != 0 && unfinished_.fetch_sub(count) == count; }

  [[noreturn]] void serve(Seat& seat) {
    const int worker = static_cast<int>(&seat - seats_);
    for (;;) {
      seat.waiter.wait([&] { return has_task_for(offer_, worker); });
      if (finish(work(worker))) seats_[0].waiter.wake();
    }
  }

  void start_threads(int count);

  alignas(kSeparation) std::atomic<uint64_t> offer_{0};
  TaskRunner::Task task_ = nullptr;
  const void* context_ = nullptr;
  int64_t tasks_ = 0;
  alignas(kSeparation) std::atomic<int64_t> unfinished_{0};
  alignas(kSeparation) std::atomic<bool> busy_{false};
  int threads_ = 0;
  Seat seats_[kMaxWorkers];
};

Pool pool;

void Pool::start_threads(int count) {
  if (threads_ >= count) return;
  // Signals are for the program's own threads.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const auto serve = [](void* seat) -> void* { pool.serve(*static_cast<Seat*>(seat)); };
  // If the system has no more threads to give, those that exist do the work.
  for (pthread_t thread; threads_ < count && pthread_create(&thread, nullptr, serve, &seats_[threads_ + 1]) == 0;) {
    pthread_detach(thread);
    ++threads_;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

class PoolRunner final : public TaskRunner {
 public:
  void run(int workers, int64_t tasks, Task task, const void* context, Watchdog* watchdog) override {
    pool.run(workers, tasks, task, context, watchdog);
  }
};

PoolRunner runner;

}  // namespace

TaskRunner& process_pool() {
  // A forked child has none of the threads, and may have inherited a job halfway.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool(); }); });
  return runner;
}

}  // namespace rushlight
