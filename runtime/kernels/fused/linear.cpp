#include "runtime/kernels/fused/layer.h"
#include "runtime/kernels/loops/half.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {

using compute::kPanel;

namespace {

// All of the product but its right side and its output.
Result<compute::Gemm> read_rows(const Job& job, const Tensor& input, int64_t features) {
  RL_TRY(check_floats(job, "the input", input, row_major(input.rank())));
  compute::Gemm product;
  product.depth = input.sizes().back();
  product.columns = product.out_row_stride = features;
  RL_TRY(check_range("the input's last size", {product.depth}, 1));
  RL_TRY(check_range("the number of features", {product.columns}, 1));
  product.rows = input.numel() / product.depth;
  product.left = {input.data<float>(), product.depth};
  return product;
}

}  // namespace

Result<compute::Gemm> read_linear(const Job& job, const Tensor& input, int64_t features,
                                  const EpilogueArguments& epilogue, bool has_scales) {
  RL_TRY(check_rank(input, 1, kMaxRank));
  RL_ASSIGN(compute::Gemm product, read_rows(job, input, features));
  const Dims sizes = with_size(input.sizes(), input.rank() - 1, features);
  RL_ASSIGN(product.epilogue, read_epilogue(job, epilogue, sizes, row_major(input.rank()), has_scales));
  product.out = job.out().data<float>();
  return product;
}

Result<compute::Gemm> read_grouped_linear(const Job& job, const GroupedArguments& args) {
  RL_TRY(check_rank(args.input, 2, 2));
  RL_TRY(check_dtype(args.ends, kIndices));
  RL_TRY(check_rank(args.ends, 1, 1));
  RL_ASSIGN(compute::Gemm product, read_rows(job, args.input, args.features));
  RL_TRY(size_float_output(job, {product.rows, product.columns}, {0, 1}));
  product.out = job.out().data<float>();
  return product;
}

Status run_grouped_linear(Job& job, const GroupedArguments& args, const compute::Gemm& product, Scratch scratch,
                          compute::PartOfProduct multiply) {
  // A copy, which nothing can change once it is checked.
  RL_ASSIGN(const Tensor copy, job.temporary(DType::Int64, args.ends.sizes()));
  job.deliver(copy, args.ends);
  const Span<const int64_t> ends{copy.data<const int64_t>(), static_cast<size_t>(copy.numel())};
  for (size_t group = 0; group < ends.size() && !job.is_shape_inference() && !job.must_stop(); ++group) {
    const int64_t start = group == 0 ? 0 : ends[group - 1];
    RL_CHECK(start <= ends[group] && ends[group] <= product.rows, "group {} must end within [{}, {}], got {}", group,
             start, product.rows, ends[group]);
  }
  return job.with_threads({0, scratch.per_worker}, [&](const Workspace& threads) {
    // A run that must stop has left ends unchecked.
    if (!job.must_stop()) compute::multiply_groups(product, ends, multiply, threads);
  });
}

Status look_up_rows(Job& job, const Tensor& indices, int64_t rows, int64_t width,
                    FunctionRef<void(int64_t, float*)> fetch) {
  RL_TRY(check_dtype(indices, kIndices));
  RL_TRY(check_rank(indices, 0, kMaxRank - 1));
  Dims sizes = indices.sizes();
  sizes.push_back(width);
  RL_TRY(size_float_output(job, sizes, row_major(sizes.size())));
  RL_ASSIGN(const Tensor flat, job.converted(indices, DType::Int64));
  if (job.is_shape_inference()) return {};

  for (int64_t i = 0; i < flat.numel(); ++i) {
    const int64_t row = flat.data<int64_t>()[i];
    RL_CHECK(0 <= row && row < rows, "index {} is outside a table of {} rows", row, rows);
    fetch(row, job.out().data<float>() + i * width);
  }
  return {};
}

namespace {

struct Linear : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& panels = read.tensor();
  int64_t features = read.integer();
  EpilogueArguments epilogue{read};
};

Status linear(Job& job, const Linear& args) {
  const Tensor* bias = args.epilogue.bias;
  RL_ASSIGN(compute::Gemm product,
            read_linear(job, args.input, args.features, args.epilogue, is_scaled(&args.panels, bias)));
  RL_ASSIGN(product.right_panels, read_panels(job, args.panels, 1, product.depth, product.columns, bias));
  // Done without an instruction, and for a few rows, widening takes longer than reading twice the bytes.
  if (args.panels.dtype() == DType::Float16 && !is_scaled(&args.panels, bias) && !compute::widens_float16_quickly()) {
    const compute::Panels narrow{product.right_panels, product.depth * kPanel, product.columns};
    const auto widen = [&](const Job&, const Tensor& to) {
      compute::widen_panels(narrow, product.depth, to.data<float>(), narrow.stride);
    };
    RL_ASSIGN(const Tensor floats, job.derived(args.panels, args.panels.sizes(), widen));
    product.right_panels = floats.data<float>();
  }
  return job.with_threads(compute::panels_scratch(product.right_panels, product.depth),
                          [&](const Workspace& threads) { compute::multiply(product, threads); });
}

Status grouped_linear(Job& job, const GroupedArguments& args) {
  RL_ASSIGN(const compute::Gemm product, read_grouped_linear(job, args));
  RL_ASSIGN(const compute::Weights panels,
            read_panels(job, args.panels, args.ends.numel(), product.depth, product.columns));
  const auto multiply = [&](compute::Gemm part, int64_t first_panel, const Workspace& thread) {
    part.right_panels = panels + first_panel * part.depth * kPanel;
    compute::multiply(part, thread);
  };
  return run_grouped_linear(job, args, product, compute::panels_scratch(panels, product.depth), multiply);
}

struct Embedding : NamedArguments {
  const Tensor& panels = read.tensor();
  int64_t rows = read.integer();
  const Tensor& indices = read.tensor();
};

template <class T>
void copy_column(const compute::Weights& column, int64_t depth, float* out) {
  for (int64_t i = 0; i < depth; ++i) out[i] = reinterpret_cast<const T*>(column.bytes())[i * kPanel];
}

Status embedding(Job& job, const Embedding& args) {
  const Tensor& weight = args.panels;
  RL_TRY(check_rank(weight, 4, 4));
  const int64_t width = weight.size(2);
  RL_ASSIGN(const compute::Weights panels, read_panels(job, weight, 1, width, args.rows));
  return look_up_rows(job, args.indices, args.rows, width, [&](int64_t row, float* out) {
    const compute::Weights column = panels + (row / kPanel * width * kPanel + row % kPanel);
    if (column.dtype() == DType::BFloat16) return copy_column<BFloat16>(column, width, out);
    if (column.dtype() == DType::Float16) return copy_column<Float16>(column, width, out);
    copy_column<float>(column, width, out);
  });
}

constexpr Operator kOps[] = {
    fused_op<linear>("rushlight::linear.out", kPanelDTypes),
    fused_op<grouped_linear>("rushlight::grouped_linear.out", kPanelDTypes),
    fused_op<embedding>("rushlight::embedding.out", kPanelDTypes),
};

}  // namespace

extern constexpr Span<const Operator> kFusedLinearOps = selected<kOps>();

}  // namespace rushlight::kernels
