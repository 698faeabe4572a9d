#pragma once

#include <cstdint>

#include "runtime/compute/gemm/weights.h"
#include "runtime/compute/vecmath/activation.h"

// The float32 microkernel: the inner loop of every GEMM, convolution and attention. One call computes a strip of
// columns.
namespace rushlight::compute {

// The right side of a product is stored in panels of this many columns: [ceil(columns / 16), depth, 16], padded with
// zeros. A row of a panel is a whole number of vectors on every target, and in float32 a cache line.
inline constexpr int64_t kPanel = 16;
// A strip's width. Its right side stays in the cache while rows of the left side pass by.
inline constexpr int64_t kStripPanels = 4;

struct Panels {
  Weights data;
  int64_t stride = 0;  // From one panel to the next.
  int64_t columns = 0;
};

// out = epilogue(left * right), where the right side has at most kStripPanels panels.
struct Strip {
  int64_t rows = 0;
  int64_t depth = 0;
  const float* left = nullptr;
  int64_t left_stride = 0;
  Panels right;
  float* out = nullptr;
  int64_t out_stride = 0;
  Epilogue epilogue;       // Its residual may be `out` itself.
  Panels upcoming;         // Fetched into the cache meanwhile, to the same depth.
  bool is_far = false;     // The output and the residual are not in the cache, and so are worth prefetching.
  bool is_cached = false;  // The right side is, and so a prefetch would only hold up a lone row.
  // A row of the left side may be several runs of `depth` numbers, `run_stride` apart, as an image's patch is.
  int64_t runs = 1;
  int64_t run_stride = 0;
  // Room for a 16-bit right side as floats. Of many rows, the first leave it there, so that the others need not widen
  // it.
  float* widened = nullptr;
  bool is_streamed = false;  // No other rows meet the right side, which is read where it is stored.
};

// On the calling thread. Each sum runs in the order of its terms, so its bits do not depend on how a product is cut
// into rows and columns.
void run_microkernel(const Strip& strip);

// Whether the active target has an instruction for it.
bool widens_float16_quickly();
// Writes the first `depth` rows of 16-bit panels as floats, with panels `stride` apart.
void widen_panels(const Panels& panels, int64_t depth, float* to, int64_t stride);

}  // namespace rushlight::compute
