#include "runtime/compute/gemm/gemm.h"

#include "runtime/compute/gemm/wide_gemm.h"
#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

constexpr DTypeSet kWideTypes = {DType::Float64, DType::Int64, DType::Complex128};

Tensor as_batch(const Tensor& x) { return x.rank() == 3 ? x : unsqueeze(x, 0); }

compute::Matrices matrices(const Tensor& x) { return {x.data<float>(), x.stride(1), x.stride(2), x.stride(0)}; }

// `out` is contiguous.
Status multiply_floats(Job& job, const Tensor& left, const Tensor& right, const float* bias, const Tensor& out) {
  compute::Gemm product;
  product.batches = out.size(0);
  product.rows = out.size(1);
  product.depth = left.size(2);
  product.columns = out.size(2);
  product.left = matrices(left);
  product.right = matrices(right);
  product.out = out.data<float>();
  product.out_row_stride = product.columns;
  product.out_batch_stride = product.rows * product.columns;
  product.epilogue.bias = bias;
  return job.with_threads(compute::gemm_scratch(left.size(1), left.size(2)),
                          [&](const Workspace& threads) { compute::multiply(product, threads); });
}

// Complex numbers have no SIMD kernel.
void multiply_wide(const Complex* left, const Complex* right, Complex* out, int64_t rows, int64_t depth,
                   int64_t columns) {
  std::fill_n(out, rows * columns, Complex());
  for (int64_t row = 0; row < rows; ++row, left += depth, out += columns) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t column = 0; column < columns; ++column) out[column] += times(left[k], right[k * columns + column]);
    }
  }
}
using compute::multiply_wide;

// All three are contiguous.
template <class T>
void multiply_in_blocks(const Job& job, const Tensor& left, const Tensor& right, const Tensor& out) {
  constexpr int64_t kBlockRows = 32;
  const int64_t rows = out.size(1);
  const int64_t depth = left.size(2);
  const int64_t columns = out.size(2);
  const int64_t blocks = divide_up(rows, kBlockRows);
  if (out.numel() == 0) return;
  const int64_t weight = times(std::min(rows, kBlockRows), depth * columns);
  job.parallel_for(out.size(0) * blocks, weight, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t batch = block / blocks;
      const int64_t first = block % blocks * kBlockRows;
      multiply_wide(left.data<T>() + (batch * rows + first) * depth, right.data<T>() + batch * depth * columns,
                    out.data<T>() + (batch * rows + first) * columns, std::min(kBlockRows, rows - first), depth,
                    columns);
    }
  });
}

// The product of two matrices or batches, in a contiguous stand-in for the job's output, whose dtype is the one that
// arithmetic is done in. Only a float32 product of two matrices can take a bias.
Result<Tensor> multiply(Job& job, int rank, const Tensor& a, const Tensor& b, const float* bias = nullptr) {
  RL_TRY(check_rank(a, rank, rank));
  RL_TRY(check_rank(b, rank, rank));
  RL_TRY(check_dtype(a, kNumbers));
  RL_TRY(check_same_dtype(a, b));
  const bool agree = a.size(rank - 1) == b.size(rank - 2) && (rank == 2 || a.size(0) == b.size(0));
  RL_CHECK(agree || job.is_loading(), "cannot multiply {} by {}", a, b);  // Upper bounds need not agree.
  RL_TRY(job.shape(job.out(), a.dtype(), with_size(a.sizes(), rank - 1, b.size(rank - 1))));
  const DType dtype = computed_as(a.dtype());
  const Dims order = row_major(rank);
  if (a.dtype() == DType::Float32 && job.out().dim_order() == order) {
    RL_TRY(multiply_floats(job, as_batch(a), as_batch(b), bias, as_batch(job.out())));
    return job.out();
  }
  RL_ASSIGN(const Tensor left, job.converted(a, dtype));
  RL_ASSIGN(const Tensor right, job.converted(b, dtype));
  RL_ASSIGN(const Tensor out, job.stand_in(job.out(), dtype, order));
  if (dtype == DType::Float32) RL_TRY(multiply_floats(job, as_batch(left), as_batch(right), bias, as_batch(out)));
  dispatch<kWideTypes>(dtype, [&](auto zero) {
    multiply_in_blocks<decltype(zero)>(job, as_batch(left), as_batch(right), as_batch(out));
  });
  return out;
}

template <int kRank>
Status matmul(Job& job) {
  RL_ASSIGN(const Tensor product, multiply(job, kRank, job.tensor(0), job.tensor(1)));
  job.deliver(job.out(), product);
  return {};
}

template <class T>
T number_as(const Value& number) {
  return kIsInteger<T> ? cast<T>(number.to_int()) : cast<T>(number.to_double());
}

// product = alpha * product + beta * addend. As in BLAS, a factor of 0 hides even a NaN.
template <class T>
void blend(const Job& job, const Tensor& product, const Tensor& addend, T alpha, T beta) {
  const int64_t columns = product.size(1);
  if (columns == 0) return;
  job.parallel_for(product.size(0), columns, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t row = begin; row < end; ++row) {
      T* sums = product.data<T>() + row * columns;
      const T* terms = addend.data<T>() + row * addend.stride(0);
      for (int64_t i = 0; i < columns; ++i) {
        const T term = beta == T(0) ? T(0) : times(beta, terms[i * addend.stride(1)]);
        sums[i] = alpha == T(0) ? term : plus(times(alpha, sums[i]), term);
      }
    }
  });
}

Status addmm(Job& job) {
  const Tensor& self = job.tensor(0);
  const Tensor& right = job.tensor(2);
  RL_TRY(check_same_dtype(self, right));
  RL_TRY(check_rank(right, 2, 2));
  RL_ASSIGN(const Tensor addend, job.converted(self, computed_as(self.dtype())));
  const bool is_bias =
      addend.dtype() == DType::Float32 && self.sizes() == Dims{right.size(1)} && job.real(3) == 1 && job.real(4) == 1;
  RL_ASSIGN(const Tensor product, multiply(job, 2, job.tensor(1), right, is_bias ? addend.data<float>() : nullptr));
  RL_TRY(check_broadcasts_to(self, product.sizes()));
  if (!is_bias) {
    dispatch<kComputed>(product.dtype(), [&](auto zero) {
      using T = decltype(zero);
      blend(job, product, expand(addend, product.sizes()), number_as<T>(job[4]), number_as<T>(job[3]));
    });
  }
  job.deliver(job.out(), product);
  return {};
}

constexpr Operator kOps[] = {
    tuned_op<matmul<2>>("aten::mm.out", "TTO", kNumbers),
    tuned_op<matmul<3>>("aten::bmm.out", "TTO", kNumbers),
    tuned_op<addmm>("aten::addmm.out", "TTTnnO", kNumbers),
};

}  // namespace

extern constexpr Span<const Operator> kMatmulOps = selected<kOps>();

}  // namespace rushlight::kernels
