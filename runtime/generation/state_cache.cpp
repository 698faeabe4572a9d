#include "runtime/generation/state_cache.h"

#include <algorithm>
#include <list>

namespace rushlight::generation {
namespace {

struct Slot {
  std::unique_ptr<Instance> instance;
  const Sequence* owner = nullptr;
  std::vector<uint64_t> tokens;  // The identities of those that its state holds.
  bool is_fresh = true;          // Whether its state is as it was loaded.
};

class StateCache final : public Cache {
 public:
  StateCache(std::shared_ptr<const ProgramFile> file, const Description& description, const InstanceOptions& options)
      : Cache(description, options), file_(std::move(file)) {}

  Status load(size_t cache_tokens) {
    RL_TRY(add_slot());
    const Instance& instance = *slots_.front().instance;
    state_bytes_ = instance.snapshot_size();
    const size_t each = std::max<size_t>(options().memory_limit - instance.memory_left(), 1);
    const size_t asked = cache_tokens == 0 ? kUsualContexts : std::max<size_t>(cache_tokens / model_.context, 1);
    most_slots_ = std::min(asked, options().memory_limit / each);
    most_idle_ = cache_tokens == 0 ? kKeptContexts : most_slots_;
    return {};
  }

  size_t most_logit_rows() const override { return 1; }

  bool could_hold(size_t /*count*/) const override { return true; }

  Result<bool> admit(Sequence& sequence) override {
    Slot* best = nullptr;
    size_t reused = 0;
    size_t idle = 0;
    for (Slot& slot : slots_) {
      if (slot.owner != nullptr) continue;
      ++idle;
      const size_t own = reusable(slot, sequence);
      if (best != nullptr && own <= reused) continue;
      best = &slot;
      reused = own;
    }
    // A conversation is not lost for the sake of its first few tokens, while there is room.
    const bool spares = best != nullptr && 2 * reused < best->tokens.size() && idle < most_idle_;
    if ((best == nullptr || spares) && slots_.size() < most_slots_) {
      RL_TRY(add_slot());
      best = &slots_.back();
      reused = 0;
    }
    if (best == nullptr) return false;
    best->owner = &sequence;
    best->tokens.resize(reused);
    sequence.computed = reused;
    return true;
  }

  Result<bool> grow(Sequence& /*sequence*/, size_t /*count*/) override { return true; }

  void commit(Sequence& sequence) override {
    std::vector<uint64_t>& tokens = slot_of(sequence)->tokens;
    while (tokens.size() < sequence.computed) tokens.push_back(sequence.identity(tokens.size()));
  }

  bool recover(Sequence& sequence, bool was_interrupted) override {
    Slot& slot = *slot_of(sequence);
    const bool holds = was_interrupted && model_.cache == CacheKind::Positions;
    if (holds) slot.instance->condition() = StateCondition::Whole;  // Only later rows were being written.
    if (!holds) slot.tokens.clear();
    return holds;
  }

  void release(Sequence& sequence) override {
    const auto slot = slot_of(sequence);
    slot->owner = nullptr;
    if (sequence.request.source) slot->tokens.clear();  // They say nothing of what was encoded.
    slots_.splice(slot->tokens.empty() ? slots_.begin() : slots_.end(), slots_, slot);
    const auto is_idle = [](const Slot& other) { return other.owner == nullptr; };
    if (static_cast<size_t>(std::count_if(slots_.begin(), slots_.end(), is_idle)) > most_idle_) {
      slots_.erase(std::find_if(slots_.begin(), slots_.end(), is_idle));
    }
  }

  void report(CacheUsage& usage) const override {
    usage.capacity_tokens = most_slots_ * model_.context;
    for (const Slot& slot : slots_) {
      // Buffers with a row for each position take memory as they fill.
      const size_t bytes = model_.cache == CacheKind::Recurrent ? (slot.tokens.empty() ? 0 : state_bytes_)
                                                                : state_bytes_ / model_.context * slot.tokens.size();
      (slot.owner != nullptr ? usage.used_bytes : usage.kept_bytes) += bytes;
    }
  }

 private:
  Status add_slot() {
    RL_ASSIGN(std::unique_ptr<Instance> instance, Instance::load(file_, options()));
    slots_.emplace_back().instance = std::move(instance);
    return {};
  }

  std::list<Slot>::iterator slot_of(const Sequence& sequence) {
    return std::find_if(slots_.begin(), slots_.end(), [&](const Slot& slot) { return slot.owner == &sequence; });
  }

  // The last token always runs, since the state holds no logits.
  size_t reusable(const Slot& slot, const Sequence& sequence) const {
    const size_t most = std::min(slot.tokens.size(), sequence.tokens.size() - 1);
    size_t count = 0;
    while (count < most && slot.tokens[count] == sequence.identity(count)) ++count;
    return model_.cache == CacheKind::Recurrent && count < slot.tokens.size() ? 0 : count;
  }

  Result<Entry> enter(Span<const Piece> pieces, Watchdog& watchdog) override {
    const Piece& piece = pieces[0];
    Slot& slot = *slot_of(*piece.sequence);
    Instance& instance = *slot.instance;
    if (piece.start > 0) return Entry{&instance, static_cast<int64_t>(piece.start)};
    if (!std::exchange(slot.is_fresh, false)) RL_TRY(instance.reset_state());
    if (std::optional<Tensor>& source = piece.sequence->request.source) {
      RL_ASSIGN(const Turn turn, Turn::take(instance, watchdog));
      RL_ASSIGN(Method* const encode, instance.method("encode"));
      const Value inputs[] = {Value::of_tensor(&*source)};
      RL_TRY(encode->set_inputs(inputs));
      RL_TRY(encode->execute(nullptr, &watchdog));
    }
    return Entry{&instance, 0};
  }

  Status declare(int64_t /*store*/, const compute::PagedAttention& /*attention*/) override { return {}; }

  Status find_pages(int64_t /*store*/, compute::PagedAttention& /*attention*/) override {
    return fail(Error::InvalidProgram, "the file's attention needs pages, but it says that its cache has none");
  }

  std::shared_ptr<const ProgramFile> file_;
  std::list<Slot> slots_;  // The idle ones are in the order in which they may go.
  size_t state_bytes_ = 0;
  size_t most_slots_ = 1;
  size_t most_idle_ = 1;
};

}  // namespace

Result<std::unique_ptr<Cache>> make_state_cache(std::shared_ptr<const ProgramFile> file, const Description& description,
                                                const InstanceOptions& options, size_t cache_tokens) {
  auto cache = std::make_unique<StateCache>(std::move(file), description, options);
  RL_TRY(cache->load(cache_tokens));
  return std::unique_ptr<Cache>(std::move(cache));
}

}  // namespace rushlight::generation
