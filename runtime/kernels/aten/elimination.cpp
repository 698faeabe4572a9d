// Triangular factors of matrices, and the systems of equations that they solve.

#include <cmath>

#include "runtime/kernels/aten/shared/matrices.h"
#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// LAPACK's `info`: 0, or the first row at which a factorization failed, counted from 1.
Status check_infos(const Job& job, const Tensor& infos, const char* fault) {
  if (job.is_shape_inference() || job.must_stop()) return {};
  for (int64_t i = 0; i < infos.numel(); ++i) {
    const int32_t row = infos.data<int32_t>()[i];
    RL_CHECK(row == 0 || infos.rank() > 0, "the matrix is {}: its factorization fails at row {}", fault, row - 1);
    RL_CHECK(row == 0, "matrix {} of the batch is {}: its factorization fails at row {}", i, fault, row - 1);
  }
  return {};
}

template <class T>
int32_t eliminate(const Job& job, const Matrix<T>& a, int32_t* pivots) {
  const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  int32_t info = 0;
  for (int64_t k = 0; k < std::min(a.rows, a.columns) && !job.stopped_within(a.rows * a.columns); ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < a.rows; ++i) pivot = size(a[i][k]) > size(a[pivot][k]) ? i : pivot;
    pivots[k] = static_cast<int32_t>(pivot + 1);
    a.swap_rows(k, pivot);
    const bool is_singular = a[k][k] == T(0);
    if (is_singular && info == 0) info = static_cast<int32_t>(k + 1);
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (!is_singular) a[i][k] /= a[k][k];
      add_scaled(a[i] + k + 1, -a[i][k], a[k] + k + 1, a.columns - k - 1);
    }
  }
  return info;
}

struct LuFactor : NamedArguments {
  const Tensor& input = read.tensor();
  bool pivot = read.boolean();
  bool check_errors = read.boolean();
  Tensor& factors = read.output();
  Tensor& pivots = read.output();
  Tensor& infos = read.output();
};

Status lu_factor(Job& job, const LuFactor& args) {
  const Tensor x = args.input;
  RL_TRY(check_matrices(x));
  RL_CHECK(args.pivot, "LU without pivoting is not for the CPU");
  const int64_t steps = std::min(x.size(x.rank() - 2), x.sizes().back());
  RL_TRY(job.shape(args.factors, x.dtype(), x.sizes()));
  RL_TRY(job.shape(args.pivots, DType::Int32, batch_sizes(x.sizes(), {steps})));
  RL_TRY(job.shape(args.infos, DType::Int32, batch_sizes(x.sizes())));
  RL_ASSIGN(const Tensor work, working_copy(job, x));
  RL_ASSIGN(const Tensor pivots, job.temporary(DType::Int32, batch_sizes(x.sizes(), {steps})));
  RL_ASSIGN(const Tensor infos, job.temporary(DType::Int32, batch_sizes(x.sizes())));
  for_each_matrix(job, work, steps, [&](auto zero, int64_t i, Worker&) {
    infos.data<int32_t>()[i] = eliminate(job, Matrix<decltype(zero)>::of(work, i), pivots.data<int32_t>() + i * steps);
  });
  copy(job, args.factors, work);
  copy(job, args.pivots, pivots);
  copy(job, args.infos, infos);
  return args.check_errors ? check_infos(job, infos, "singular") : Status();
}

// Turns the lower triangle into its factor, a column at a time, and clears the rest.
template <class T>
int32_t take_root(const Job& job, const Matrix<T>& a) {
  for (int64_t i = 0; i < a.rows; ++i) std::fill(a[i] + i + 1, a[i] + a.columns, T(0));
  for (int64_t k = 0; k < a.rows && !job.stopped_within(a.rows * a.columns); ++k) {
    const double square = std::real(a[k][k] - dot(a[k], a[k], k));
    a[k][k] = square > 0 ? std::sqrt(square) : square;
    if (!(square > 0)) return static_cast<int32_t>(k + 1);
    for (int64_t i = k + 1; i < a.rows; ++i) a[i][k] = (a[i][k] - dot(a[k], a[i], k)) / std::real(a[k][k]);
  }
  return 0;
}

struct Cholesky : NamedArguments {
  const Tensor& input = read.tensor();
  bool upper = read.boolean();
  bool check_errors = read.boolean();
  Tensor& factor = read.output();
  Tensor& infos = read.output();
};

Status cholesky(Job& job, const Cholesky& args) {
  const Tensor x = args.input;
  RL_TRY(check_square(job, x));
  RL_TRY(job.shape(args.factor, x.dtype(), x.sizes()));
  RL_TRY(job.shape(args.infos, DType::Int32, batch_sizes(x.sizes())));
  RL_ASSIGN(const Tensor work, working_copy(job, args.upper ? transposed(x) : x));
  RL_ASSIGN(const Tensor infos, job.temporary(DType::Int32, batch_sizes(x.sizes())));
  for_each_matrix(job, work, x.sizes().back(), [&](auto zero, int64_t i, Worker&) {
    infos.data<int32_t>()[i] = take_root(job, Matrix<decltype(zero)>::of(work, i));
  });
  copy(job, args.factor, args.upper ? transposed(work) : work);
  copy(job, args.infos, infos);
  return args.check_errors ? check_infos(job, infos, "not positive-definite") : Status();
}

