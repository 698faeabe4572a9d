#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "runtime/core/workspace.h"

// Cutting work into tasks, and sharing those among threads.
namespace rushlight::compute {

// For a >= 0 and b > 0.
constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// Bytes for that many floats, in whole cache lines.
constexpr size_t float_bytes(int64_t count) { return static_cast<size_t>(round_up(count, 16)) * sizeof(float); }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  Range shifted(int64_t by) const { return {begin + by, end + by}; }
};

// One of `parts` ranges that cover [0, count), and differ in size by at most one.
inline Range part_of(int64_t count, int64_t parts, int64_t part) {
  const int64_t least = count / parts;
  const int64_t longer = count % parts;
  const int64_t begin = part * least + std::min(part, longer);
  return {begin, begin + least + (part < longer ? 1 : 0)};
}

// How many of the workspace's threads that many multiply-adds can keep busy. Handing out work costs about a
// microsecond, in which a core does 100,000.
inline int useful_workers(const Workspace& workspace, double multiply_adds) {
  return static_cast<int>(std::clamp<double>(multiply_adds / 150'000, 1, workspace.workers));
}

// Calls body(task, scratch, memo) for each of [0, tasks). Each thread takes a run of consecutive tasks, and then helps
// the others from the far end of theirs. So a thread can prefetch for its next task, and tends to get the part of a
// tensor that it wrote in the layer before. `memo` is -1 at first and lasts from task to task of a thread, for the
// body to note what it left in `scratch`.
template <class Body>
void share_out(const Workspace& workspace, int workers, int64_t tasks, const Body& body) {
  constexpr int64_t kMaxRuns = 64;
  const int64_t runs = std::min<int64_t>({workers, tasks, kMaxRuns});
  if (runs <= 1) {
    int64_t memo = -1;
    for (int64_t task = 0; task < tasks && !workspace.must_stop(); ++task) {
      body(task, reinterpret_cast<float*>(workspace.of_worker(0)), memo);
    }
    return;
  }
  struct alignas(128) Progress {
    std::atomic<int64_t> claimed;
    std::atomic<int64_t> stolen;
  } progress[kMaxRuns];
  for (int64_t run = 0; run < runs; ++run) {
    progress[run].claimed.store(0, std::memory_order_relaxed);
    progress[run].stolen.store(0, std::memory_order_relaxed);
  }
  workspace.parallel_for(runs, [&](int64_t own, int worker) {
    auto* scratch = reinterpret_cast<float*>(workspace.of_worker(worker));
    int64_t memo = -1;
    for (int64_t i = 0; i < runs; ++i) {
      const int64_t run = (own + i) % runs;
      const Range range = part_of(tasks, runs, run);
      for (int64_t next = range.begin; progress[run].claimed++ < range.size(); ++next) {
        if (workspace.must_stop()) return;
        body(run == own ? next : range.end - 1 - progress[run].stolen++, scratch, memo);
      }
    }
  });
}

}  // namespace rushlight::compute
