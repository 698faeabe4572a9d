#include "runtime/compute/simd/target.h"

#include <atomic>
#include <cassert>

namespace rushlight::compute {
namespace {

constexpr int kUnknown = -1;
std::atomic<int> active = kUnknown;
std::atomic<bool> dot_product = false;

}  // namespace

InstructionSet active_target() {
  if (active.load(std::memory_order_relaxed) == kUnknown) force_target(widest_instruction_set());
  return static_cast<InstructionSet>(active.load(std::memory_order_relaxed));
}

bool uses_dot_product() {
  active_target();  // Chooses one, the first time.
  return dot_product.load(std::memory_order_relaxed);
}

void force_target(InstructionSet target, bool allows_dot_product) {
  assert(target <= widest_instruction_set());
  dot_product.store(allows_dot_product && has_dot_product(target), std::memory_order_relaxed);
  active.store(static_cast<int>(target), std::memory_order_relaxed);
}

const char* target_name(InstructionSet target) {
  static constexpr const char* kNames[] = {kBaselineName, "SSE4", "AVX2", "AVX-512"};
  return kNames[static_cast<int>(target)];
}

}  // namespace rushlight::compute
