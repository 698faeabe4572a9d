#include "runtime/compute/attention/attention.h"

#include <algorithm>
#include <limits>

#include "runtime/compute/attention/integer_attention.h"
#include "runtime/compute/attention/scores.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// A multiple of every tile's height. Its scores against 1,500 keys take 144 KB.
constexpr int64_t kBlockQueries = 24;
// With fewer queries than this, packing the keys and values costs more than it saves.
constexpr int64_t kFewQueries = 4;
constexpr int64_t kStripColumns = kStripPanels * kPanel;

// Where things lie in a thread's scratch, in floats.
struct Layout {
  explicit Layout(const Attention& a)
      : score_stride(round_up(a.keys, kPanel) | kPanel),
        values(packed_size(a.key_size, a.keys)),
        scores(values + packed_size(a.keys, a.value_size)),
        mask(scores + std::min(a.queries, kBlockQueries) * score_stride),
        queries(mask + score_stride),
        end(queries + std::min(a.queries, kBlockQueries) * a.key_size) {}

  int64_t score_stride;
  int64_t values;  // The packed keys come before them.
  int64_t scores;
  int64_t mask;
  int64_t queries;
  int64_t end;
};

// A block of one head's queries.
class Block {
 public:
  Block(const Attention& attention, int64_t batch, int64_t head, Range queries, float* scratch)
      : a_(attention),
        layout_(attention),
        batch_(batch),
        head_(head),
        key_head_(head / (attention.heads / attention.key_heads)),
        queries_(queries),
        keys_(keys_seen_by(queries.end - 1)),
        scratch_(scratch) {}

  // `packed_head` says whose keys and values the scratch holds.
  void attend(int64_t& packed_head) const {
    const Matrices query = contiguous_queries();
    const float* key = a_.key.at(batch_, key_head_, 0);
    const float* value = a_.value.at(batch_, key_head_, 0);
    float* scores = scratch_ + layout_.scores;
    float* out = a_.out.at(batch_, head_, queries_.begin);
    float shares[kBlockQueries];

    if (a_.queries < kFewQueries && a_.key.column_stride == 1 && a_.value.column_stride == 1) {
      for (int64_t i = 0; i < queries_.size(); ++i) {
        dot_rows(query.at(0, i, 0), key, a_.key.row_stride, keys_, a_.key_size, scores + i * layout_.score_stride);
      }
      weigh(shares);
      for (int64_t i = 0; i < queries_.size(); ++i) {
        mix_rows(scores + i * layout_.score_stride, value, a_.value.row_stride, keys_, a_.value_size,
                 out + i * a_.out.row_stride);
      }
    } else {
      if (packed_head != batch_ * a_.key_heads + key_head_) {
        const int64_t keys = keys_seen_by(a_.queries - 1);
        pack_panels({key, a_.key.column_stride, a_.key.row_stride}, a_.key_size, keys, scratch_);
        pack_panels({value, a_.value.row_stride, a_.value.column_stride}, keys, a_.value_size,
                    scratch_ + layout_.values);
        packed_head = batch_ * a_.key_heads + key_head_;
      }
      multiply(query, a_.key_size, {scratch_, a_.key_size * kPanel, keys_}, scores, layout_.score_stride);
      weigh(shares);
      const Panels values{scratch_ + layout_.values, keys_seen_by(a_.queries - 1) * kPanel, a_.value_size};
      multiply({scores, layout_.score_stride}, keys_, values, out, a_.out.row_stride);
    }
    scale_rows(out, a_.out.row_stride, queries_.size(), a_.value_size, shares);
  }

 private:
  int64_t keys_seen_by(int64_t query) const { return a_.causal ? std::min(a_.keys, query + 1) : a_.keys; }

  Matrices contiguous_queries() const {
    const Matrices query{a_.query.at(batch_, head_, queries_.begin), a_.query.row_stride, a_.query.column_stride};
    if (query.column_stride == 1) return query;
    copy_matrix(query, queries_.size(), a_.key_size, scratch_ + layout_.queries, a_.key_size);
    return {scratch_ + layout_.queries, a_.key_size};
  }

  void multiply(const Matrices& left, int64_t depth, const Panels& right, float* out, int64_t out_stride) const {
    Strip strip{queries_.size(), depth, left.data, left.row_stride, {}, nullptr, out_stride, {}, {}};
    for (int64_t column = 0; column < right.columns; column += kStripColumns) {
      strip.right = {right.data + column / kPanel * right.stride, right.stride,
                     std::min(kStripColumns, right.columns - column)};
      strip.out = out + column;
      run_microkernel(strip);
    }
  }

