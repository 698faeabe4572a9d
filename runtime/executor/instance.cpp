#include "runtime/executor/instance.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "runtime/platform/clock.h"
#include "runtime/platform/thread_count.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight {

Result<std::unique_ptr<Instance>> Instance::load(std::shared_ptr<const ProgramFile> file,
                                                 const InstanceOptions& options) {
  RL_REQUIRE(options.threads >= 0, InvalidArgument, "expected a positive number of threads, got {}", options.threads);
  std::unique_ptr<Instance> instance(new Instance(std::move(file), options));
  RL_TRY(instance->load_methods());
  return instance;
}

Result<std::unique_ptr<Instance>> Instance::spawn() {
  RL_ASSIGN(std::unique_ptr<Instance> other, load(file_, options_));
  if (!program().method_meta("__et_training_fqn_forward").ok()) return other;
  Deadline never(INFINITY);
  RL_ASSIGN(const Turn turn, Turn::take(*this, never));
  for (size_t i = 0; i < state_.size(); ++i) std::copy(state_[i].begin(), state_[i].end(), other->state_[i].begin());
  return other;
}

Status Instance::load_methods() {
  threads_ = std::min(options_.threads == 0 ? default_thread_count() : options_.threads, kMaxWorkers);
  const Environment environment = {options_.operators, options_.backends,   &process_pool(),      threads_,
                                   &generator_,        options_.only_check, options_.memory_limit};
  std::vector<MethodMeta> metas(program().num_methods());
  for (size_t i = 0; i < metas.size(); ++i) metas[i] = *program().method_meta(i);

  std::vector<Span<std::byte>> shared;
  methods_.reserve(metas.size());
  for (const MethodMeta& meta : metas) {
    std::vector<Span<std::byte>> arenas(meta.num_arenas());
    for (size_t i = 0; i < arenas.size(); ++i) {
      if (i == shared.size()) {
        RL_ASSIGN(shared.emplace_back(), program().shares_arena(i) ? allocate_arena(i, metas) : Span<std::byte>());
      }
      RL_ASSIGN(arenas[i], program().shares_arena(i) ? shared[i] : allocate_arena(i, {&meta, 1}));
    }
    Allocator* const sparse = meta.has_dynamic_shapes() ? &heap_.sparse() : nullptr;
    RL_ASSIGN(Method method, Method::load(program(), meta.name(), environment, {heap_, arenas, sparse}));
    methods_.push_back(std::move(method));
  }
  return {};
}

Result<Span<std::byte>> Instance::allocate_arena(size_t index, Span<const MethodMeta> users) {
  size_t size = 0;
  bool is_sparse = false;
  for (const MethodMeta& user : users) {
    if (index >= user.num_arenas()) continue;
    size = std::max(size, *user.arena_size(index));
    // A cache in the state fills bit by bit, and a dynamic tensor may use little of its place.
    is_sparse = is_sparse || index > 0 || user.has_dynamic_shapes();
  }
  RL_ASSIGN(std::byte * start, (is_sparse ? heap_.sparse() : heap_).allocate(size, Allocator::kAlignment));
  const Span<std::byte> arena(start, size);
  if (index > 0 || !program().shares_arena(index)) state_.push_back(arena);
  return arena;
}

Result<Method*> Instance::method(std::string_view name) {
  for (Method& method : methods_) {
    if (method.meta().name() == name) return &method;
  }
  return program().method_meta(name).status();
}

Status Instance::check_room_for_outputs(const Method& method, size_t count) const {
  size_t left = options_.memory_limit;
  const auto take = [&](const Value& value) -> Status {
    const size_t size = value.is_tensor() ? value.tensor().nbytes() : 0;
    RL_REQUIRE(size <= left, OutOfMemory, "the outputs of {} take more than the memory limit of {} bytes",
               method.meta().name(), options_.memory_limit);
    left -= size;
    return {};
  };
  for (size_t i = 0; i < count; ++i) {
    const Value& output = method.output(i);
    RL_TRY(take(output));
    if (output.kind() != Value::Kind::TensorList) continue;
    for (const Value* item : output.items()) RL_TRY(take(*item));
  }
  return {};
}

Status Instance::reset_state() {
  for (const Span<std::byte> block : state_) HeapAllocator::clear(block);
  for (Method& method : methods_) RL_TRY(method.load_initial_state());
  return {};
}

// It leaves out the weights, since reading them all would cost as much as a run.
uint64_t Instance::fingerprint() {
  const Bytes tables = program().tables();
  if (!fingerprint_) {
    fingerprint_ = std::hash<std::string_view>()({reinterpret_cast<const char*>(tables.data()), tables.size()});
  }
  return *fingerprint_;
}

size_t Instance::snapshot_size() const {
  size_t size = sizeof(uint64_t);
  for (const Span<std::byte> block : state_) size += block.size();
  return size;
}

Status Instance::save_state(Span<std::byte> buffer) {
  RL_REQUIRE(buffer.size() == snapshot_size(), InvalidArgument, "a snapshot has {} bytes, got room for {}",
             snapshot_size(), buffer.size());
  const uint64_t mark = fingerprint();
  std::memcpy(buffer.data(), &mark, sizeof mark);
  std::byte* next = buffer.data() + sizeof mark;
  for (const Span<std::byte> block : state_) next = std::copy(block.begin(), block.end(), next);
  return {};
}

Status Instance::restore_state(Bytes saved) {
  RL_REQUIRE(saved.size() == snapshot_size(), InvalidArgument,
             "expected a snapshot of this program, of {} bytes, got {}", snapshot_size(), saved.size());
  const uint64_t mark = fingerprint();
  RL_REQUIRE(std::memcmp(saved.data(), &mark, sizeof mark) == 0, InvalidArgument,
             "expected a snapshot of this program, got one of another");
  const std::byte* next = saved.data() + sizeof mark;
  for (const Span<std::byte> block : state_) {
    std::copy_n(next, block.size(), block.data());
    next += block.size();
  }
  return {};
}

Deadline::Deadline(double seconds) : seconds_(seconds), start_(std::isinf(seconds) ? 0 : monotonic_nanoseconds()) {}

bool Deadline::must_stop() {
  return !std::isinf(seconds_) && static_cast<double>(monotonic_nanoseconds() - start_) >= seconds_ * 1e9;
}

Status Deadline::poll() {
  RL_REQUIRE(!must_stop(), Cancelled, "timed out: the run took longer than its timeout of {} seconds", seconds_);
  return {};
}

Result<Turn> Turn::take(Instance& instance, Watchdog& watchdog) {
  constexpr int64_t kPatience = 5'000'000;
  Lock& lock = instance.lock();
  RL_REQUIRE(!lock.is_held_by_this_thread(), InvalidState, "a module cannot be used from within its own run");
  while (!lock.try_lock_for(kPatience)) RL_TRY(watchdog.poll());
  return Turn(lock);
}

}  // namespace rushlight
