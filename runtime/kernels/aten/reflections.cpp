// QR, and the singular values and eigenvalues, which all start from Householder's reflections. They work on the
// transpose, so that each vector is a row.

#include <atomic>
#include <cmath>

#include "runtime/kernels/aten/shared/diagonalizing.h"
#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// NaN if there is one.
template <class T>
double largest_part(const T* x, int64_t count) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    largest = larger(largest, larger(std::abs(std::real(x[i])), std::abs(std::imag(x[i]))));
  }
  return largest;
}

// Replaces `x` with a vector v that starts with 1, such that the adjoint of H = I - factor v v* turns x into a multiple
// of the first axis. Returns that multiple, which has LAPACK's sign.
template <class T>
double make_reflector(T* x, int64_t count, T& factor) {
  const T first = std::exchange(x[0], T(1));
  const double rest = largest_part(x + 1, count - 1);
  factor = 0;
  if (rest == 0 && std::imag(first) == 0) return std::real(first);
  const double scale = larger(rest, largest_part(&first, 1));
  double squares = std::norm(first / scale);
  for (int64_t i = 1; i < count; ++i) squares += std::norm(x[i] /= scale);
  const double length = -std::copysign(std::sqrt(squares), std::real(first));
  factor = (length - first / scale) / length;
  const T inverse = T(1) / (first / scale - length);
  for (int64_t i = 1; i < count; ++i) x[i] = times(x[i], inverse);
  return length * scale;
}

// Applies I - factor v v* to each row, as a vector.
template <class T>
void reflect_rows(const Matrix<T>& a, const T* v, T factor) {
  if (factor == T(0)) return;
  for (int64_t i = 0; i < a.rows; ++i) add_scaled(a[i], -factor * dot(v, a[i], a.columns), v, a.columns);
}

// The same for each column. `sums` has room for a row.
template <class T>
void reflect_columns(const Matrix<T>& a, const T* v, T factor, T* sums) {
  std::fill_n(sums, a.columns, T(0));
  for (int64_t i = 0; i < a.rows; ++i) add_scaled(sums, conjugate(v[i]), a[i], a.columns);
  for (int64_t i = 0; i < a.rows; ++i) add_scaled(a[i], -factor * v[i], sums, a.columns);
}

// Makes the rows of `basis` the first columns of a product of `count` reflectors. Reflector k is in row k, from column
// k + lag on.
template <class T>
void multiply_out(const Job& job, const Matrix<T>& basis, const Matrix<T>& reflectors, const T* factors, int64_t count,
                  int lag) {
  if (basis.rows == 0 || basis.columns == 0) return;
  for (int64_t i = 0; i < basis.rows && !job.stopped_within(basis.rows * basis.columns); ++i) {
    std::fill_n(basis[i], basis.columns, T(0));
    basis[i][i] = 1;
  }
  for (int64_t k = count - 1; k >= 0 && !job.stopped_within(basis.rows * basis.columns); --k) {
    reflect_rows(basis.corner(k + lag, k + lag), reflectors[k] + k + lag, factors[k]);
  }
}

// Real rotations treat the parts of a complex number alike.
template <class T>
Matrix<double> parts_of(const Matrix<T>& a) {
  constexpr int kParts = kIsComplex<T> ? 2 : 1;
  return {reinterpret_cast<double*>(a.data), a.rows, kParts * a.columns, kParts * a.stride};
}

// Hands out a thread's scratch.
class Pieces {
 public:
  static Status reserve(const Job& job, const Tensor& work, int64_t elements) {
    return job.reserve({0, scratch_bytes(elements, element_size(work.dtype()))});
  }
  explicit Pieces(const Worker& worker) : next_(worker.scratch) {}

  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(std::exchange(next_, next_ + count * sizeof(T)));
  }

 private:
  std::byte* next_;
};

