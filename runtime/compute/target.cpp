#include "runtime/compute/target.h"

#include <atomic>
#include <cassert>

namespace rushlight::compute {
namespace {

constexpr int kUnknown = -1;
std::atomic<int> active = kUnknown;

}  // namespace

InstructionSet active_target() {
  if (active.load(std::memory_order_relaxed) == kUnknown) force_target(widest_instruction_set());
  return static_cast<InstructionSet>(active.load(std::memory_order_relaxed));
}

void force_target(InstructionSet target) {
  assert(target <= widest_instruction_set());
  active.store(static_cast<int>(target), std::memory_order_relaxed);
}

const char* target_name(InstructionSet target) {
#ifdef __x86_64__
  static constexpr const char* kNames[] = {"SSE2", "SSE4", "AVX2", "AVX-512"};
#else
  static constexpr const char* kNames[] = {"NEON"};
#endif
  return kNames[static_cast<int>(target)];
}

}  // namespace rushlight::compute
