#include "runtime/compute/attention/paged_attention.h"

#include <algorithm>
#include <cmath>

#include "runtime/compute/attention/block.h"
#include "runtime/compute/attention/segment.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// Threads share the segments of one query only when a call has few queries, so that little room is needed for that.
constexpr int64_t kMostSharedRows = 8;
constexpr int64_t kMostSharedBytes = int64_t{16} << 20;

// Queries of one sequence that have the same keys. They are numbered by token, and then by head within the group.
struct QueryBlock {
  const SequenceRows* sequence;
  int64_t key_head;
  Range queries;
};

// A thread's scratch, in floats.
struct Layout {
  explicit Layout(const PageFormat& format)
      : summary(Summary::floats(format.value_size)),
        wholes(kBlockQueries * round_up(format.key_size, kQuerySlice)),
        parts(wholes + kBlockQueries * summary),
        scores(parts + kBlockQueries * summary),
        pages(scores + static_cast<int64_t>(kSegmentScratch / sizeof(float))),
        end(pages + kSegmentPages * format.bytes() / int64_t{sizeof(float)}) {}

  int64_t summary;  // The size of one.
  int64_t wholes;   // The queries come before these.
  int64_t parts;
  int64_t scores;
  int64_t pages;
  int64_t end;
};

class Attending {
 public:
  explicit Attending(const PagedAttention& a) : a_(a), group_(a.heads / a.key_heads), layout_(a.format) {
    for (const SequenceRows& sequence : a.sequences) {
      const Range keys = keys_of({&sequence, 0, {0, sequence.rows.size() * group_}});
      blocks_ += blocks_in(sequence) * a.key_heads;
      rows_ = std::max(rows_, sequence.rows.end);
      most_segments_ = std::max(most_segments_, segments_of(keys).size());
      // With few queries, the time goes on reading the keys and values.
      work_ += static_cast<double>(a.key_heads * (sequence.rows.size() * group_ + 12)) *
               static_cast<double>(keys.size() * (a.format.key_size + a.format.value_size));
    }
  }

  void write_new_tokens(const Workspace& workspace) const {
    constexpr int64_t kScatterCost = 64;  // In multiply-adds.
    const auto work = static_cast<double>(a_.key_heads * rows_ * a_.format.key_size * kScatterCost);
    workspace.parallel_for(a_.key_heads * static_cast<int64_t>(a_.sequences.size()), work, [&](int64_t task, Worker&) {
      const SequenceRows& sequence = a_.sequences[task / a_.key_heads];
      const int64_t head = task % a_.key_heads;
      if (sequence.pages == nullptr) return;
      for (int64_t row = sequence.rows.begin, position = sequence.start; row < sequence.rows.end; ++row, ++position) {
        a_.format.write(a_.key.at(0, head, row), a_.value.at(0, head, row), position % kPageTokens,
                        page_of(sequence, head, position / kPageTokens));
      }
    });
  }

  void attend(const Workspace& workspace) const {
    const int64_t workers = workspace.useful_workers(work_);
    const int64_t shares = std::min(divide_up(3 * workers, blocks_), most_segments_);
    const bool has_room = float_bytes(rows_ * a_.heads * most_segments_ * layout_.summary) <= workspace.size.shared;
    if (workers > 1 && shares > 1 && has_room) return attend_in_shares(shares, workspace);
    workspace.parallel_for(blocks_, work_, [&](int64_t task, Worker& worker) {
      const QueryBlock block = block_at(task);
      const auto whole = [&](int64_t query) {
        return summary_at(worker.floats() + layout_.wholes, query - block.queries.begin);
      };
      for (int64_t query = block.queries.begin; query < block.queries.end; ++query) begin(block, query, whole(query));
      for_each_part(block, segments_of(keys_of(block)), worker.floats(),
                    [&](int64_t query, int64_t, const Summary& part) { fold(whole(query), part, value_size()); });
      for (int64_t query = block.queries.begin; query < block.queries.end; ++query) end(block, query, whole(query));
    });
  }

