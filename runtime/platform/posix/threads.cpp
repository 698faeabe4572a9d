#include <pthread.h>
#include <sched.h>

#include <csignal>

#include "runtime/platform/system.h"

namespace rushlight {

bool start_detached_thread(void* (*run)(void*), void* argument) {
  // Signals are for the program's own threads.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  const bool has_started = pthread_create(&thread, nullptr, run, argument) == 0;
  if (has_started) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return has_started;
}

void yield_core() { sched_yield(); }

void call_after_forks(void (*renew)()) { pthread_atfork(nullptr, nullptr, renew); }

}  // namespace rushlight
