// Works out how a model would do on processors with more cores than this one. Usage: forecast MODEL.pte
//
// The model runs on one thread, with its loops cut into tasks as for those cores. Each task is timed, and then dealt to
// the core that would be free first.

#include <algorithm>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "runtime/executor/method.h"
#include "runtime/executor/program_file.h"
#include "runtime/kernels/registry.h"
#include "runtime/platform/clock.h"

namespace rushlight {
namespace {

// In nanoseconds, between cores that share no cache, as `pool` measures it.
constexpr double kTransfer = 200;

// The transfers of a loop. At each level of the pool's tree there is one for each offer, and five to take the job, read
// it and report its end. Looking through the others' runs takes one for every ten, since those reads overlap.
double loop_cost(int64_t threads) {
  constexpr int64_t kBranches = 4;
  double transfers = static_cast<double>(threads) / 10;
  for (int64_t left = threads - 1, level = kBranches; left > 0; left -= level, level *= kBranches) {
    transfers += static_cast<double>(5 + std::min(left, kBranches));
  }
  return threads == 1 ? 0 : transfers * kTransfer;
}

// A loop, or what one thread does between two.
struct Stretch {
  std::string operator_name;
  int64_t threads;
  std::vector<int64_t> tasks;  // In nanoseconds.
};

// A loop asks its watchdog before each task, which shows where one ends.
class Recorder final : public TaskRunner, public Watchdog, public Tracer {
 public:
  std::vector<Stretch> stretches;

  Status begin_instruction(const Instruction& instruction) override {
    begin(instruction.name, 1);
    return {};
  }
  Status end_instruction(const Instruction& /*instruction*/) override {
    end_task();
    return {};
  }

  void run(int /*workers*/, int64_t tasks, Task task, const void* context, Watchdog* /*watchdog*/) override {
    end_task();
    begin(stretches.back().operator_name, tasks);
    for (int64_t i = 0; i < tasks; ++i) task(context, i, 0);
    end_task();
    begin(stretches.back().operator_name, 1);
  }

  Status poll() override { return {}; }
  bool must_stop() override {
    end_task();
    return false;
  }

 private:
  void begin(std::string name, int64_t threads) {
    stretches.push_back({std::move(name), threads, {}});
    start_ = monotonic_nanoseconds();
  }

  void end_task() {
    stretches.back().tasks.push_back(monotonic_nanoseconds() - start_);
    start_ = monotonic_nanoseconds();
  }

  int64_t start_ = 0;
};

// Inputs have their largest sizes, and hold ones, so that no mask hides anything.
Status set_inputs(Method& method, Allocator& heap) {
  for (size_t i = 0; i < method.meta().num_inputs(); ++i) {
    RL_ASSIGN(const TensorInfo info, method.meta().input_tensor(i));
    RL_ASSIGN(std::byte* const data, heap.allocate(info.nbytes, Allocator::kAlignment));
    Tensor tensor = Tensor::contiguous(info.dtype, info.sizes, data);
    RL_REQUIRE(info.dtype == DType::Float32 || info.dtype == DType::Int64, NotSupported,
               "expected inputs of float32 or int64, got {}", tensor);
    if (info.dtype == DType::Float32) std::fill_n(tensor.data<float>(), tensor.numel(), 1.0F);
    if (info.dtype == DType::Int64) std::fill_n(tensor.data<int64_t>(), tensor.numel(), 1);
    RL_TRY(method.set_input(i, Value::of_tensor(&tensor)));
  }
  return {};
}

// With each task's least time in several runs.
Result<std::vector<Stretch>> record(const Program& program, int cores) {
  HeapAllocator heap;
  Recorder recorder;
  const Environment environment{builtin_operators(), {}, &recorder, cores};
  recorder.stretches.push_back({"load", 1, {}});
  RL_ASSIGN(Method method, Method::load(program, "forward", environment, {heap}));
  std::vector<Stretch> least;
  for (int round = 0; round < 7; ++round) {
    RL_TRY(set_inputs(method, heap));
    recorder.stretches.clear();
    RL_TRY(method.execute(&recorder, &recorder));
    if (round == 0) least = recorder.stretches;
    for (size_t i = 0; i < least.size(); ++i) {
      std::vector<int64_t>& tasks = least[i].tasks;
      RL_REQUIRE(recorder.stretches.size() == least.size() && recorder.stretches[i].tasks.size() == tasks.size(),
                 NotSupported, "expected every run to have the same tasks");
      for (size_t k = 0; k < tasks.size(); ++k) tasks[k] = std::min(tasks[k], recorder.stretches[i].tasks[k]);
    }
  }
  return least;
}

struct Processor {
  const char* name;
  int cores;
  bool is_mixed;  // Every other core has half the speed.

  double speed(size_t core) const { return is_mixed && core % 2 == 1 ? 0.5 : 1; }

  double time_of(const Stretch& stretch) const {
    std::vector<double> busy_until(stretch.threads);
    for (const int64_t task : stretch.tasks) {
      const auto first = std::min_element(busy_until.begin(), busy_until.end());
      *first += static_cast<double>(task) / speed(first - busy_until.begin());
    }
    return *std::max_element(busy_until.begin(), busy_until.end()) + loop_cost(stretch.threads);
  }
};

Status forecast(const char* path) {
  RL_ASSIGN(const auto file, ProgramFile::open(path));
  double alone = 0;
  std::printf("%-16s %9s %9s %7s  %s\n", "cores", "ms", "speed-up", "loops", "the slowest operators");
  for (const Processor processor : {Processor{"1", 1, false},
                                    {"2", 2, false},
                                    {"16", 16, false},
                                    {"64", 64, false},
                                    {"8 fast, 8 slow", 16, true}}) {
    RL_ASSIGN(const std::vector<Stretch> stretches, record(file->program(), processor.cores));
    double total = 0;
    double loops = 0;
    std::map<std::string, double> by_operator;
    for (const Stretch& stretch : stretches) {
      total += processor.time_of(stretch);
      by_operator[stretch.operator_name] += processor.time_of(stretch);
      loops += loop_cost(stretch.threads);
    }
    if (processor.cores == 1) alone = total;
    std::printf("%-16s %9.3f %9.1f %6.0f%% ", processor.name, total / 1e6, alone / total, 100 * loops / total);
    std::multimap<double, std::string, std::greater<>> slowest;
    for (const auto& [name, time] : by_operator) slowest.emplace(time, name);
    for (const auto& [time, name] : slowest) {
      if (time > total / 20) std::printf(" %s %.0f%%", name.c_str(), 100 * time / total);
    }
    std::printf("\n");
  }
  return {};
}

}  // namespace
}  // namespace rushlight

int main(int argc, char** argv) {
  if (argc == 2 && rushlight::forecast(argv[1]).ok()) return 0;
  std::fprintf(stderr, "%s\n", argc == 2 ? rushlight::Message::text() : "Usage: forecast MODEL.pte");
  return 1;
}
