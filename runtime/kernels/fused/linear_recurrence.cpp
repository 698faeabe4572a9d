// The scans of state-space models and of linear attention. exir/backends/native/linear_recurrence.py defines them.

#include "runtime/compute/recurrent/linear_recurrence.h"

#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using compute::LinearRecurrence;

struct Operands : NamedArguments {
  const Tensor& query = read.tensor();
  const Tensor& key = read.tensor();
  const Tensor& value = read.tensor();
  const Tensor& state = read.tensor();
};

struct Results : NamedArguments {
  Tensor& out = read.output();
  Tensor& state = read.output();
};

Result<float*> floats_of(const Job& job, const char* name, const Tensor& x, const Dims& sizes) {
  RL_TRY(check_floats(job, name, x, row_major(sizes.size())));
  // Upper bounds need not agree.
  RL_CHECK(job.is_loading() || x.sizes() == sizes, "expected {} of sizes {}, got {}", name, sizes, x);
  return x.data<float>();
}

// All but how the state decays. Sizes the outputs.
Result<LinearRecurrence> read_scan(const Job& job, const Operands& args, const Results& results) {
  for (const Tensor* x : {&args.query, &args.value}) {
    RL_TRY(check_rank(*x, 4, 4));
    RL_TRY(check_range("the batch and the length", slice(x->sizes(), 0, 2), 0));
    RL_TRY(check_range("the number and the size of the heads", slice(x->sizes(), 2, 4), 1, int64_t{1} << 20));
  }
  const Dims values = args.value.sizes();
  LinearRecurrence scan{values[0], values[1], values[2], args.query.size(2), args.query.size(3), values[3]};
  RL_CHECK(scan.heads % scan.key_heads == 0, "{} heads cannot share {} heads of keys", scan.heads, scan.key_heads);
  const Dims keys{scan.batch, scan.steps, scan.key_heads, scan.key_size};
  const Dims state{scan.batch, scan.heads, scan.key_size, scan.value_size};
  RL_TRY(job.shape(results.out, DType::Float32, values));
  RL_TRY(job.shape(results.state, DType::Float32, state));
  RL_ASSIGN(scan.query, floats_of(job, "the query", args.query, keys));
  RL_ASSIGN(scan.key, floats_of(job, "the key", args.key, keys));
  RL_ASSIGN(scan.value, floats_of(job, "the value", args.value, values));
  RL_ASSIGN(scan.initial, floats_of(job, "the state", args.state, state));
  RL_ASSIGN(scan.out, floats_of(job, "the output", results.out, values));
  RL_ASSIGN(scan.final, floats_of(job, "the final state", results.state, state));
  return scan;
}

Status run_scan(const Job& job, const LinearRecurrence& scan) {
  return job.with_threads(compute::linear_recurrence_scratch(scan),
                          [&](const Workspace& threads) { compute::recur_linearly(scan, threads); });
}

struct LinearAttention : NamedArguments {
  Operands operands{read};
  const Tensor& decay = read.tensor();
  const Tensor* beta = read.optional_tensor();
  Results results{read};
};

Status linear_attention(Job& job, const LinearAttention& args) {
  RL_ASSIGN(LinearRecurrence scan, read_scan(job, args.operands, args.results));
  scan.decays_by_row = args.decay.rank() == 4 && args.decay.size(3) != 1;
  const Dims factors{scan.batch, scan.steps, scan.heads, scan.decays_by_row ? scan.key_size : 1};
  RL_ASSIGN(scan.decay, floats_of(job, "the decay", args.decay, factors));
  if (args.beta != nullptr) {
    RL_ASSIGN(scan.beta, floats_of(job, "beta", *args.beta, slice(factors, 0, 3)));
  }
  return run_scan(job, scan);
}

struct SelectiveScan : NamedArguments {
  Operands operands{read};
  const Tensor& interval = read.tensor();
  const Tensor& rate = read.tensor();
  Results results{read};
};

Status selective_scan(Job& job, const SelectiveScan& args) {
  RL_ASSIGN(LinearRecurrence scan, read_scan(job, args.operands, args.results));
  const Dims values{scan.batch, scan.steps, scan.heads, scan.value_size};
  RL_ASSIGN(scan.interval, floats_of(job, "the interval", args.interval, values));
  RL_ASSIGN(scan.rate, floats_of(job, "the rate", args.rate, {scan.heads, scan.key_size, scan.value_size}));
  return run_scan(job, scan);
}

constexpr Operator kOps[] = {
    fused_op<linear_attention>("rushlight::linear_attention.out"),
    fused_op<selective_scan>("rushlight::selective_scan.out"),
};

}  // namespace

extern constexpr Span<const Operator> kLinearRecurrenceOps = selected<kOps>();

}  // namespace rushlight::kernels
