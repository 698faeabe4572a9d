#pragma once

#include "runtime/compute/conv/winograd_transforms.h"
#include "runtime/compute/gemm/weights.h"

// Winograd's convolutions of large images by a small weight, which is transformed once for all of them. A block of
// tiles can then be small enough to stay in L2 from its inputs to its outputs.
namespace rushlight::compute {

// At each point, a matrix product of [tiles, depth] by [depth, features].
struct PointProducts {
  int64_t points;
  int64_t matrices;  // Of weights. The last serves all the points that remain.
  int64_t tiles;
  int64_t depth;
  int64_t features;

  // Whether the transformed weights are few enough to stay in L3, and are used often enough.
  bool suit_blocks() const;
  Scratch scratch() const;
};

struct BlockTransforms {
  // From one panel of the weight to that of each matrix, which are `stride` apart.
  FunctionRef<void(const float* panel, float* to, int64_t stride)> weights;
  FunctionRef<void(Range tiles, const Points& points)> inputs;
  // Called before each point's product, with the block after this one.
  FunctionRef<void(Range tiles, Range next, int64_t point)> prefetch;
  FunctionRef<void(Range tiles, const Points& points)> outputs;
};

// `panels` are of that depth, which is no more than 9 times the products'.
void convolve_in_blocks(const PointProducts& products, const Weights& panels, int64_t patch_size,
                        const BlockTransforms& transforms, const Workspace& workspace);

}  // namespace rushlight::compute