// Replaces `b` with the solution of a x = b, and reads one triangle of `a`.
template <class T>
void substitute(const Job& job, const Matrix<T>& a, const Matrix<T>& b, bool upper, bool unit_diagonal) {
  const int64_t n = a.rows;
  for (int64_t step = 0; step < n && !job.stopped_within(n * std::max(n, b.columns)); ++step) {
    const int64_t i = upper ? n - 1 - step : step;
    for (int64_t k = upper ? i + 1 : 0; k < (upper ? n : i); ++k) add_scaled(b[i], -a[i][k], b[k], b.columns);
    for (int64_t j = 0; j < b.columns && !unit_diagonal; ++j) b[i][j] /= a[i][i];
  }
}

// Solves a x = b if `left`, and otherwise x a = b as its transpose. body(index, a, b) gets each pair of matrices, and
// which of the `coefficients` it has. Those are `a` or its transpose.
template <class Body>
Status solve_each(const Job& job, const Tensor& coefficients, const Tensor& b, bool left, const Body& body) {
  RL_TRY(check_matrices(b));
  RL_TRY(check_same_dtype(coefficients, b));
  const Tensor sides = left ? b : transposed(b);
  const int64_t n = sides.size(sides.rank() - 2);
  Dims sizes = cover(batch_sizes(coefficients.sizes()), batch_sizes(b.sizes()));
  if (!job.is_loading()) {
    RL_CHECK(coefficients.sizes().back() == n, "{} can't be solved for {}", coefficients, b);
    RL_ASSIGN(sizes, broadcast(batch_sizes(coefficients.sizes()), batch_sizes(b.sizes())));
  }
  sizes.push_back(n);
  sizes.push_back(sides.sizes().back());
  RL_ASSIGN(const Tensor a, working_copy(job, coefficients));
  RL_ASSIGN(const Tensor work, working_space(job, b, sizes));
  const Tensor result = left ? work : transposed(work);
  RL_TRY(job.shape(job.out(), b.dtype(), result.sizes()));
  if (work.numel() == 0) return {};
  copy(job, work, sides);
  for_each_matrix(job, work, n, [&](auto zero, int64_t i, Worker&) {
    using T = decltype(zero);
    const int64_t index = matrix_offset(a, sizes, i) / (n * n);
    body(index, Matrix<T>::of(a, index), Matrix<T>::of(work, i));
  });
  copy(job, job.out(), result);
  return {};
}

struct SolveTriangular : NamedArguments {
  const Tensor& a = read.tensor();
  const Tensor& b = read.tensor();
  bool upper = read.boolean();
  bool left = read.boolean();
  bool unit_diagonal = read.boolean();
};

Status solve_triangular(Job& job, const SolveTriangular& args) {
  RL_TRY(check_square(job, args.a));
  return solve_each(job, args.left ? args.a : transposed(args.a), args.b, args.left, [&](int64_t, auto a, auto b) {
    substitute(job, a, b, args.upper == args.left, args.unit_diagonal);
  });
}

struct LuSolve : NamedArguments {
  const Tensor& factors = read.tensor();
  const Tensor& pivots = read.tensor();
  const Tensor& b = read.tensor();
  bool left = read.boolean();
  bool adjoint = read.boolean();
};

Status lu_solve(Job& job, const LuSolve& args) {
  RL_TRY(check_square(job, args.factors));
  RL_TRY(check_dtype(args.pivots, {DType::Int32}));
  const int64_t n = args.factors.sizes().back();
  if (!job.is_loading()) RL_TRY(check_sizes(args.pivots, batch_sizes(args.factors.sizes(), {n})));
  RL_ASSIGN(const Tensor pivots, job.temporary(DType::Int32, args.pivots.sizes()));
  copy(job, pivots, args.pivots);
  if (!job.is_shape_inference()) {
    if (job.must_stop()) return {};
    for (const int32_t row : Span<const int32_t>(pivots.data<int32_t>(), pivots.numel())) {
      RL_CHECK(1 <= row && row <= n, "a pivot must be within [1, {}], got {}", n, row);
    }
  }
  // The transpose of P L U has its unit triangle above, and its rows are swapped last.
  const bool turned = args.left == args.adjoint;
  const Tensor factors = turned ? transposed(args.factors) : args.factors;
  return solve_each(job, factors, args.b, args.left, [&](int64_t index, auto a, auto b) {
    const int32_t* rows = pivots.data<int32_t>() + index * n;
    const auto conjugate_if_adjoint = [&] {
      for (int64_t i = 0; i < n * b.columns && args.adjoint; ++i) b.data[i] = conjugate(b.data[i]);
    };
    conjugate_if_adjoint();
    for (int64_t i = 0; i < n && !turned; ++i) b.swap_rows(i, rows[i] - 1);
    substitute(job, a, b, false, !turned);
    substitute(job, a, b, true, turned);
    for (int64_t i = n - 1; i >= 0 && turned; --i) b.swap_rows(i, rows[i] - 1);
    conjugate_if_adjoint();
  });
}

constexpr Operator kRows[] = {
    fused_op<cholesky>("aten::linalg_cholesky_ex.L", kMatrixDTypes),
    fused_op<lu_factor>("aten::linalg_lu_factor_ex.out", kMatrixDTypes),
    fused_op<lu_solve>("aten::linalg_lu_solve.out", kMatrixDTypes),
    fused_op<solve_triangular>("aten::linalg_solve_triangular.out", kMatrixDTypes),
};

}  // namespace

extern constexpr Span<const Operator> kEliminationOps = selected<kRows>();

}  // namespace rushlight::kernels
