#include "runtime/platform/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "runtime/platform/shares.h"
#include "runtime/platform/thread_count.h"

namespace rushlight::test {
namespace {

using Threads = std::set<std::thread::id>;

void wait_for(const std::atomic<int>& count, int expected) {
  while (count < expected) std::this_thread::yield();
}

// Those that work on a loop whose tasks go on until `arrived` has counted so many of them.
Threads threads_of_loop(int workers, std::atomic<int>& arrived, int expected) {
  std::mutex mutex;
  Threads threads;
  Workspace{&process_pool(), workers, {}}.parallel_for(workers, [&](int64_t, Worker&) {
    ++arrived;
    wait_for(arrived, expected);
    const std::lock_guard guard(mutex);
    threads.insert(std::this_thread::get_id());
  });
  return threads;
}

// The counts are plain ints, so that ThreadSanitizer sees any missing order.
void expect_each_task_runs_once(int workers, int64_t tasks) {
  Workspace workspace;
  workspace.runner = &process_pool();
  workspace.workers = workers;
  std::vector<int> runs(tasks);
  std::vector<int64_t> by_worker(workers);
  workspace.size.per_worker = sizeof(int64_t);
  workspace.first_worker = reinterpret_cast<std::byte*>(by_worker.data());
  workspace.parallel_for(tasks, [&](int64_t task, Worker& worker) {
    ++runs[task];
    ++*reinterpret_cast<int64_t*>(worker.scratch);
  });
  EXPECT_EQ(runs, std::vector<int>(tasks, 1));
  int64_t total = 0;
  for (const int64_t count : by_worker) total += count;
  EXPECT_EQ(total, tasks);
}

// As with Ctrl-C, which Python shows to its main thread alone.
TEST(ThreadPool, ACallerThatWaitsKeepsAskingTheWatchdog) {
  struct SeenByCaller final : Watchdog {
    Status poll() override { return {}; }
    bool must_stop() override {
      if (std::this_thread::get_id() == caller) stops = true;
      return stops;
    }
    std::thread::id caller = std::this_thread::get_id();
    std::atomic<bool> stops{false};
  } watchdog;
  Workspace workspace;
  workspace.runner = &process_pool();
  workspace.workers = 2;
  workspace.watchdog = &watchdog;
  std::atomic<bool> has_started{false};
  workspace.parallel_for(2, [&](int64_t /*task*/, Worker&) {
    const bool is_caller = std::this_thread::get_id() == watchdog.caller;
    if (!is_caller) has_started = true;
    while (is_caller ? !has_started : !workspace.must_stop()) std::this_thread::yield();
  });
  EXPECT_TRUE(watchdog.stops);
}

TEST(ThreadPool, RunsEachTaskOnceForSeveralCallers) {
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([] {
      for (int round = 0; round < 300; ++round) expect_each_task_runs_once(1 + round % 7, round % 37);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(ThreadPool, RunsEachTaskOnceOnMoreThreadsThanALoopHasRuns) {
  for (const int64_t tasks : {2, 69, 70, 1000}) expect_each_task_runs_once(70, tasks);
}

TEST(ThreadPool, TakesMoreTasksThanWorkers) {
  std::vector<int> runs(100);
  const auto count = [](const void* context, int64_t task, int) { ++(*static_cast<int* const*>(context))[task]; };
  int* const first = runs.data();
  process_pool().run(7, 100, count, &first, nullptr);
  EXPECT_EQ(runs, std::vector<int>(100, 1));
}

TEST(ThreadPool, ATaskMayHaveALoopOfItsOwn) {
  Workspace{&process_pool(), 3, {}}.parallel_for(20, [](int64_t, Worker&) { expect_each_task_runs_once(3, 10); });
}

// The last of them are three steps from the caller.
TEST(ThreadPool, WakesWorkersThatHaveGoneToSleep) {
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> arrived = 0;
    EXPECT_EQ(threads_of_loop(23, arrived, 23).size(), 23);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

TEST(ThreadPool, OthersDoTheWorkOfASlowThread) {
  std::atomic<int> done = 0;
  Workspace{&process_pool(), 4, {}}.parallel_for(100, [&](int64_t task, Worker&) {
    if (task == 25) wait_for(done, 99);
    ++done;
  });
  EXPECT_EQ(done, 100);
}

TEST(ThreadPool, TwoCallersHaveHalfOfItEachUntilOneLeaves) {
  const int workers = static_cast<int>(round_up(std::clamp(default_thread_count(), 6, kMaxWorkers), 2));
  std::atomic<int> present = 0;
  std::atomic<int> arrived = 0;
  const auto call = [&] {
    expect_each_task_runs_once(workers, 2);
    ++present;
    wait_for(present, 2);
    return threads_of_loop(workers, arrived, workers);
  };
  Threads others;
  std::thread other([&] {
    const PoolStay stay;
    others = call();
  });
  const PoolStay stay;
  const Threads own = call();
  other.join();
  EXPECT_EQ(own.size(), workers / 2);
  EXPECT_EQ(others.size(), workers / 2);
  others.insert(own.begin(), own.end());
  EXPECT_EQ(others.size(), workers);

  arrived = 0;
  EXPECT_EQ(threads_of_loop(workers, arrived, workers).size(), workers);
}

// How many threads each caller has, itself included.
std::vector<int> shares(const std::vector<int>& wanted, int cores) {
  std::vector<int> threads;
  int64_t taken = 0;
  for (size_t caller = 0; caller < wanted.size(); ++caller) {
    const Range helpers = helpers_of(caller, wanted, cores);
    EXPECT_EQ(helpers.begin, taken);
    taken = helpers.end;
    threads.push_back(static_cast<int>(helpers.size()) + (wanted[caller] == 0 ? 0 : 1));
  }
  return threads;
}

TEST(Shares, AreEvenAndLeaveNoCoreThatIsWanted) {
  using Counts = std::vector<int>;
  EXPECT_EQ(shares({2, 2}, 2), (Counts{1, 1}));
  EXPECT_EQ(shares({2, 2, 2}, 2), (Counts{1, 1, 1}));
  EXPECT_EQ(shares({4, 0, 4}, 16), (Counts{4, 0, 4}));
  EXPECT_EQ(shares({16, 2}, 16), (Counts{14, 2}));
  EXPECT_EQ(shares({0, 64, 64, 64}, 64), (Counts{0, 22, 21, 21}));
  EXPECT_EQ(shares({3, 64, 10, 64, 20}, 64), (Counts{3, 17, 10, 17, 17}));
}

TEST(ThreadPool, ItsThreadsHaveMoreStackThanMuslGives) {
  std::atomic<int> arrived = 0;
  std::atomic<int> pages = 0;
  Workspace{&process_pool(), 2, {}}.parallel_for(2, [&](int64_t, Worker&) {
    ++arrived;
    wait_for(arrived, 2);
    volatile char stack[128][4096];
    for (int page = 127; page >= 0; --page) stack[page][0] = 1;
    for (const auto& page : stack) pages += page[0];
  });
  EXPECT_EQ(pages, 2 * 128);
}

}  // namespace
}  // namespace rushlight::test