// Calls find(), which gives the values of `a` in `band`, while the largest element is about 1. Finds NaN if one of the
// elements is not finite.
template <class T, class Find>
bool at_unit_scale(const Matrix<T>& a, const Band& band, std::initializer_list<Matrix<T>> vectors, const Find& find) {
  const int64_t count = a.rows * a.columns;
  const double largest = largest_part(a.data, count);
  if (!std::isfinite(largest)) {
    std::fill_n(band.diagonal, band.size, kNaN);
    for (const Matrix<T>& matrix : vectors) std::fill_n(matrix.data, matrix.rows * matrix.columns, T(kNaN));
    return true;
  }
  const int exponent = largest == 0 ? 0 : std::clamp(std::ilogb(largest), -1022, 1022);
  const double scale = std::ldexp(1.0, -exponent);
  for (int64_t i = 0; i < count; ++i) a.data[i] *= scale;
  if (!find()) return false;
  for (int64_t i = 0; i < band.size; ++i) band.diagonal[i] /= scale;
  return true;
}

constexpr const char* kNoConvergence = "the iteration does not converge, as for a matrix that is not finite";

struct Qr : NamedArguments {
  const Tensor& input = read.tensor();
  std::string_view mode = read.string();
  Tensor& q = read.output();
  Tensor& r = read.output();
};

Status qr(Job& job, const Qr& args) {
  const Tensor x = args.input;
  RL_TRY(check_matrices(x));
  const bool has_q = args.mode != "r";
  RL_CHECK(!has_q || args.mode == "reduced" || args.mode == "complete", "there is no mode '{}'", args.mode);
  const int64_t m = x.size(x.rank() - 2);
  const int64_t n = x.sizes().back();
  const int64_t steps = std::min(m, n);
  const int64_t inner = args.mode == "complete" ? m : steps;
  RL_TRY(job.shape(args.q, x.dtype(), has_q ? batch_sizes(x.sizes(), {m, inner}) : Dims{0}));
  RL_TRY(job.shape(args.r, x.dtype(), batch_sizes(x.sizes(), {inner, n})));
  // A batch of empty matrices may be of any length.
  if (args.q.numel() == 0 && args.r.numel() == 0) return {};
  RL_ASSIGN(const Tensor work, working_copy(job, transposed(x)));
  RL_ASSIGN(const Tensor bases, working_space(job, x, batch_sizes(x.sizes(), {inner, has_q ? m : 0})));
  RL_TRY(Pieces::reserve(job, work, 2 * steps));
  for_each_matrix(job, work, 4 * inner, [&](auto zero, int64_t index, Worker& worker) {
    using T = decltype(zero);
    const auto a = Matrix<T>::of(work, index);
    Pieces pieces(worker);
    T* factors = pieces.take<T>(steps);
    T* diagonal = pieces.take<T>(steps);
    for (int64_t k = 0; k < steps; ++k) {
      if (job.stopped_within(m * n)) return;
      diagonal[k] = make_reflector(a[k] + k, m - k, factors[k]);
      reflect_rows(a.corner(k + 1, k), a[k] + k, conjugate(factors[k]));
    }
    multiply_out(job, Matrix<T>::of(bases, index), a, factors, steps, 0);
    for (int64_t k = 0; k < steps; ++k) {
      a[k][k] = diagonal[k];
      std::fill(a[k] + k + 1, a[k] + m, zero);
    }
  });
  if (has_q) copy(job, args.q, transposed(bases));
  copy(job, args.r, transposed(narrow(work, work.rank() - 1, 0, inner)));
  return {};
}

