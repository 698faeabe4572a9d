// EmbeddingBag. exir/backends/native/bags.py says what it computes.

#include "runtime/compute/vecmath/bags.h"

#include "runtime/kernels/fused/layer.h"

namespace rushlight::kernels {
namespace {

using compute::BagMode;

struct EmbeddingBag : NamedArguments {
  const Tensor& table = read.tensor();
  const Tensor& indices = read.tensor();
  const Tensor& offsets = read.tensor();
  std::string_view mode = read.string();
  const Tensor* weights = read.optional_tensor();
  bool includes_last_offset = read.boolean();
  int64_t padding_index = read.integer();
  bool is_gathered = read.boolean();
};

Result<BagMode> read_mode(std::string_view mode) {
  if (mode == "sum") return BagMode::Sum;
  if (mode == "mean") return BagMode::Mean;
  RL_CHECK(mode == "max", "mode must be sum, mean or max, got '{}'", mode);
  return BagMode::Max;
}

// A copy in int64, which nothing can change once it is checked.
Result<const int64_t*> private_copy(const Job& job, const Tensor& x) {
  RL_TRY(check_dtype(x, kIndices));
  RL_TRY(check_rank(x, 1, 1));
  RL_ASSIGN(const Tensor copy, job.temporary(DType::Int64, x.sizes()));
  job.deliver(copy, x);
  return copy.data<const int64_t>();
}

Status check_offsets(const int64_t* offsets, int64_t count, int64_t indices) {
  RL_CHECK(count == 0 || offsets[0] == 0, "the first offset must be 0, got {}", offsets[0]);
  for (int64_t i = 1; i < count; ++i) {
    RL_CHECK(offsets[i - 1] <= offsets[i], "the offsets must not fall, but {} follows {}", offsets[i], offsets[i - 1]);
    RL_CHECK(offsets[i] <= indices, "offset {} is beyond the {} indices", offsets[i], indices);
  }
  return {};
}

Status embedding_bag(Job& job, const EmbeddingBag& args) {
  const Tensor& table = args.table;
  compute::Bags bags;
  RL_TRY(check_dtype(table, kPanelDTypes));
  RL_TRY(check_rank(table, 2, 2));
  RL_TRY(job.check_layout("the table", table, {0, 1}));
  RL_ASSIGN(bags.mode, read_mode(args.mode));
  RL_ASSIGN(bags.indices, private_copy(job, args.indices));
  RL_ASSIGN(const int64_t* offsets, private_copy(job, args.offsets));
  const int64_t indices = args.indices.numel();
  const int64_t count = args.offsets.numel() - (args.includes_last_offset ? 1 : 0);
  RL_CHECK(count >= 0, "include_last_offset needs at least one offset");
  RL_CHECK(args.weights == nullptr || bags.mode == BagMode::Sum, "only sums take per_sample_weights");
  if (!job.is_loading()) {
    RL_ASSIGN(bags.weights, optional_vector(job, "per_sample_weights", args.weights, indices));
    RL_CHECK(!args.is_gathered || table.size(0) == indices, "expected a row for each of {} indices, got {}", indices,
             table);
  }
  RL_TRY(size_float_output(job, {count, table.size(1)}, {0, 1}));
  if (job.is_shape_inference() || job.must_stop()) return {};

  RL_TRY(check_offsets(offsets, args.offsets.numel(), indices));
  const int64_t rows = table.size(0);
  for (int64_t i = 0; i < indices && !args.is_gathered; ++i) {
    RL_CHECK(0 <= bags.indices[i] && bags.indices[i] < rows, "index {} is outside a table of {} rows", bags.indices[i],
             rows);
  }
  bags.table = table.data();
  bags.dtype = table.dtype();
  bags.width = table.size(1);
  bags.count = indices;
  bags.padding_index = args.padding_index;
  bags.is_gathered = args.is_gathered;
  float* out = job.out().data<float>();
  const int64_t weight = times(divide_up(indices, std::max<int64_t>(count, 1)) + 1, bags.width);
  job.parallel_for(count, weight, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t bag = begin; bag < end; ++bag) {
      const int64_t last = bag + 1 < args.offsets.numel() ? offsets[bag + 1] : indices;
      compute::pool_bag(bags, offsets[bag], last, out + bag * bags.width, [&] { return job.must_stop(); });
    }
  });
  return {};
}

constexpr Operator kOps[] = {fused_op<embedding_bag>("rushlight::embedding_bag.out", kPanelDTypes)};

}  // namespace

extern constexpr Span<const Operator> kBagOps = selected<kOps>();

}  // namespace rushlight::kernels
