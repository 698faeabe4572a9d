#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

namespace rushlight {

// How many forks lie between the process that made the first Lock and this one.
uint32_t fork_count();

// A mutex that waiting threads get in turn, and that a forked child finds free, whoever held it in the parent.
class Lock {
 public:
  Lock();

  // Gives up after about that long.
  bool try_lock_for(int64_t nanoseconds);
  void unlock();
  bool is_held_by_this_thread();

 private:
  struct State {
    // A waiter holds this, so that a thread which runs in a loop cannot take `mutex` again ahead of it.
    std::timed_mutex turnstile;
    std::timed_mutex mutex;
    std::atomic<std::thread::id> holder{std::thread::id()};
  };

  State& state();

  State state_;
  std::atomic<uint32_t> forks_seen_;
};

}  // namespace rushlight
