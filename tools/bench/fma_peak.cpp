// fma_peak THREADS: prints the float32 operations a second that so many threads reach with nothing but multiply-adds
// in the processor's widest registers. It shares no code with the runtime, which it is a yardstick for.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

constexpr int64_t kSteps = 4'000'000;
// The best of many short trials is one that no other process interrupted.
constexpr int kTrials = 40;

// Returns how many operations it did. `Chains` is at least the units times their latency, and fits the registers.
template <class Vector, int Chains>
[[gnu::always_inline]] inline double multiply_add() {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  // Volatile, so that the compiler can neither work out the sums nor drop them.
  volatile float opaque = 0.5F;
  const Vector factor = Vector{} + opaque;
  Vector sums[Chains];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  Vector total = {};
#pragma GCC unroll 32
  for (const Vector& sum : sums) total += sum;
  for (int lane = 0; lane < kLanes; ++lane) opaque = total[lane];
  return 2.0 * kLanes * Chains * kSteps;
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] double with_avx512() { return multiply_add<Floats16, 24>(); }
[[gnu::target("avx2,fma")]] double with_avx2() { return multiply_add<Floats8, 12>(); }

double with_widest() {
  if (__builtin_cpu_supports("avx512f")) return with_avx512();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? with_avx2() : multiply_add<Floats4, 12>();
}
#else
double with_widest() { return multiply_add<Floats4, 24>(); }
#endif

double trial(long thread_count) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> others;
  for (long i = 1; i < thread_count; ++i) others.emplace_back(with_widest);
  const double operations = with_widest() * static_cast<double>(thread_count);
  for (std::thread& other : others) other.join();
  return operations / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  const long thread_count = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (thread_count < 1) {
    std::fputs("usage: fma_peak THREADS\n", stderr);
    return 2;
  }
  double best = 0;
  for (int i = 0; i < kTrials; ++i) best = std::max(best, trial(thread_count));
  std::printf("%.0f\n", best);
}
