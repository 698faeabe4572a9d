#include "runtime/executor/instance.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/platform/clock.h"
#include "runtime/platform/crc32.h"
#include "runtime/platform/entropy.h"
#include "runtime/platform/processor.h"
#include "runtime/platform/thread_count.h"

namespace rushlight {
namespace {

struct SnapshotHeader {
  uint64_t fingerprint;
  uint64_t crc;  // Of the state.
};

}  // namespace

Result<std::unique_ptr<Instance>> Instance::load(std::shared_ptr<const ProgramFile> file,
                                                 const InstanceOptions& options) {
  RL_REQUIRE(options.threads >= 0, InvalidArgument, "expected a positive number of threads, got {}", options.threads);
  RL_TRY(check_instruction_limit());
  std::unique_ptr<Instance> instance(new Instance(std::move(file), options));
  RL_TRY(instance->file_->check());
  RL_TRY(instance->load_methods());
  instance->generator_ = keyed_generator(random_key());
  return instance;
}

Result<std::unique_ptr<Instance>> Instance::spawn() {
  RL_ASSIGN(std::unique_ptr<Instance> other, load(file_, options_));
  if (is_seeded_) {
    other->seed(derived_key(key_, spawns_++));
    other->generator_ = keyed_generator(other->key_);
  }
  if (!program().method_meta("__et_training_fqn_forward").ok()) return other;
  Deadline never(INFINITY);
  RL_ASSIGN(const Turn turn, Turn::take(*this, never));
  for (size_t i = 0; i < state_.size(); ++i) std::copy(state_[i].begin(), state_[i].end(), other->state_[i].begin());
  other->learned_ = learned_;
  other->condition_ = condition_;
  return other;
}

void Instance::seed(uint64_t number) {
  generator_ = Generator(number);
  key_ = number;
  spawns_ = 0;
  is_seeded_ = true;
}

void Instance::resume(const Generator& saved) {
  seed(uint64_t{saved.engine.words[0]} << 32 | saved.engine.next);
  generator_ = saved;
}

Status Instance::begin_turn() {
  if (std::exchange(forks_seen_, fork_count()) != fork_count() && !is_seeded_)
    generator_ = keyed_generator(random_key());
  return file_->check();
}

Status Instance::load_methods() {
  threads_ = std::min(options_.threads == 0 ? default_thread_count() : options_.threads, kMaxWorkers);
  const Environment environment = {options_.operators, options_.backends,   &process_pool(),       threads_,
                                   &generator_,        options_.only_check, options_.memory_limit, &condition_};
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

Status Instance::check_outputs(const Method& method, size_t count) const {
  RL_TRY(file_->check());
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

void Instance::keep_on_reset(const std::optional<std::vector<Bytes>>& learned) {
  learned_.reset();
  if (!learned) return;
  learned_.emplace();
  for (const Bytes bytes : *learned) {
    for (size_t i = 0; i < state_.size(); ++i) {
      const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(state_[i].data());
      if (fits(offset, bytes.size(), state_[i].size())) learned_->push_back({i, offset, bytes.size()});
    }
  }
}

Status Instance::reset_state() {
  if (condition_ == StateCondition::HalfTrained) return require_whole(condition_);
  RL_REQUIRE(learned_.has_value(), NotSupported,
             "this file does not say which of its buffers are learned, so a reset could erase the training: export it "
             "again with this release");
  size_t size = 0;
  for (const Part& part : *learned_) size += part.size;
  HeapAllocator memory;
  RL_ASSIGN(std::byte* const kept, memory.allocate(size, 1));
  std::byte* next = kept;
  for (const Part& part : *learned_) next = std::copy_n(state_[part.block].data() + part.offset, part.size, next);

  condition_ = size == 0 ? StateCondition::HalfRun : StateCondition::HalfTrained;
  for (const Span<std::byte> block : state_) HeapAllocator::clear(block);
  for (Method& method : methods_) RL_TRY(method.load_initial_state());
  next = kept;
  for (const Part& part : *learned_) {
    std::copy_n(next, part.size, state_[part.block].data() + part.offset);
    next += part.size;
  }
  condition_ = StateCondition::Whole;
  return {};
}

Result<uint64_t> Instance::fingerprint() {
  if (!fingerprint_) {
    RL_ASSIGN(fingerprint_, program().fingerprint());
  }
  return *fingerprint_;
}

size_t Instance::snapshot_size() const {
  size_t size = sizeof(SnapshotHeader);
  for (const Span<std::byte> block : state_) size += block.size();
  return size;
}

Status Instance::save_state(Span<std::byte> buffer) {
  RL_REQUIRE(buffer.size() == snapshot_size(), InvalidArgument, "a snapshot has {} bytes, got room for {}",
             snapshot_size(), buffer.size());
  RL_TRY(require_whole(condition_));
  SnapshotHeader header = {};
  RL_ASSIGN(header.fingerprint, fingerprint());
  std::byte* next = buffer.data() + sizeof header;
  for (const Span<std::byte> block : state_) next = std::copy(block.begin(), block.end(), next);
  header.crc = crc32(buffer.subspan(sizeof header, buffer.size() - sizeof header));
  std::memcpy(buffer.data(), &header, sizeof header);
  return {};
}

Status Instance::restore_state(Bytes saved) {
  RL_REQUIRE(saved.size() == snapshot_size(), InvalidArgument,
             "expected a snapshot of this program, of {} bytes, got {}", snapshot_size(), saved.size());
  SnapshotHeader header;
  std::memcpy(&header, saved.data(), sizeof header);
  RL_ASSIGN(const uint64_t own, fingerprint());
  RL_REQUIRE(header.fingerprint == own, InvalidArgument,
             "expected a snapshot of this program, got one of another, or of other weights");
  RL_REQUIRE(header.crc == crc32(saved.subspan(sizeof header, saved.size() - sizeof header)), InvalidArgument,
             "the snapshot is damaged");
  condition_ = learned_ && learned_->empty() ? StateCondition::HalfRun : StateCondition::HalfTrained;
  const std::byte* next = saved.data() + sizeof header;
  for (const Span<std::byte> block : state_) {
    std::copy_n(next, block.size(), block.data());
    next += block.size();
  }
  condition_ = StateCondition::Whole;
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
  Turn turn(lock);
  RL_TRY(instance.begin_turn());
  return turn;
}

}  // namespace rushlight
