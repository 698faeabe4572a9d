#include <pthread.h>
#include <sched.h>

#include <csignal>

#include "runtime/platform/system.h"

namespace rushlight {

bool start_detached_thread(void* (*run)(void*), void* argument) {
  constexpr size_t kLeastStack = size_t{1} << 20;  // musl's default is 128 kB, and macOS's 512.
  // Signals are for the program's own threads.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t stack = 0;
  pthread_attr_getstacksize(&attributes, &stack);
  if (stack < kLeastStack) pthread_attr_setstacksize(&attributes, kLeastStack);
  pthread_t thread;
  const bool has_started = pthread_create(&thread, &attributes, run, argument) == 0;
  pthread_attr_destroy(&attributes);
  if (has_started) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return has_started;
}

void yield_core() { sched_yield(); }

void call_after_forks(void (*renew)()) { pthread_atfork(nullptr, nullptr, renew); }

}  // namespace rushlight
