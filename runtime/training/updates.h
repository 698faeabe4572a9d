#pragma once

#include <cstdint>

// The optimizers' arithmetic on `n` consecutive floats, in the order of PyTorch's own, on the calling thread.
namespace rushlight::compute {

struct SgdUpdate {
  float gradient_scale;
  float weight_decay;
  float momentum;
  float gradient_share;  // Of the new velocity.
  bool nesterov;
  float lr;
};

// `velocity` is null if there is no momentum.
void update_row(const SgdUpdate& update, const float* gradient, float* weight, float* velocity, int64_t n);

struct AdamUpdate {
  float gradient_scale;
  float weight_scale;
  float gradient_share;  // Of the new mean.
  float beta2;
  float square_share;
  float root_correction;
  float eps;
  float step_size;
};

// `peak` is AMSGrad's largest `square` so far, or null.
void update_row(const AdamUpdate& update, const float* gradient, float* weight, float* mean, float* square, float* peak,
                int64_t n);

// Finite if and only if every element is.
double sum_of_squares(const float* x, int64_t n);

}  // namespace rushlight::compute
