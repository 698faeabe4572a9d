#include "runtime/compute/attention/attention.h"
#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

template <class T>
compute::Heads<T> heads_of(const Tensor& x) {
  return {x.data<T>(), x.stride(0), x.stride(1), x.stride(2), x.stride(3)};
}

Status read_mask(const Job& job, const Tensor& mask, compute::Attention& attention) {
  RL_TRY(check_dtype(mask, {DType::Float32, DType::Bool}));
  if (job.is_loading()) return {};  // Upper bounds need not broadcast.
  const Dims sizes{attention.batches, attention.heads, attention.queries, attention.keys};
  RL_TRY(check_broadcasts_to(mask, sizes));
  if (mask.dtype() == DType::Bool) {
    attention.allowed = heads_of<const uint8_t>(expand(mask, sizes));
  } else {
    attention.added = heads_of<const float>(expand(mask, sizes));
  }
  return {};
}

struct Attention : NamedArguments {
  const Tensor& query = read.tensor();
  const Tensor& key = read.tensor();
  const Tensor& value = read.tensor();
  const Tensor* mask = read.optional_tensor();
  bool causal = read.boolean();
  double scale = read.real();
  bool safe = read.boolean();
  bool fills = read.boolean();
};

template <bool MayRound>
Status attend(Job& job, const Attention& args) {
  const Tensor& query = args.query;
  const Tensor& key = args.key;
  const Tensor& value = args.value;
  for (const Tensor* x : {&query, &key, &value}) {
    RL_TRY(check_dtype(*x, {DType::Float32}));
    RL_TRY(check_rank(*x, 4, 4));
    RL_TRY(check_range("each size", x->sizes(), 0, int64_t{1} << 28));
  }
  RL_CHECK(key.size(0) == query.size(0) && key.size(3) == query.size(3) && key.size(1) > 0 &&
               query.size(1) % key.size(1) == 0 && slice(key.sizes(), 0, 3) == slice(value.sizes(), 0, 3),
           "queries of {}, keys of {} and values of {} do not fit together", query, key, value);
  compute::Attention attention;
  attention.batches = query.size(0);
  attention.heads = query.size(1);
  attention.key_heads = key.size(1);
  attention.queries = query.size(2);
  attention.keys = key.size(2);
  attention.key_size = key.size(3);
  attention.value_size = value.size(3);
  if (args.mask != nullptr) RL_TRY(read_mask(job, *args.mask, attention));
  RL_TRY(job.shape(job.out(), DType::Float32, with_size(query.sizes(), 3, value.size(3))));
  RL_CHECK(job.out().dim_order().back() == 3, "the output's dim order must end in 3, got {}", job.out().dim_order());
  attention.query = heads_of<const float>(query);
  attention.key = heads_of<const float>(key);
  attention.value = heads_of<const float>(value);
  attention.out = heads_of<float>(job.out());
  attention.causal = args.causal;
  attention.scale = static_cast<float>(args.scale);
  attention.safe = args.safe;
  attention.fills = args.fills;
  attention.may_round = MayRound;
  return job.with_threads(compute::attention_scratch(attention),
                          [&](const Workspace& threads) { compute::attend(attention, threads); });
}

struct Rotary : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& cos = read.tensor();
  const Tensor& sin = read.tensor();
};

// `at(row, i)` reads element i of one of the three rows.
template <class At>
void rotate_row(int64_t half, const At& at, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < half; ++i) {
    const float low = at(0, i);
    const float high = at(0, half + i);
    out[i] = low * at(1, i) - high * at(2, i);
    out[half + i] = high * at(1, half + i) + low * at(2, half + i);
  }
}

Status rotary(Job& job, const Rotary& args) {
  const Dims sizes = args.input.sizes();
  RL_TRY(check_rank(args.input, 4, 4));
  for (const Tensor* x : {&args.input, &args.cos, &args.sin}) RL_TRY(check_dtype(*x, {DType::Float32}));
  RL_TRY(job.shape(job.out(), DType::Float32, sizes));
  RL_CHECK(job.out().dim_order().back() == 3, "the output's dim order must end in 3, got {}", job.out().dim_order());
  if (job.is_loading()) return {};  // Upper bounds need not broadcast.
  RL_CHECK(sizes[3] % 2 == 0, "a head must have an even size, got {}", args.input);
  for (const Tensor* x : {&args.cos, &args.sin}) RL_TRY(check_broadcasts_to(*x, sizes));
  if (job.is_shape_inference() || args.input.numel() == 0) return {};
  const compute::Heads<const float> from[] = {heads_of<const float>(args.input),
                                              heads_of<const float>(expand(args.cos, sizes)),
                                              heads_of<const float>(expand(args.sin, sizes))};
  const compute::Heads<float> to = heads_of<float>(job.out());
  const bool are_dense = from[0].column_stride == 1 && from[1].column_stride == 1 && from[2].column_stride == 1;
  job.parallel_for(sizes[0] * sizes[2], 2 * sizes[1] * sizes[3], [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t token = begin; token < end; ++token) {
      const int64_t batch = token / sizes[2];
      const int64_t row = token % sizes[2];
      for (int64_t head = 0; head < sizes[1]; ++head) {
        const float* rows[] = {from[0].at(batch, head, row), from[1].at(batch, head, row),
                               from[2].at(batch, head, row)};
        const auto dense = [=](int which, int64_t i) { return rows[which][i]; };
        const auto strided = [&](int which, int64_t i) { return rows[which][i * from[which].column_stride]; };
        float* out = to.at(batch, head, row);
        are_dense ? rotate_row(sizes[3] / 2, dense, out) : rotate_row(sizes[3] / 2, strided, out);
      }
    }
  });
  return {};
}

constexpr Operator kOps[] = {
    fused_op<attend<false>>("rushlight::attention.out"),
    fused_op<attend<true>>("rushlight::quantized_attention.out"),
    fused_op<rotary>("rushlight::rotary.out"),
};

}  // namespace

extern constexpr Span<const Operator> kAttentionOps = selected<kOps>();

}  // namespace rushlight::kernels
