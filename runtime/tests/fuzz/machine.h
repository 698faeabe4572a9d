#pragma once

#include <functional>
#include <string_view>

#include "runtime/backends/registry.h"
#include "runtime/compute/target.h"
#include "runtime/core/generator.h"
#include "runtime/executor/method.h"
#include "runtime/kernels/registry.h"

namespace rushlight::fuzz {

// Gives each input an instruction set and a number of workers, which are the same whenever it is replayed.
class Machine final : TaskRunner {
 public:
  explicit Machine(Bytes input) {
    const size_t hash = std::hash<std::string_view>()({reinterpret_cast<const char*>(input.data()), input.size()});
    const size_t target = hash / 4 % (static_cast<size_t>(widest_instruction_set()) + 1);
    compute::force_target(static_cast<InstructionSet>(target), (hash & 2) != 0);
    environment_ = {builtin_operators(), builtin_backends(), this, (hash & 1) != 0 ? 3 : 1, &generator_};
  }
  Machine(const Machine&) = delete;

  const Environment& environment() const { return environment_; }

 private:
  // The workers take turns on this thread, and the last one starts, since its scratch ends the block.
  void run(int workers, int64_t tasks, Task task, const void* context) override {
    for (int64_t i = 0; i < tasks; ++i) task(context, i, workers - 1 - static_cast<int>(i % workers));
  }

  Generator generator_;
  Environment environment_;
};

}  // namespace rushlight::fuzz
