#include "runtime/platform/lock.h"

#include <pthread.h>

#include <chrono>
#include <new>

#include "runtime/platform/system.h"

namespace rushlight {
namespace {

uint32_t forks = 0;  // Written only in a new child, which has one thread.
std::mutex renewal;

void count_fork() {
  ++forks;
  new (&renewal) std::mutex();
}

bool acquire(std::timed_mutex& mutex, int64_t nanoseconds) {
  // ThreadSanitizer knows the wait on the system clock, but not the one on the steady clock.
  return mutex.try_lock() ||
         mutex.try_lock_until(std::chrono::system_clock::now() + std::chrono::nanoseconds(nanoseconds));
}

}  // namespace

uint32_t fork_count() { return forks; }

Lock::Lock() : forks_seen_(forks) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { call_after_forks(count_fork); });
}

Lock::State& Lock::state() {
  if (forks_seen_.load(std::memory_order_acquire) != forks) {
    const std::lock_guard guard(renewal);
    if (forks_seen_ != forks) new (&state_) State();
    forks_seen_ = forks;
  }
  return state_;
}

bool Lock::try_lock_for(int64_t nanoseconds) {
  State& current = state();
  if (!acquire(current.turnstile, nanoseconds)) return false;
  const bool acquired = acquire(current.mutex, nanoseconds);
  current.turnstile.unlock();
  if (acquired) current.holder.store(std::this_thread::get_id(), std::memory_order_relaxed);
  return acquired;
}

void Lock::unlock() {
  if (!is_held_by_this_thread()) return;  // This thread forked while it held the lock.
  state_.holder.store(std::thread::id(), std::memory_order_relaxed);
  state_.mutex.unlock();
}

bool Lock::is_held_by_this_thread() {
  return state().holder.load(std::memory_order_relaxed) == std::this_thread::get_id();
}

}  // namespace rushlight
