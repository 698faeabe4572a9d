#pragma once

#include <cstdint>

// Reductions that compute in 64 bits, on the terms of rows.h, which has those of float32. Integers wrap around.
namespace rushlight::compute {

double sum_row(const double* x, int64_t n);
int64_t sum_row(const int64_t* x, int64_t n);

double product_row(const float* x, int64_t n);
double product_row(const double* x, int64_t n);

double max_row(const double* x, int64_t n);
double min_row(const double* x, int64_t n);
int64_t max_row(const int64_t* x, int64_t n);
int64_t min_row(const int64_t* x, int64_t n);

}  // namespace rushlight::compute
