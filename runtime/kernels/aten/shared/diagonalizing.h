#pragma once

#include "runtime/kernels/aten/shared/matrices.h"

// The QR algorithm with implicit shifts, on a real matrix that has only a diagonal and the line beside it. The largest
// element must be about 1. Each rotation is also applied to the rows of the vectors, which may have no columns.
namespace rushlight::kernels {

struct Band {
  int64_t size;
  double* diagonal;
  double* beside;
};

// Leaves the eigenvalues of a symmetric matrix in its diagonal, rising. Returns false if they did not converge.
bool find_eigenvalues(const Job& job, const Band& band, const Matrix<double>& vectors);
// The same for the singular values of an upper bidiagonal matrix, falling.
bool find_singular_values(const Job& job, const Band& band, const Matrix<double>& left, const Matrix<double>& right);

}  // namespace rushlight::kernels
