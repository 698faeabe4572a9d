#include <algorithm>

#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

struct GatherRuns : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& starts = read.tensor();
  int64_t blocks = read.integer();
  Ints sizes = read.ints();
};

// The starts were checked, but a faulty file may have the result written over them.
template <class T>
void copy_runs(const T* block, int64_t depth, Span<const int32_t> starts, int64_t run, T* out) {
  for (const int32_t start : starts) {
    out = start >= 0 && start + run <= depth ? std::copy_n(block + start, run, out) : std::fill_n(out, run, T{});
  }
}

Status gather_runs(Job& job, const GatherRuns& args) {
  const Tensor& input = args.input;
  const Tensor& out = job.out();
  const int64_t blocks = args.blocks;
  const int64_t count = args.starts.numel();
  RL_TRY(job.check_layout("the input", input, row_major(input.rank())));
  RL_TRY(check_array("the starts", args.starts, DType::Int32, {count}));
  RL_TRY(job.shape(job.out(), input.dtype(), *args.sizes));
  RL_TRY(job.check_layout("the output", out, row_major(out.rank())));
  RL_CHECK(blocks > 0 && input.numel() % blocks == 0 && out.numel() % blocks == 0,
           "{} and a result of sizes {} cannot be split into {} blocks", input, out.sizes(), blocks);
  RL_CHECK(count > 0 && out.numel() > 0 && out.numel() / blocks % count == 0,
           "a block of {} elements cannot be split into {} runs", out.numel() / blocks, count);
  if (job.is_shape_inference()) return {};

  const int64_t depth = input.numel() / blocks;
  const int64_t run = out.numel() / blocks / count;
  const int32_t* starts = args.starts.data<int32_t>();
  const int64_t last = *std::max_element(starts, starts + count);
  RL_CHECK(last < 0 || last + run <= depth, "a run of {} from {} is outside a block of {} elements", run, last, depth);
  job.parallel_for(blocks * count, run, [&](int64_t begin, int64_t end, Worker&) {
    dispatch_by_size(input.dtype(), [&](auto zero) {
      using T = decltype(zero);
      for (int64_t block = begin / count; block * count < end; ++block) {
        const int64_t first = std::max(begin, block * count);
        const auto taken = static_cast<size_t>(std::min(end, (block + 1) * count) - first);
        copy_runs(input.data<T>() + block * depth, depth, {starts + first - block * count, taken}, run,
                  out.data<T>() + first * run);
      }
    });
  });
  return {};
}

constexpr Operator kOps[] = {
    named_op<gather_runs>("rushlight::gather_runs.out", kAllDTypes),
};

}  // namespace

extern constexpr Span<const Operator> kGatheringOps = selected<kOps>();

}  // namespace rushlight::kernels
