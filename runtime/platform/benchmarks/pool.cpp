// Measures what the thread pool costs. Usage: pool [THREADS]

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "runtime/platform/clock.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight {
namespace {

// Prints the least and the median of the nanoseconds that `measure` returns, for each of `count` things.
void report(const char* name, int samples, int count, FunctionRef<int64_t()> measure) {
  std::vector<int64_t> times(samples);
  std::generate(times.begin(), times.end(), measure);
  std::sort(times.begin(), times.end());
  std::printf("%-44s %9.3f %9.3f\n", name, static_cast<double>(times[0]) / 1e3 / count,
              static_cast<double>(times[samples / 2]) / 1e3 / count);
}

int64_t time_of(int rounds, FunctionRef<void()> body) {
  const int64_t start = monotonic_nanoseconds();
  for (int round = 0; round < rounds; ++round) body();
  return monotonic_nanoseconds() - start;
}

// No thread leaves before all have come. Yielding keeps this finite where they have too few cores.
void meet(std::atomic<int>& count, int expected) {
  for (int looks = 1; count < expected; ++looks) {
    if (looks % 4096 == 0) std::this_thread::yield();
  }
}

void report_transfers() {
  constexpr int kSamples = 200;
  constexpr int kRounds = 20;
  alignas(128) std::atomic<int> turn = 0;
  std::thread other([&] {
    for (int i = 0; i < kSamples * kRounds; ++i) {
      meet(turn, 2 * i + 1);
      ++turn;
    }
  });
  report("one core's write is seen by another", kSamples, 2 * kRounds,
         [&] { return time_of(kRounds, [&] { meet(turn, ++turn + 1); }); });
  other.join();
}

void report_loops(int threads) {
  const PoolStay stay;
  const Workspace workspace{&process_pool(), threads, {}};
  // The caller would otherwise do empty tasks all by itself.
  const auto barrier = [&] {
    std::atomic<int> count = 0;
    workspace.parallel_for(threads, [&](int64_t, Worker&) {
      ++count;
      meet(count, threads);
    });
  };
  report("a loop that every thread joins", 200, 20, [&] { return time_of(20, barrier); });
  constexpr int kTasks = 10'000;
  report("a task, to its thread", 200, kTasks, [&] {
    return time_of(1, [&] { workspace.parallel_for(int64_t{kTasks} * threads, [](int64_t, Worker&) {}); });
  });
  const auto after_sleep = [](FunctionRef<void()> body) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return time_of(1, body);
  };
  report("a loop that sleeping threads join", 100, 1, [&] { return after_sleep(barrier); });
  report("waking them, to the caller", 100, 1,
         [&] { return after_sleep([&] { workspace.parallel_for(threads, [](int64_t, Worker&) {}); }); });
}

}  // namespace
}  // namespace rushlight

int main(int argc, char** argv) {
  const long threads = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 2;
  std::printf("%-44s %9s %9s\n", "microseconds", "least", "median");
  rushlight::report_transfers();
  rushlight::report_loops(static_cast<int>(std::clamp<long>(threads, 2, rushlight::kMaxWorkers)));
}
