#include "runtime/generation/paged_cache.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "runtime/generation/page_tree.h"

namespace rushlight::generation {
namespace {

// The default capacity goes past this only to hold one context.
constexpr uint64_t kUsualBytes = uint64_t{4} << 30;

// The keys and values of one layer, or of several that share them.
struct Store {
  int64_t heads = 0;
  compute::PageFormat format;
  int64_t window = 0;  // The widest of its layers'; 0 for none.
  int64_t offset = 0;  // In a page of its reach.

  Reach reach() const { return window == 0 ? kWhole : kWindow; }
  bool suits(const compute::PagedAttention& a) const {
    return heads == a.key_heads && format.key_size == a.format.key_size && format.value_size == a.format.value_size;
  }
};

size_t saturated_product(size_t a, size_t b) { return b != 0 && a > SIZE_MAX / 2 / b ? SIZE_MAX / 2 : a * b; }

class PagedCache final : public Cache {
 public:
  PagedCache(const Description& description, const InstanceOptions& options) : Cache(description, options) {}

  Status load(std::shared_ptr<const ProgramFile> file, size_t cache_tokens) {
    RL_ASSIGN(instance_, Instance::load(std::move(file), options()));
    RL_ASSIGN(const Method* const forward, instance_->method("forward"));
    const Result<TensorInfo> logits = forward->meta().output_tensor(0);
    RL_REQUIRE(logits.ok() && logits->sizes.size() == 2 && logits->sizes[0] > 0 && !stores_.empty(), InvalidProgram,
               "the file says that its cache has pages, but its forward method is not made for them");
    most_logit_rows_ = std::min<size_t>(logits->sizes[0], model_.chunk);

    PageTree::Sizes sizes;
    sizes.chunk = model_.chunk;
    for (Store& store : stores_) {
      store.offset = static_cast<int64_t>(sizes.page_bytes[store.reach()]);
      const uint64_t bytes = store.offset + store.heads * store.format.bytes();
      RL_REQUIRE(bytes <= kMaxBlockSize, OutOfMemory,
                 "a page of the cache takes {} bytes, which is more than the address space", bytes);
      sizes.page_bytes[store.reach()] = bytes;
      sizes.window = std::max<size_t>(sizes.window, store.window);
    }
    const size_t node_bytes = sizes.page_bytes[kWhole] + sizes.page_bytes[kWindow];
    // One page is for the copy of a shared one.
    const auto bytes_for = [&](size_t tokens) { return saturated_product((tokens - 1) / kPageTokens + 2, node_bytes); };
    const size_t one = bytes_for(model_.context);
    const size_t usual =
        std::min<uint64_t>(saturated_product(one, kUsualContexts), std::max<uint64_t>(one, kUsualBytes));
    sizes.capacity = std::min(cache_tokens == 0 ? usual : bytes_for(cache_tokens), instance_->memory_left());
    sizes.most_kept = cache_tokens == 0 ? saturated_product(one, kKeptContexts) : sizes.capacity;
    RL_REQUIRE(sizes.capacity / 2 >= node_bytes, OutOfMemory,
               "the memory limit leaves {} bytes for the cache, which needs at least {}", sizes.capacity,
               2 * uint64_t{node_bytes});
    capacity_tokens_ = (sizes.capacity / node_bytes - 1) * kPageTokens;
    tree_.emplace(sizes);
    return {};
  }

  size_t most_logit_rows() const override { return most_logit_rows_; }

  bool could_hold(size_t count) const override { return tree_->could_hold(count); }

  Result<bool> admit(Sequence& sequence) override {
    PageTree::Path path;
    const auto identity = [&](size_t position) { return sequence.identity(position); };
    RL_ASSIGN(const bool fits, tree_->open(path, sequence.tokens.size(), identity));
    sequence.computed = path.length;
    if (fits) paths_[&sequence] = std::move(path);
    return fits;
  }

  Result<bool> grow(Sequence& sequence, size_t count) override { return tree_->grow(paths_[&sequence], count); }

  void commit(Sequence& sequence) override {
    tree_->commit(paths_[&sequence], sequence.computed, [&](size_t position) { return sequence.identity(position); });
  }

  // A run writes only past what was computed.
  bool recover(Sequence& /*sequence*/, bool /*was_interrupted*/) override { return true; }

  void release(Sequence& sequence) override {
    tree_->close(paths_[&sequence]);
    paths_.erase(&sequence);
  }

  void report(CacheUsage& usage) const override {
    usage.capacity_tokens = capacity_tokens_;
    usage.used_bytes = tree_->used_bytes();
    usage.kept_bytes = tree_->kept_bytes();
  }

 private:
  Result<Entry> enter(Span<const Piece> pieces, Watchdog& /*watchdog*/) override {
    for (const Reach reach : {kWhole, kWindow}) {
      rows_[reach].clear();
      Range rows;
      for (const Piece& piece : pieces) {
        rows = {rows.end, rows.end + static_cast<int64_t>(piece.rows())};
        rows_[reach].push_back({rows, static_cast<int64_t>(piece.start), paths_[piece.sequence].pages[reach].data()});
      }
    }
    instance_->condition() = StateCondition::Whole;  // Its buffers carry nothing from one run to the next.
    return Entry{instance_.get(), 0};
  }

  Status declare(int64_t index, const compute::PagedAttention& attention) override {
    const auto count = static_cast<int64_t>(stores_.size());
    RL_REQUIRE(0 <= index && index <= count, InvalidProgram, "expected a store from 0 to {}, got {}", count, index);
    const int64_t window = static_cast<uint64_t>(attention.window) < model_.context ? attention.window : 0;
    if (index == count) {
      stores_.push_back(
          {attention.key_heads, {attention.format.key_size, attention.format.value_size, model_.rounds_cache}, window});
    }
    Store& store = stores_[index];
    store.window = window == 0 || store.window == 0 ? 0 : std::max(window, store.window);
    return {};
  }

  Status find_pages(int64_t index, compute::PagedAttention& attention) override {
    const Store* store = static_cast<uint64_t>(index) < stores_.size() ? &stores_[index] : nullptr;
    const bool holds_all = store != nullptr && store->suits(attention) &&
                           (store->window == 0 || (0 < attention.window && attention.window <= store->window));
    RL_REQUIRE(holds_all, InvalidProgram, "store {} was made for other keys", index);
    attention.format = store->format;
    attention.page_offset = store->offset;
    attention.sequences = rows_[store->reach()];
    return {};
  }

  std::vector<Store> stores_;
  std::unique_ptr<Instance> instance_;
  size_t most_logit_rows_ = 1;
  size_t capacity_tokens_ = 0;
  std::optional<PageTree> tree_;
  std::unordered_map<const Sequence*, PageTree::Path> paths_;
  std::array<std::vector<compute::SequenceRows>, kReaches> rows_;
};

}  // namespace

Result<std::unique_ptr<Cache>> make_paged_cache(std::shared_ptr<const ProgramFile> file, const Description& description,
                                                const InstanceOptions& options, size_t cache_tokens) {
  auto cache = std::make_unique<PagedCache>(description, options);
  RL_TRY(cache->load(std::move(file), cache_tokens));
  return std::unique_ptr<Cache>(std::move(cache));
}

}  // namespace rushlight::generation
