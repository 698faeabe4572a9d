// An instance can't start a thread. The host starts workers that share its memory, and they wait here for work.

#include <atomic>
#include <cstdint>

#include "runtime/platform/system.h"
#include "runtime/platform/thread_pool.h"
#include "runtime/platform/waiter.h"
#include "runtime/platform/wasm/host.h"

namespace rushlight {
namespace {

struct Thread {
  std::atomic<void* (*)(void*)> run = nullptr;
  void* argument = nullptr;
  Waiter waiter;
};

Thread threads[kMaxWorkers];
std::atomic<int> expected = 0;
std::atomic<int> arrived = 0;
std::atomic<int> started = 0;

}  // namespace

void expect_thread() { ++expected; }

void serve_as_thread() {
  Thread& own = threads[arrived++];
  own.waiter.wait([&] { return own.run != nullptr; });
  own.run.load()(own.argument);
}

bool start_detached_thread(void* (*run)(void*), void* argument) {
  int index = started;
  do {
    if (index == expected) return false;
  } while (!started.compare_exchange_weak(index, index + 1));
  threads[index].argument = argument;
  threads[index].run = run;
  threads[index].waiter.wake();
  return true;
}

void yield_core() {}

void call_after_forks(void (* /*renew*/)()) {}

int usable_cores() { return expected + 1; }

}  // namespace rushlight