// `a` has no more rows than columns. It is the product of the transpose of `shorter`, the values and `longer`.
template <class T>
bool decompose(const Job& job, const Matrix<T>& a, double* values, const Matrix<T>& longer, const Matrix<T>& shorter,
               Pieces pieces) {
  const int64_t n = a.rows;
  const Matrix<T> across{pieces.take<T>(n * n), n, n, n};
  T* factors = pieces.take<T>(2 * n);
  T* sums = pieces.take<T>(a.columns);
  const Band band{n, values, pieces.take<double>(n)};
  return at_unit_scale(a, band, {longer, shorter}, [&] {
    for (int64_t k = 0; k < n; ++k) {
      if (job.stopped_within(n * a.columns)) return false;
      band.diagonal[k] = make_reflector(a[k] + k, a.columns - k, factors[k]);
      if (k + 1 == n) break;
      reflect_rows(a.corner(k + 1, k), a[k] + k, conjugate(factors[k]));
      for (int64_t i = k + 1; i < n; ++i) across[k][i] = a[i][k];
      band.beside[k] = make_reflector(across[k] + k + 1, n - k - 1, factors[n + k]);
      reflect_columns(a.corner(k + 1, k + 1), across[k] + k + 1, conjugate(factors[n + k]), sums);
    }
    multiply_out(job, longer, a, factors, n, 0);
    multiply_out(job, shorter, across, factors + n, n - 1, 1);
    return find_singular_values(job, band, parts_of(longer), parts_of(shorter));
  });
}

struct Svd : NamedArguments {
  const Tensor& input = read.tensor();
  bool full_matrices = read.boolean();
  bool has_vectors = read.boolean();
  const Value& driver = read.value("s?");
  Tensor& u = read.output();
  Tensor& s = read.output();
  Tensor& vh = read.output();
};

Status svd(Job& job, const Svd& args) {
  const Tensor x = args.input;
  RL_TRY(check_matrices(x));
  RL_CHECK(args.driver.is_none(), "there is no choice of driver on the CPU");
  const auto batch_of = [&](const Dims& last) { return batch_sizes(x.sizes(), last); };
  const int64_t m = x.size(x.rank() - 2);
  const int64_t n = x.sizes().back();
  const int64_t count = std::min(m, n);
  const int64_t length = std::max(m, n);
  const bool full = args.full_matrices;
  RL_TRY(job.shape(args.u, x.dtype(), args.has_vectors ? batch_of({m, full ? m : count}) : Dims{0}));
  RL_TRY(job.shape(args.s, real_type(x.dtype()), batch_of({count})));
  RL_TRY(job.shape(args.vh, x.dtype(), args.has_vectors ? batch_of({full ? n : count, n}) : Dims{0}));
  if (args.u.numel() == 0 && args.s.numel() == 0 && args.vh.numel() == 0) return {};
  const bool is_tall = m >= n;
  RL_ASSIGN(const Tensor work, working_copy(job, is_tall ? transposed(x) : x));
  RL_ASSIGN(const Tensor values, job.temporary(DType::Float64, batch_of({count})));
  RL_ASSIGN(const Tensor longer,
            working_space(job, x, batch_of({full ? length : count, args.has_vectors ? length : 0})));
  RL_ASSIGN(const Tensor shorter, working_space(job, x, batch_of({count, args.has_vectors ? count : 0})));
  RL_TRY(Pieces::reserve(job, work, count * (count + 3) + length));
  std::atomic<bool> failed{false};
  for_each_matrix(job, work, 16 * (full ? length : count), [&](auto zero, int64_t i, Worker& worker) {
    using Of = Matrix<decltype(zero)>;
    const Of a = Of::of(work, i);
    if (is_nan(largest_part(a.data, m * n)) ||
        !decompose(job, a, values.data<double>() + i * count, Of::of(longer, i), Of::of(shorter, i), Pieces(worker))) {
      failed = true;
    }
  });
  RL_CHECK(!failed || job.must_stop(), "{}", kNoConvergence);
  copy(job, args.s, values);
  if (!args.has_vectors) return {};
  copy(job, args.u, transposed(is_tall ? longer : shorter));
  copy(job, args.vh, is_tall ? shorter : longer);
  return {};
}

