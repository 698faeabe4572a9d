#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/core/generator.h"
#include "runtime/executor/method.h"
#include "runtime/executor/program_file.h"
#include "runtime/platform/heap.h"
#include "runtime/platform/lock.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight {

struct InstanceOptions {
  OperatorTables operators;
  Span<const Backend> backends;
  int threads = 0;                 // The most that a run uses; 0 for as many as the process can keep busy.
  size_t memory_limit = SIZE_MAX;  // For everything but the file's own bytes.
  bool only_check = false;         // As in Environment.
};

// All methods of a program, loaded, with the memory that they run in and the state that they keep.
// Threads that share an instance hold its lock from setting a method's inputs until they have read its outputs.
class Instance {
 public:
  static Result<std::unique_ptr<Instance>> load(std::shared_ptr<const ProgramFile> file,
                                                const InstanceOptions& options);
  // Another instance of the same file, in its initial state and with random numbers of its own. The weights of a
  // program that trains are state, so there it waits for its turn and takes a copy of this one's.
  Result<std::unique_ptr<Instance>> spawn();

  const Program& program() const { return file_->program(); }
  Span<Method> methods() { return methods_; }
  // Fails with InvalidArgument, and lists the methods that there are.
  Result<Method*> method(std::string_view name);
  Generator& generator() { return generator_; }
  // As torch.manual_seed. Until then the system seeds the generator, and again in a forked child.
  void seed(uint64_t number);
  // Goes on with a stream that was saved.
  void resume(const Generator& saved);
  StateCondition& condition() { return condition_; }
  Lock& lock() { return lock_; }
  int threads() const { return threads_; }
  size_t memory_left() const { return options_.memory_limit - heap_.used(); }
  // After a run, fails if its results can't be handed out: the file was lost meanwhile, or copies of the first outputs
  // would pass the memory limit, as an expanded view can.
  Status check_outputs(const Method& method, size_t count) const;

  // The state is the memory whose contents carry over from one run to the next.
  Status reset_state();
  // Has `reset_state` leave these parts of the state as they are. With nothing, it refuses instead.
  void keep_on_reset(const std::optional<std::vector<Bytes>>& learned);
  // A snapshot is the program's fingerprint, a CRC, and then the state. Both calls need a buffer of exactly its size.
  size_t snapshot_size() const;
  Status save_state(Span<std::byte> buffer);
  Status restore_state(Bytes saved);

 private:
  friend class Turn;

  struct Part {
    size_t block;  // Of the state.
    size_t offset;
    size_t size;
  };

  Instance(std::shared_ptr<const ProgramFile> file, const InstanceOptions& options)
      : file_(std::move(file)), options_(options), heap_(options.memory_limit) {}
  Status load_methods();
  Result<Span<std::byte>> allocate_arena(size_t index, Span<const MethodMeta> users);
  Result<uint64_t> fingerprint();
  Status begin_turn();

  std::shared_ptr<const ProgramFile> file_;
  InstanceOptions options_;
  int threads_ = 1;
  HeapAllocator heap_;
  std::vector<Method> methods_;
  std::vector<Span<std::byte>> state_;
  std::optional<uint64_t> fingerprint_;
  std::optional<std::vector<Part>> learned_ = std::vector<Part>();
  StateCondition condition_ = StateCondition::Whole;
  Lock lock_;

  Generator generator_;
  uint32_t forks_seen_ = fork_count();
  // Once there is a seed, each spawn's stream follows from it and from the spawn's number.
  std::atomic<bool> is_seeded_ = false;
  std::atomic<uint64_t> key_ = 0;
  std::atomic<uint64_t> spawns_ = 0;
};

// Ends a run that has taken too long.
class Deadline final : public Watchdog {
 public:
  // Counts from now. Infinity never passes.
  explicit Deadline(double seconds);
  Status poll() override;
  bool must_stop() override;

 private:
  double seconds_;
  int64_t start_;
};

// Takes an instance's lock, and keeps a share of the thread pool, for as long as it lasts.
class Turn {
 public:
  // Waits for other threads, until `watchdog` fails.
  static Result<Turn> take(Instance& instance, Watchdog& watchdog);
  Turn(Turn&& other) noexcept : lock_(std::exchange(other.lock_, nullptr)) {}
  ~Turn() {
    if (lock_ != nullptr) lock_->unlock();
  }

 private:
  explicit Turn(Lock& lock) : lock_(&lock) {}
  Lock* lock_;
  PoolStay stay_;
};

}  // namespace rushlight
