#include "runtime/kernels/fused/sequences.h"

#include <numeric>

#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// Far above any model's, and low enough that no product of sizes overflows.
constexpr int64_t kMostHeads = 1 << 12;
constexpr int64_t kLargestHead = 1 << 14;

Batch* batch_of(const Job& job) { return static_cast<Batch*>(job.state); }

Status check_start(const Tensor& start) {
  RL_TRY(check_dtype(start, {DType::Int64}));
  return check_rank(start, 0, 0);
}

Result<int64_t> read_start(const Tensor& start, int64_t count, int64_t context) {
  const int64_t position = *start.data<int64_t>();
  RL_CHECK(0 <= position && count <= context && position <= context - count,
           "{} tokens from position {} do not fit a context of {}", count, position, context);
  return position;
}

Status fill_from(Span<const int64_t> numbers, const Tensor& out) {
  RL_CHECK(out.numel() == static_cast<int64_t>(numbers.size()), "the run has {} tokens, but the output is {}",
           numbers.size(), out);
  std::copy(numbers.begin(), numbers.end(), out.data<int64_t>());
  return {};
}

struct Places : NamedArguments {
  const Tensor& ids = read.tensor();
  const Tensor& start = read.tensor();
  int64_t context = read.integer();
};

template <bool GivesLengths>
Status place_tokens(Job& job, const Places& args) {
  RL_TRY(check_start(args.start));
  RL_TRY(check_rank(args.ids, 2, 2));
  const int64_t count = args.ids.size(1);
  RL_TRY(job.shape(job.out(), DType::Int64, {1, count}));
  if (job.is_shape_inference()) return {};
  if (const Batch* batch = batch_of(job)) return fill_from(GivesLengths ? batch->lengths : batch->positions, job.out());
  RL_ASSIGN(const int64_t start, read_start(args.start, count, args.context));
  auto* const out = job.out().data<int64_t>();
  GivesLengths ? std::fill(out, out + count, start + count) : std::iota(out, out + count, start);
  return {};
}

struct Wanted : NamedArguments {
  const Tensor& ids = read.tensor();
  int64_t most = read.integer();
};

Status wanted_rows(Job& job, const Wanted& args) {
  RL_TRY(check_rank(args.ids, 2, 2));
  if (job.is_shape_inference()) return job.shape_by_data(job.out(), DType::Int64, {args.most});
  const int64_t last[] = {args.ids.size(1) - 1};
  const Span<const int64_t> rows = batch_of(job) != nullptr ? batch_of(job)->wanted_rows : last;
  RL_TRY(job.shape_by_data(job.out(), DType::Int64, {static_cast<int64_t>(rows.size())}));
  return fill_from(rows, job.out());
}

struct CachedAttention : NamedArguments {
  const Tensor& query = read.tensor();
  const Tensor& keys = read.tensor();
  const Tensor& values = read.tensor();
  const Tensor& start = read.tensor();
  int64_t store = read.integer();
  double scale = read.real();
  int64_t window = read.integer();
  double soft_cap = read.real();
  const Tensor* sinks = read.optional_tensor();
};

template <class T>
compute::Heads<T> rows_of(const Tensor& x) {
  return {x.data<T>(), 0, x.stride(1), x.stride(2)};
}

Status check_heads(const Job& job, const CachedAttention& args) {
  const Tensor& query = args.query;
  const Tensor& keys = args.keys;
  for (const Tensor* x : {&query, &keys, &args.values}) {
    RL_TRY(check_dtype(*x, {DType::Float32}));
    RL_TRY(check_rank(*x, 4, 4));
    RL_CHECK(x->size(0) == 1 && x->numel() > 0 && x->size(1) <= kMostHeads && x->size(3) <= kLargestHead,
             "expected [1, up to {} heads, tokens, up to {}], got {}", kMostHeads, kLargestHead, *x);
    RL_CHECK(job.is_loading() || x->size(3) == 1 || x->stride(3) == 1, "the rows of {} must be dense, got strides {}",
             *x, x->strides());
  }
  RL_CHECK(keys.size(3) == query.size(3) && query.size(1) % keys.size(1) == 0 && query.size(2) <= keys.size(2) &&
               slice(keys.sizes(), 0, 3) == slice(args.values.sizes(), 0, 3),
           "queries of {}, keys of {} and values of {} do not fit together", query, keys, args.values);
  RL_CHECK(args.window >= 0, "the window must not be negative, got {}", args.window);
  if (args.sinks == nullptr) return {};
  RL_TRY(check_dtype(*args.sinks, {DType::Float32}));
  RL_TRY(check_sizes(*args.sinks, {query.size(1)}));
  return job.check_layout("the sinks", *args.sinks, {0});
}

Status cached_attention(Job& job, const CachedAttention& args) {
  RL_TRY(check_start(args.start));
  RL_TRY(check_heads(job, args));
  const int64_t count = args.query.size(2);
  const int64_t context = args.keys.size(2);
  RL_TRY(job.shape(job.out(), DType::Float32, with_size(args.query.sizes(), 3, args.values.size(3))));
  RL_CHECK(job.out().dim_order().back() == 3, "the output's dim order must end in 3, got {}", job.out().dim_order());
  compute::PagedAttention attention;
  attention.heads = args.query.size(1);
  attention.key_heads = args.keys.size(1);
  attention.format = {args.keys.size(3), args.values.size(3)};
  attention.query = rows_of<const float>(args.query);
  attention.key = rows_of<const float>(args.keys);
  attention.value = rows_of<const float>(args.values);
  attention.out = rows_of<float>(job.out());
  attention.scale = static_cast<float>(args.scale);
  attention.window = args.window;
  attention.soft_cap = static_cast<float>(args.soft_cap);
  attention.sinks = args.sinks == nullptr ? nullptr : args.sinks->data<float>();
  const Scratch scratch = compute::attention_scratch(attention, context);
  Batch* const batch = batch_of(job);
  if (batch != nullptr && job.is_loading()) RL_TRY(batch->declare(args.store, attention));
  if (job.is_shape_inference()) return job.reserve(scratch);

  compute::SequenceRows alone = {{0, count}};
  if (batch == nullptr) {
    RL_ASSIGN(alone.start, read_start(args.start, count, context));
    attention.sequences = {&alone, 1};
  } else {
    RL_CHECK(count == static_cast<int64_t>(batch->positions.size()), "the run has {} tokens, but the queries are {}",
             batch->positions.size(), args.query);
    RL_TRY(batch->find_pages(args.store, attention));
  }
  return job.with_threads(scratch, [&](const Workspace& threads) { compute::attend(attention, threads); });
}

constexpr Operator kOps[] = {
    named_op<place_tokens<false>>("rushlight::token_positions.out", {DType::Int64}),
    named_op<place_tokens<true>>("rushlight::sequence_lengths.out", {DType::Int64}),
    named_op<wanted_rows>("rushlight::wanted_rows.out", {DType::Int64}),
    fused_op<cached_attention>("rushlight::cached_attention.out"),
};

}  // namespace

extern constexpr Span<const Operator> kSequenceOps = selected<kOps>();

}  // namespace rushlight::kernels