  // Turns the scores into weights, which sum to 1 / share in each row.
  void weigh(float* shares) const {
    const bool same_mask = (a_.added.data != nullptr ? a_.added.row_stride : a_.allowed.row_stride) == 0;
    const float* mask = nullptr;
    float tops[kBlockQueries];
    for (int64_t i = 0; i < queries_.size(); ++i) {
      if (i == 0 || !same_mask) mask = mask_row(queries_.begin + i);
      tops[i] = mask_scores(scratch_ + layout_.scores + i * layout_.score_stride, keys_seen_by(queries_.begin + i),
                            a_.scale, mask, a_.fills);
    }
    for (int64_t i = 0; i < queries_.size(); ++i) {
      float* row = scratch_ + layout_.scores + i * layout_.score_stride;
      const int64_t seen = keys_seen_by(queries_.begin + i);
      shares[i] = exponentiate_scores(row, seen, tops[i]);
      if (shares[i] == 0 && seen > 0 && !a_.safe) shares[i] = std::numeric_limits<float>::quiet_NaN();
      std::fill(row + seen, row + keys_, 0.0F);
    }
  }

  // What to add to a query's scores, or null.
  const float* mask_row(int64_t query) const {
    float* row = scratch_ + layout_.mask;
    if (a_.added.data != nullptr) {
      const float* added = a_.added.at(batch_, head_, query);
      if (a_.added.column_stride == 1) return added;
      copy_matrix({added, 0, a_.added.column_stride}, 1, keys_, row, 0);
      return row;
    }
    if (a_.allowed.data == nullptr) return nullptr;
    additive_mask(a_.allowed.at(batch_, head_, query), a_.allowed.column_stride, keys_, row);
    return row;
  }

  const Attention& a_;
  Layout layout_;
  int64_t batch_;
  int64_t head_;
  int64_t key_head_;
  Range queries_;
  int64_t keys_;  // Those that some query of the block sees.
  float* scratch_;
};

// A multiple of the blocks of both kinds.
constexpr int64_t kRoundedQueries = 96;

// What a thread notes, ahead of the rest of its scratch, about the head that it last tried to round.
struct alignas(64) Attempt {
  bool is_rounded;
  int64_t packed_head;
};

void attend_rounded(const Attention& attention, double work, const Workspace& workspace) {
  const int64_t blocks = divide_up(attention.queries, kRoundedQueries);
  workspace.parallel_for(attention.batches * attention.heads * blocks, work, [&](int64_t task, Worker& worker) {
    const int64_t batch = task / blocks / attention.heads;
    const int64_t head = task / blocks % attention.heads;
    const int64_t begin = task % blocks * kRoundedQueries;
    const int64_t end = std::min(begin + kRoundedQueries, attention.queries);
    auto& attempt = *reinterpret_cast<Attempt*>(worker.scratch);
    std::byte* scratch = worker.scratch + sizeof(Attempt);
    if (worker.memo != task / blocks) attempt = {round_head(attention, batch, head, scratch), -1};
    worker.memo = task / blocks;
    if (attempt.is_rounded) return attend_in_integers(attention, batch, head, {begin, end}, scratch);
    for (int64_t first = begin; first < end; first += kBlockQueries) {
      Block(attention, batch, head, {first, std::min(first + kBlockQueries, end)}, reinterpret_cast<float*>(scratch))
          .attend(attempt.packed_head);
    }
  });
}

}  // namespace

Scratch attention_scratch(const Attention& attention) {
  const size_t bytes = float_bytes(Layout(attention).end);
  return {0, attention.may_round ? sizeof(Attempt) + std::max(bytes, integer_head_bytes(attention)) : bytes};
}

void attend(const Attention& attention, const Workspace& workspace) {
  if (attention.value_size == 0) return;
  const int64_t blocks = divide_up(attention.queries, kBlockQueries);
  const int64_t heads = attention.batches * attention.heads;
  const double work = static_cast<double>(heads * (attention.queries + 8)) *
                      static_cast<double>(attention.keys * (attention.key_size + attention.value_size));
  if (attention.may_round && suits_integers(attention)) return attend_rounded(attention, work, workspace);
  workspace.parallel_for(heads * blocks, work, [&](int64_t task, Worker& worker) {
    const int64_t head = task / blocks;
    const Range queries = part_of(attention.queries, blocks, task % blocks);
    Block(attention, head / attention.heads, head % attention.heads, queries, worker.floats()).attend(worker.memo);
  });
}

}  // namespace rushlight::compute
