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
  return job.with_threads(compute::attention_scratch(attention),
                          [&](const Workspace& threads) { compute::attend(attention, threads); });
}

constexpr Operator kOps[] = {
    fused_op<attend>("rushlight::attention.out"),
};

}  // namespace

extern constexpr Span<const Operator> kAttentionOps = selected<kOps>();

}  // namespace rushlight::kernels
