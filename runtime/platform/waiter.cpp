#include "runtime/platform/waiter.h"

#include <ctime>

#include "runtime/platform/clock.h"
#include "runtime/platform/system.h"

namespace rushlight {
namespace {

// How long an idle worker stays awake. Waking one costs tens of microseconds, so this bridges the serial
// stretches between a model's operators, and between runs in a loop.
constexpr int64_t kSpinNanoseconds = 500'000;
// How often a caller that waits for the workers asks its watchdog.
constexpr int64_t kWatchNanoseconds = 20'000'000;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Returns whether `ready` came true in time. It yields every few microseconds, so that a thread with work to do
// gets the core when there are more threads than cores.
bool spin_until(FunctionRef<bool()> ready) {
  for (int64_t deadline = 0;;) {
    for (int i = 0; i < 128; ++i) {
      if (ready()) return true;
      relax();
    }
    const int64_t now = monotonic_nanoseconds();
    if (deadline == 0) deadline = now + kSpinNanoseconds;
    if (now > deadline) return false;
    yield_core();
  }
}

}  // namespace

void Waiter::wait(FunctionRef<bool()> ready, Watchdog* watchdog) {
  // A thread that was woken too late for one job spins again, and so is in time for the next.
  while (!spin_until(ready)) {
    pthread_mutex_lock(&mutex_);
    for (asleep_ = 1; asleep_ != 0 && !ready();) sleep(watchdog);
    asleep_ = 0;
    pthread_mutex_unlock(&mutex_);
  }
}

#ifdef __wasm__
// Its mutexes and conditions do nothing, but it has instructions for this.
void Waiter::wake() {
  if (asleep_ != 0 && asleep_.exchange(0) != 0)
    __builtin_wasm_memory_atomic_notify(reinterpret_cast<int*>(&asleep_), 1);
}

void Waiter::sleep(Watchdog* watchdog) {
  constexpr int kTimedOut = 2;
  const int64_t timeout = watchdog == nullptr ? -1 : kWatchNanoseconds;
  if (__builtin_wasm_memory_atomic_wait32(reinterpret_cast<int*>(&asleep_), 1, timeout) == kTimedOut) {
    watchdog->must_stop();
  }
}
#else
void Waiter::wake() {
  if (asleep_ == 0 || asleep_.exchange(0) == 0) return;
  pthread_mutex_lock(&mutex_);
  pthread_mutex_unlock(&mutex_);
  pthread_cond_signal(&condition_);
}

// With the mutex held. It may end early.
void Waiter::sleep(Watchdog* watchdog) {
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
#endif

}  // namespace rushlight
