#pragma once

#include <pthread.h>

#include <atomic>

#include "runtime/core/function_ref.h"
#include "runtime/core/watchdog.h"

namespace rushlight {

// A place for one thread to wait on a sequentially consistent atomic. It spins for a while, and then sleeps.
class Waiter {
 public:
  // Keeps asking `watchdog`, if there is one.
  void wait(FunctionRef<bool()> ready, Watchdog* watchdog = nullptr);
  // Call after making `ready` true. Only the first call for a sleeping thread pays for a system call.
  void wake();

 private:
  void sleep(Watchdog* watchdog);

  std::atomic<int> asleep_{0};  // A whole word, on which WebAssembly can wait.
  // These are pthread's types because they need no constructor or destructor to run.
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  [[maybe_unused]] pthread_cond_t condition_ = PTHREAD_COND_INITIALIZER;  // WebAssembly waits on `asleep_`.
};

}  // namespace rushlight