 private:
  void attend_in_shares(int64_t shares, const Workspace& workspace) const {
    auto* const kept = reinterpret_cast<float*>(workspace.shared);
    const auto place = [&](const QueryBlock& block, int64_t query, int64_t segment) {
      const int64_t first = seen_by(block, query).begin / kSegmentTokens;
      return summary_at(kept,
                        (row_of(block, query) * a_.heads + head_of(block, query)) * most_segments_ + segment - first);
    };
    workspace.parallel_for(blocks_ * shares, work_, [&](int64_t task, Worker& worker) {
      const QueryBlock block = block_at(task / shares);
      const Range segments = segments_of(keys_of(block));
      for_each_part(block, part_of(segments.size(), shares, task % shares).shifted(segments.begin), worker.floats(),
                    [&](int64_t query, int64_t segment, const Summary& part) {
                      std::copy_n(part.sums, layout_.summary, place(block, query, segment).sums);
                    });
    });
    const auto work = static_cast<double>(rows_ * a_.heads * most_segments_ * layout_.summary * 16);
    workspace.parallel_for(blocks_, work, [&](int64_t task, Worker& worker) {
      const QueryBlock block = block_at(task);
      const Summary whole = summary_at(worker.floats(), 0);
      for (int64_t query = block.queries.begin; query < block.queries.end; ++query) {
        begin(block, query, whole);
        const Range segments = segments_of(seen_by(block, query));
        for (int64_t i = segments.begin; i < segments.end; ++i) fold(whole, place(block, query, i), value_size());
        end(block, query, whole);
      }
    });
  }

  // Calls take(query, segment, summary) for each segment in turn, and each query that sees some of it.
  void for_each_part(const QueryBlock& block, Range segments, float* scratch,
                     FunctionRef<void(int64_t, int64_t, const Summary&)> take) const {
    Range seen[kBlockQueries];
    Segment segment;
    segment.format = a_.format;
    segment.scale = a_.scale;
    segment.soft_cap = a_.soft_cap;
    segment.count = block.queries.size();
    segment.queries = scratch;
    segment.seen = seen;
    segment.summaries = scratch + layout_.parts;
    for (int64_t i = 0, query = block.queries.begin; i < segment.count; ++i, ++query) {
      const float* row = a_.query.at(0, head_of(block, query), row_of(block, query));
      for (int64_t column = 0; column < a_.format.key_size; column += kQuerySlice) {
        std::copy_n(row + column, std::min(a_.format.key_size - column, kQuerySlice),
                    scratch + column * segment.count + i * kQuerySlice);
      }
    }
    for (int64_t index = segments.begin; index < segments.end; ++index) {
      for (int64_t i = 0; i < segment.count; ++i) {
        const Range own = seen_by(block, block.queries.begin + i).shifted(-index * kSegmentTokens);
        seen[i] = {std::clamp<int64_t>(own.begin, 0, kSegmentTokens), std::clamp<int64_t>(own.end, 0, kSegmentTokens)};
      }
      find_pages(block, index, reinterpret_cast<std::byte*>(scratch + layout_.pages), segment);
      summarize(segment, scratch + layout_.scores);
      for (int64_t i = 0; i < segment.count; ++i) {
        if (seen[i].size() > 0) take(block.queries.begin + i, index, summary_at(segment.summaries, i));
      }
    }
  }

