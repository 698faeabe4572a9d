// read_peak THREADS: prints the bytes a second that so many threads read from memory. It shares no code with the
// runtime, which it is a yardstick for.

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

// Far more than a processor's caches hold.
constexpr size_t kBytes = size_t{1} << 30;
constexpr size_t kLine = 64;
constexpr int kTrials = 3;

// One word of each cache line fetches all of it. How many streams keep the most lines in flight depends on the machine.
void read(const char* start, size_t size, size_t streams) {
  const size_t length = size / streams / kLine * kLine;
  uint64_t sum = 0;
  for (size_t offset = 0; offset < length; offset += kLine) {
    for (size_t stream = 0; stream < streams; ++stream) {
      uint64_t word = 0;
      std::memcpy(&word, start + stream * length + offset, sizeof word);
      sum += word;
    }
  }
  [[maybe_unused]] const volatile uint64_t kept = sum;
}

double trial(const char* memory, size_t thread_count, size_t streams) {
  const size_t share = kBytes / thread_count / kLine * kLine;
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> others;
  for (size_t i = 1; i < thread_count; ++i) others.emplace_back(read, memory + i * share, share, streams);
  read(memory, share, streams);
  for (std::thread& other : others) other.join();
  return kBytes / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  const long thread_count = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (thread_count < 1) {
    std::fputs("usage: read_peak THREADS\n", stderr);
    return 2;
  }
  void* const memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    std::perror("read_peak: cannot allocate a gigabyte");
    return 1;
  }
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 1, kBytes);
  double best = 0;
  for (int i = 0; i < kTrials; ++i) {
    for (const size_t streams : {1, 2, 3, 5, 7}) {
      best = std::max(best, trial(static_cast<const char*>(memory), thread_count, streams));
    }
  }
  std::printf("%.0f\n", best);
}
