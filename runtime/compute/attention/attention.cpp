#include "runtime/compute/attention/attention.h"

#include <algorithm>

#include "runtime/compute/attention/few_queries.h"
#include "runtime/compute/attention/float_attention.h"
#include "runtime/compute/attention/integer_attention.h"

namespace rushlight::compute {
namespace {

// Cuts each head's queries into blocks of nearly equal numbers of whole units. The last block takes the rest.
class Blocks {
 public:
  explicit Blocks(const Attention& a)
      : a_(a),
        units_(std::max<int64_t>(divide_up(a.queries - kQueriesTogether, kUnit), 1)),
        in_head_(divide_up(units_, kBlockQueries / kUnit)) {}

  int64_t count() const { return a_.batches * a_.heads * in_head_; }

  Block operator[](int64_t index) const {
    const int64_t head = index / in_head_;
    const Range units = part_of(units_, in_head_, index % in_head_);
    return {
        head / a_.heads, head % a_.heads, {units.begin * kUnit, units.end == units_ ? a_.queries : units.end * kUnit}};
  }

 private:
  const Attention& a_;
  int64_t units_;
  int64_t in_head_;
};

// What a thread notes, ahead of the rest of its scratch, about what that holds.
struct alignas(64) Contents {
  bool is_rounded;
  int64_t prepared_head;  // Among the heads of keys, through the whole batch.
};

void attend_block(const Attention& a, const Block& block, Worker& worker) {
  if (a.queries <= kQueriesTogether && a.key.column_stride == 1 && a.value.column_stride == 1) {
    return attend_few_queries(a, block, {block.keys(a), a.key.row_stride}, {block.values(a), a.value.row_stride},
                              worker.floats());
  }
  auto& contents = *reinterpret_cast<Contents*>(worker.scratch);
  std::byte* scratch = worker.scratch + sizeof(Contents);
  const int64_t head = block.batch * a.heads + block.head;
  if (worker.memo < 0) contents = {false, -1};
  if (worker.memo != head && a.may_round && suits_integers(a)) contents = {round_head(a, block, scratch), -1};
  worker.memo = head;
  if (contents.is_rounded) return attend_in_integers(a, block, scratch);
  const int64_t key_head = head / (a.heads / a.key_heads);
  if (contents.prepared_head != key_head) prepare_head(a, block, scratch);
  contents.prepared_head = key_head;
  attend_in_floats(a, block, scratch);
}

}  // namespace

Scratch attention_scratch(const Attention& attention) {
  const uint64_t integers = attention.may_round ? integer_head_bytes(attention) : 0;
  return {0, sizeof(Contents) + std::max(float_head_bytes(attention), integers)};
}

void attend(const Attention& a, const Workspace& workspace) {
  if (a.queries == 0 || a.value_size == 0) return;
  const Blocks blocks(a);
  const double work = static_cast<double>(a.batches * a.heads * (a.queries + 8)) *
                      static_cast<double>(a.keys * (a.key_size + a.value_size));
  workspace.parallel_for(blocks.count(), work,
                         [&](int64_t task, Worker& worker) { attend_block(a, blocks[task], worker); });
}

}  // namespace rushlight::compute