  // A sequence that has no pages gets them made, in `spare`.
  void find_pages(const QueryBlock& block, int64_t index, std::byte* spare, Segment& segment) const {
    const Range keys = keys_of(block);
    const auto is_seen = [&](int64_t page) {
      return page >= keys.begin / kPageTokens && page * kPageTokens < keys.end;
    };
    const auto stored = [&](int64_t page) {
      return is_seen(page) ? page_of(*block.sequence, block.key_head, page) : nullptr;
    };
    for (int64_t i = 0, page = index * kSegmentPages; i < kSegmentPages; ++i, ++page) {
      if (block.sequence->pages != nullptr) {
        segment.pages[i] = stored(page);
        segment.upcoming[i] = stored(page + kSegmentPages);
      } else if (is_seen(page)) {
        std::byte* const made = spare + i * a_.format.bytes();
        const int64_t first = page * kPageTokens;
        const int64_t count = std::min(kPageTokens, keys.end - first);
        copy_matrix({a_.key.at(0, block.key_head, first), 1, a_.key.row_stride}, a_.format.key_size, count,
                    reinterpret_cast<float*>(made), kPageTokens);
        copy_matrix({a_.value.at(0, block.key_head, first), a_.value.row_stride, 1}, count, value_size(),
                    reinterpret_cast<float*>(made + a_.format.values_offset()), value_size());
        segment.pages[i] = made;
      }
    }
  }

  void begin(const QueryBlock& block, int64_t query, const Summary& whole) const {
    std::fill_n(whole.sums, layout_.summary, 0.0F);
    whole.top = a_.sinks == nullptr ? -INFINITY : a_.sinks[head_of(block, query)];
    whole.total = a_.sinks == nullptr ? 0 : 1;
  }

  void end(const QueryBlock& block, int64_t query, const Summary& whole) const {
    binary_row(Binary::Mul, whole.sums, 1 / whole.total, a_.out.at(0, head_of(block, query), row_of(block, query)),
               value_size());
  }

  // The latest queries come first, since they take longest.
  QueryBlock block_at(int64_t task) const {
    const SequenceRows* sequence = a_.sequences.begin();
    for (; task >= blocks_in(*sequence) * a_.key_heads; ++sequence) task -= blocks_in(*sequence) * a_.key_heads;
    const int64_t count = blocks_in(*sequence);
    const int64_t first = (count - 1 - task % count) * kBlockQueries;
    return {sequence, task / count, {first, std::min(first + kBlockQueries, sequence->rows.size() * group_)}};
  }

  int64_t blocks_in(const SequenceRows& sequence) const {
    return divide_up(sequence.rows.size() * group_, kBlockQueries);
  }
  int64_t row_of(const QueryBlock& block, int64_t query) const { return block.sequence->rows.begin + query / group_; }
  int64_t head_of(const QueryBlock& block, int64_t query) const { return block.key_head * group_ + query % group_; }
  Range seen_by(const QueryBlock& block, int64_t query) const {
    const int64_t end = block.sequence->start + query / group_ + 1;
    return {a_.window == 0 ? 0 : std::max<int64_t>(end - a_.window, 0), end};
  }
  Range keys_of(const QueryBlock& block) const {
    return {seen_by(block, block.queries.begin).begin, seen_by(block, block.queries.end - 1).end};
  }
  static Range segments_of(Range keys) { return {keys.begin / kSegmentTokens, divide_up(keys.end, kSegmentTokens)}; }
  std::byte* page_of(const SequenceRows& sequence, int64_t head, int64_t page) const {
    return sequence.pages[page] + a_.page_offset + head * a_.format.bytes();
  }
  int64_t value_size() const { return a_.format.value_size; }
  Summary summary_at(float* first, int64_t index) const { return {first + index * layout_.summary, value_size()}; }

  const PagedAttention& a_;
  int64_t group_;
  Layout layout_;
  int64_t blocks_ = 0;
  int64_t rows_ = 0;
  int64_t most_segments_ = 0;
  double work_ = 0;
};

}  // namespace

Scratch attention_scratch(const PagedAttention& a, int64_t context) {
  const Layout layout(a.format);
  const double shared = static_cast<double>(kMostSharedRows * a.heads) * static_cast<double>(layout.summary) *
                        static_cast<double>(divide_up(context, kSegmentTokens));
  return {float_bytes(static_cast<int64_t>(std::min<double>(shared, kMostSharedBytes / 4.0))), float_bytes(layout.end)};
}

void attend(const PagedAttention& attention, const Workspace& workspace) {
  const Attending attending(attention);
  attending.write_new_tokens(workspace);
  attending.attend(workspace);
}

}  // namespace rushlight::compute
