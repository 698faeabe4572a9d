#include "runtime/kernels/aten/shared/diagonalizing.h"

#include <cmath>

namespace rushlight::kernels {
namespace {

// Two or three are usual.
constexpr int64_t kMostSweepsForEachValue = 60;

// The rotation that turns (x, y) into (length, 0).
struct Rotation {
  Rotation(double x, double y) : length(std::sqrt(x * x + y * y)) {
    if (length < 1e-150) length = std::hypot(x, y);
    c = length == 0 ? 1 : x / length;
    s = length == 0 ? 0 : y / length;
  }

  void apply(const Matrix<double>& vectors, int64_t first, int64_t second) const {
    along_row<double>(vectors.columns, [*this, x = vectors[first], y = vectors[second], count = vectors.columns] {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        const double turned = c * x[i] + s * y[i];
        y[i] = c * y[i] - s * x[i];
        x[i] = turned;
      }
    });
  }

  double length;
  double c;
  double s;
};

// Wilkinson's: the eigenvalue of [[first, between], [between, last]] that is nearer to `last`.
double shift_for(double first, double between, double last) {
  const double half = (first - last) / 2;
  const double divisor = half + std::copysign(Rotation(half, between).length, half);
  return divisor == 0 ? last : last - between / divisor * between;
}

// Calls sweep(low, high, negligible) on the last block of rows that is still coupled, until none is.
template <class Sweep>
bool converge(const Job& job, const Band& band, int64_t width, const Sweep& sweep) {
  double largest = 0;
  for (int64_t i = 0; i < band.size; ++i) {
    largest = std::max(largest, std::abs(band.diagonal[i]) + (i > 0 ? std::abs(band.beside[i - 1]) : 0));
  }
  const double negligible = largest * std::numeric_limits<double>::epsilon() / 2;
  int64_t sweeps = 0;
  for (int64_t high = band.size - 1; high > 0;) {
    int64_t low = high;
    while (low > 0 && std::abs(band.beside[low - 1]) > negligible) --low;
    if (low == high) {
      --high;
    } else if (++sweeps > kMostSweepsForEachValue * band.size || job.stopped_within(band.size * (width + band.size))) {
      return false;
    } else {
      sweep(low, high, negligible);
    }
  }
  return true;
}

template <class Precedes>
void sort_values(const Job& job, const Band& band, Precedes precedes, std::initializer_list<Matrix<double>> vectors) {
  double* values = band.diagonal;
  for (int64_t i = 0; i < band.size && !job.stopped_within(band.size * band.size); ++i) {
    const int64_t next = std::min_element(values + i, values + band.size, precedes) - values;
    std::swap(values[i], values[next]);
    for (const Matrix<double>& matrix : vectors) matrix.swap_rows(i, next);
  }
}

// A row with nothing on the diagonal is rotated into the later ones until it is empty, which splits the block.
void clear_row(const Band& band, int64_t row, int64_t high, const Matrix<double>& left) {
  band.diagonal[row] = 0;
  double rest = std::exchange(band.beside[row], 0);
  for (int64_t k = row + 1; k <= high; ++k) {
    const Rotation rotation(band.diagonal[k], rest);
    rotation.apply(left, k, row);
    band.diagonal[k] = rotation.length;
    if (k == high) break;
    rest = -rotation.s * band.beside[k];
    band.beside[k] *= rotation.c;
  }
}

}  // namespace

bool find_eigenvalues(const Job& job, const Band& band, const Matrix<double>& vectors) {
  double* d = band.diagonal;
  double* e = band.beside;
  const bool converged = converge(job, band, vectors.columns, [&](int64_t low, int64_t high, double) {
    double kept = d[low] - shift_for(d[high - 1], e[high - 1], d[high]);
    double bulge = e[low];
    for (int64_t k = low; k < high; ++k) {
      const Rotation rotation(kept, bulge);
      rotation.apply(vectors, k, k + 1);
      if (k > low) e[k - 1] = rotation.length;
      const double moved = rotation.s * (d[k + 1] - d[k]) + 2 * rotation.c * e[k];
      d[k] += rotation.s * moved;
      d[k + 1] -= rotation.s * moved;
      kept = e[k] = rotation.c * moved - e[k];
      if (k + 1 == high) break;
      bulge = rotation.s * e[k + 1];
      e[k + 1] *= rotation.c;
    }
  });
  if (converged) sort_values(job, band, std::less<>(), {vectors});
  return converged;
}

bool find_singular_values(const Job& job, const Band& band, const Matrix<double>& left, const Matrix<double>& right) {
  double* d = band.diagonal;
  double* e = band.beside;
  const bool converged = converge(job, band, left.columns, [&](int64_t low, int64_t high, double negligible) {
    for (int64_t row = high - 1; row >= low; --row) {
      if (std::abs(d[row]) <= negligible) return clear_row(band, row, high, left);
    }
    const auto column_square = [&](int64_t k) { return d[k] * d[k] + (k > low ? e[k - 1] * e[k - 1] : 0); };
    double kept = d[low] * d[low] - shift_for(column_square(high - 1), d[high - 1] * e[high - 1], column_square(high));
    double bulge = d[low] * e[low];
    for (int64_t k = low; k < high; ++k) {
      const Rotation columns(kept, bulge);
      columns.apply(right, k, k + 1);
      if (k > low) e[k - 1] = columns.length;
      const Rotation rows(columns.c * d[k] + columns.s * e[k], columns.s * d[k + 1]);
      rows.apply(left, k, k + 1);
      const double above = columns.c * e[k] - columns.s * d[k];
      const double below = columns.c * d[k + 1];
      d[k] = rows.length;
      kept = e[k] = rows.c * above + rows.s * below;
      d[k + 1] = rows.c * below - rows.s * above;
      if (k + 1 == high) break;
      bulge = rows.s * e[k + 1];
      e[k + 1] *= rows.c;
    }
  });
  if (!converged) return false;
  for (int64_t k = 0; k < band.size; ++k) {
    if (d[k] < 0) std::transform(right[k], right[k] + right.columns, right[k], std::negate<>());
    d[k] = std::abs(d[k]);
  }
  sort_values(job, band, std::greater<>(), {left, right});
  return true;
}

}  // namespace rushlight::kernels