// `a` is Hermitian.
template <class T>
bool diagonalize(const Job& job, const Matrix<T>& a, double* values, const Matrix<T>& vectors, Pieces pieces) {
  const int64_t n = a.rows;
  T* factors = pieces.take<T>(n);
  T* conjugates = pieces.take<T>(n);
  T* sums = pieces.take<T>(n);
  const Band band{n, values, pieces.take<double>(n)};
  return at_unit_scale(a, band, {vectors}, [&] {
    for (int64_t k = 0; k < n; ++k) {
      if (job.stopped_within(n * n)) return false;
      band.diagonal[k] = std::real(a[k][k]);
      if (k + 1 == n) break;
      T* v = a[k] + k + 1;
      band.beside[k] = make_reflector(v, n - k - 1, factors[k]);
      for (int64_t i = 0; i < n - k - 1; ++i) conjugates[i] = conjugate(v[i]);
      reflect_rows(a.corner(k + 1, k + 1), v, conjugate(factors[k]));
      reflect_columns(a.corner(k + 1, k + 1), conjugates, factors[k], sums);
    }
    multiply_out(job, vectors, a, factors, n - 1, 1);
    return find_eigenvalues(job, band, parts_of(vectors));
  });
}

struct Eigh : NamedArguments {
  const Tensor& input = read.tensor();
  std::string_view triangle = read.string();
  bool has_vectors = read.boolean();
  Tensor& values = read.output();
  Tensor& vectors = read.output();
};

Status eigh(Job& job, const Eigh& args) {
  const Tensor x = args.input;
  RL_TRY(check_square(job, x));
  const bool lower = args.triangle == "L" || args.triangle == "l";
  RL_CHECK(lower || args.triangle == "U" || args.triangle == "u", "UPLO must be L or U, got '{}'", args.triangle);
  const int64_t n = x.sizes().back();
  RL_TRY(job.shape(args.values, real_type(x.dtype()), batch_sizes(x.sizes(), {n})));
  RL_TRY(job.shape(args.vectors, x.dtype(), args.has_vectors ? x.sizes() : Dims{0}));
  if (args.values.numel() == 0) return {};
  RL_ASSIGN(const Tensor work, working_copy(job, transposed(x)));
  RL_ASSIGN(const Tensor values, job.temporary(DType::Float64, batch_sizes(x.sizes(), {n})));
  RL_ASSIGN(const Tensor vectors, working_space(job, x, batch_sizes(x.sizes(), {n, args.has_vectors ? n : 0})));
  RL_TRY(Pieces::reserve(job, work, 4 * n));
  std::atomic<bool> failed{false};
  for_each_matrix(job, work, 16 * n, [&](auto zero, int64_t index, Worker& worker) {
    using Of = Matrix<decltype(zero)>;
    const Of a = Of::of(work, index);
    for (int64_t i = 0; i < n; ++i) {
      a[i][i] = std::real(a[i][i]);
      for (int64_t j = 0; j < i; ++j) (lower ? a[i][j] : a[j][i]) = conjugate(lower ? a[j][i] : a[i][j]);
    }
    // LAPACK iterates, and so fails, from three rows on.
    if ((n > 2 && !std::isfinite(largest_part(a.data, n * n))) ||
        !diagonalize(job, a, values.data<double>() + index * n, Of::of(vectors, index), Pieces(worker))) {
      failed = true;
    }
  });
  RL_CHECK(!failed || job.must_stop(), "{}", kNoConvergence);
  copy(job, args.values, values);
  if (args.has_vectors) copy(job, args.vectors, transposed(vectors));
  return {};
}

constexpr Operator kRows[] = {
    fused_op<eigh>("aten::_linalg_eigh.eigenvalues", kMatrixDTypes),
    fused_op<svd>("aten::_linalg_svd.U", kMatrixDTypes),
    fused_op<qr>("aten::linalg_qr.out", kMatrixDTypes),
};

}  // namespace

extern constexpr Span<const Operator> kReflectionOps = selected<kRows>();

}  // namespace rushlight::kernels
