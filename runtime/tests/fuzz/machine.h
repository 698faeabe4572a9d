#pragma once

#include <functional>
#include <string_view>

#include "runtime/backends/registry.h"
#include "runtime/compute/simd/target.h"
#include "runtime/core/generator.h"
#include "runtime/executor/instance.h"
#include "runtime/kernels/registry.h"

namespace rushlight::fuzz {

// Ends a run after 500 instructions or two seconds, or within an operator that has looked so often.
class Budget final : public Watchdog {
 public:
  explicit Budget(int looks = INT32_MAX) : looks_(looks) {}
  Status poll() override {
    return --instructions_ > 0 && looks_ > 0 ? deadline_.poll() : fail(Error::Cancelled, "over the fuzzer's limit");
  }
  bool must_stop() override { return looks_ == 0 || --looks_ == 0 || deadline_.must_stop(); }

 private:
  Deadline deadline_{2};
  int instructions_ = 500;
  int looks_;
};

// Gives each input an instruction set and a number of workers, which are the same whenever it is replayed.
class Machine final : TaskRunner {
 public:
  explicit Machine(Bytes input) {
    const size_t hash = std::hash<std::string_view>()({reinterpret_cast<const char*>(input.data()), input.size()});
    const size_t target = hash / 4 % (static_cast<size_t>(widest_instruction_set()) + 1);
    compute::force_target(static_cast<InstructionSet>(target), (hash & 2) != 0);
    looks_ = 1 + static_cast<int>(hash / 16 % (hash / 1024 % 2 == 0 ? 4 : 64));
    environment_ = {builtin_operators(), builtin_backends(), this, (hash & 1) != 0 ? 3 : 1, &generator_, false,
                    kMemoryLimit};
  }
  Machine(const Machine&) = delete;

  const Environment& environment() const { return environment_; }
  // How often the run that is cut short may ask whether it must stop.
  int looks() const { return looks_; }

 private:
  static constexpr size_t kMemoryLimit = size_t{4} << 20;

  // The workers take turns on this thread, and the last one starts, since its scratch ends the block.
  void run(int workers, int64_t tasks, Task task, const void* context, Watchdog* /*watchdog*/) override {
    for (int64_t i = 0; i < tasks; ++i) task(context, i, workers - 1 - static_cast<int>(i % workers));
  }

  int looks_;
  Generator generator_;
  Environment environment_;
};

}  // namespace rushlight::fuzz
