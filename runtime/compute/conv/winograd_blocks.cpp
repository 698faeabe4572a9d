#include "runtime/compute/conv/winograd_blocks.h"

#include <algorithm>

#include "runtime/compute/conv/tasks.h"
#include "runtime/compute/gemm/gemm.h"

namespace rushlight::compute {
namespace {

// More transformed weights than this are not in L2.
constexpr int64_t kNearWeights = int64_t{256} * 1024;

// Where things lie, in floats. The extra lines keep the points, and long rows, in different sets of the cache.
struct Layout {
  // A block is a whole number of the microkernel's bands, of six or eight rows,
  static constexpr int64_t kBlockStep = 24;
  // and has about this many floats at each point.
  static constexpr int64_t kBlockFloats = 1536;

  explicit Layout(const PointProducts& products)
      : weight_stride(packed_size(products.depth, products.features) + kPanel),
        row(round_up(std::max(products.depth, products.features), kPanel)),
        tile_stride(row >= 256 ? row | kPanel : row),
        tiles(std::max<int64_t>(kBlockFloats / row / kBlockStep, 1) * kBlockStep),
        point_stride(tiles * tile_stride + kPanel) {}

  int64_t weight_stride;
  int64_t row;
  int64_t tile_stride;
  int64_t tiles;  // The most in a block.
  int64_t point_stride;
};

}  // namespace

bool PointProducts::suit_blocks() const {
  constexpr int64_t kMostWeights = int64_t{1536} * 1024;
  constexpr int64_t kFewestTiles = 96;
  return tiles >= kFewestTiles && std::max(depth, features) <= kMostWeights &&
         matrices * packed_size(depth, features) <= kMostWeights;
}

Scratch PointProducts::scratch() const {
  if (!suit_blocks()) return {};
  const Layout layout(*this);
  return {float_bytes(matrices * layout.weight_stride), float_bytes((points + 1) * layout.point_stride)};
}

void convolve_in_blocks(const PointProducts& products, const Weights& panels, int64_t patch_size,
                        const BlockTransforms& transforms, const Workspace& workspace) {
  const Layout layout(products);
  const int64_t depth = products.depth;
  const int64_t panel_count = divide_up(products.features, kPanel);
  auto* weights = reinterpret_cast<float*>(workspace.shared);
  const auto weight_work = 8 * static_cast<double>(products.matrices * layout.weight_stride);
  workspace.parallel_for(panel_count, weight_work, [&](int64_t panel, Worker& worker) {
    const Panels own{panels.at(panel * patch_size * kPanel, panel * kPanel), 0,
                     std::min(kPanel, products.features - panel * kPanel)};
    if (panels.is_narrow()) widen_panels(own, patch_size, worker.floats(), 0);
    transforms.weights(panels.is_narrow() ? worker.floats() : own.data.floats(), weights + panel * depth * kPanel,
                       layout.weight_stride);
  });

  const int64_t strips = divide_up(panel_count, kStripPanels);
  const auto columns_of = [&](int64_t strip) {
    const Range own = part_of(panel_count, strips, strip);
    return Range{own.begin * kPanel, std::min(own.end * kPanel, products.features)};
  };
  const auto weights_of = [&](int64_t point, Range columns) {
    const int64_t matrix = std::min(point, products.matrices - 1);
    return Panels{weights + matrix * layout.weight_stride + columns.begin * depth, depth * kPanel, columns.size()};
  };
  const bool has_far_weights = products.matrices * layout.weight_stride > kNearWeights;
  const double work = static_cast<double>(products.tiles * products.points) * static_cast<double>(layout.weight_stride);
  const int workers = workspace.useful_workers(work);
  constexpr int64_t kBandTiles = 6;  // With fewer, a block waits on the weights.
  const int64_t wanted = std::min(wanted_tasks(workers), products.tiles / kBandTiles);
  const int64_t blocks =
      std::min(round_up(std::max(divide_up(products.tiles, layout.tiles), wanted), workers), products.tiles);
  workspace.parallel_for(blocks, work, [&](int64_t block, Worker& worker) {
    const Range tiles = part_of(products.tiles, blocks, block);
    const Range next = block + 1 < blocks ? part_of(products.tiles, blocks, block + 1) : Range();
    // Each point's sums take the place of the inputs of the point before it, which are still in the cache.
    const Points sums{worker.floats(), layout.tile_stride, layout.point_stride};
    const Points inputs{sums.data + layout.point_stride, layout.tile_stride, layout.point_stride};
    transforms.inputs(tiles, inputs);
    Strip strip{tiles.size(), depth, nullptr, layout.tile_stride, {}, nullptr, layout.tile_stride, {}, {}};
    Range columns = columns_of(0);
    for (int64_t point = 0; point < products.points; ++point) {
      transforms.prefetch(tiles, next, point);
      strip.left = inputs.data + point * layout.point_stride;
      for (int64_t after = 1; after <= strips; ++after) {
        strip.right = weights_of(point, columns);
        strip.out = sums.data + point * layout.point_stride + columns.begin;
        if (strips > 1) columns = columns_of(after % strips);
        if (has_far_weights)
          strip.upcoming = weights_of(after < strips ? point : (point + 1) % products.points, columns);
        run_microkernel(strip);
      }
    }
    transforms.outputs(tiles, sums);
  });
}

}  // namespace rushlight::compute
