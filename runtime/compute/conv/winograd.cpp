#include "runtime/compute/conv/winograd.h"

#include <algorithm>
#include <atomic>
#include <memory>

#include "runtime/compute/conv/tasks.h"
#include "runtime/compute/conv/winograd_many_tiles.h"
#include "runtime/compute/conv/winograd_strided.h"
#include "runtime/compute/conv/winograd_transforms.h"
#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// A block's inputs and sums should stay in L2.
constexpr int64_t kBlockTiles = 56;
constexpr int64_t kBlockFloats = int64_t{16} * 1024;  // At each point.
constexpr int64_t kMostChannels = 2048;

// Groups that are narrower than a panel would leave most lanes idle, so neighbours are taken as one, with zeros between
// their weights.
Geometry with_wide_groups(Geometry geometry) {
  const int64_t width = geometry.in_channels;
  if (width == geometry.out_channels && kPanel % width == 0 && geometry.groups % (kPanel / width) == 0) {
    geometry.groups /= kPanel / width;
    geometry.in_channels = geometry.out_channels = kPanel;
  }
  return geometry;
}

bool applies(const Geometry& geometry) {
  const auto is_plain = [](const Axis& axis) { return axis.kernel == 3 && axis.stride == 1; };
  return is_plain(geometry.height) && is_plain(geometry.width) && geometry.depth.is_identity() &&
         geometry.depth.in == 1 && geometry.in_channels <= kMostChannels && geometry.in_channels >= kPanel;
}

bool has_few_tiles(const Geometry& geometry) { return count_tiles(geometry) <= kFewTiles && has_few_tiles_kernel(); }

// Where things lie in a thread's scratch, in floats. The extra line keeps the points in different sets of the cache.
struct Layout {
  explicit Layout(const Geometry& geometry)
      : slices(divide_up(geometry.in_channels, kSliceChannels)),
        tiles(round_up(std::min({count_tiles(geometry), kBlockTiles, kBlockFloats / (slices * kSliceChannels)}),
                       kTileGroup)),
        input_stride(has_few_tiles(geometry) ? kFewTilesStride : tiles * kSliceChannels + kPanel),
        sum_stride(tiles * kStripChannels + kPanel),
        sums(kTaps + 9 * kSliceChannels * kStripChannels),
        inputs(sums + kPoints * sum_stride),
        end(inputs + slices * kPoints * std::max(input_stride, kFewTilesStride)) {}

  static constexpr int64_t kWeightStride = kSliceChannels * kStripChannels + kPanel;
  // The transformed weights come first, and then taps that had to be merged or widened.
  static constexpr int64_t kTaps = kPointsSide * kWeightStride;
  int64_t slices;
  int64_t tiles;  // The most in a block.
  int64_t input_stride;
  int64_t sum_stride;
  int64_t sums;
  int64_t inputs;
  int64_t end;
};

// A task is one strip of output channels in one group of one block of tiles. Consecutive tasks share their inputs.
class Winograd {
 public:
  Winograd(const Geometry& geometry, const Weights& panels, int64_t stored_width, int workers)
      : geometry_(geometry),
        layout_(geometry),
        panels_(panels),
        stored_width_(stored_width),
        tiles_(count_tiles(geometry)),
        strips_(divide_up(geometry.out_channels, kStripChannels)),
        blocks_(divide_up(tiles_, layout_.tiles)) {
    // Threads that split the tiles each transform all the weights, and those that split the strips all the inputs.
    // So with fewer blocks than threads, the tiles are split only as far as the strips leave threads idle.
    const int64_t sharers = blocks_ >= workers ? workers : divide_up(workers, strips_ * geometry.groups);
    blocks_ = std::min(round_up(blocks_, sharers), tiles_);
    // A few tiles take one panel at a time anyway. More would lose a quarter of their speed on such narrow strips.
    if (has_few_tiles(geometry) && tasks() < wanted_tasks(workers)) strips_ = divide_up(geometry.out_channels, kPanel);
  }

  int64_t tasks() const { return blocks_ * geometry_.groups * strips_; }
  int64_t block_of(int64_t task) const { return task / strips_; }

  void transform_inputs(int64_t task, const float* in, float* scratch) const {
    const Range tiles = tiles_of(task);
    // Zeros fill up the last group.
    const int64_t spare = has_few_tiles(geometry_) ? round_up(tiles.size(), kTileGroup) - tiles.size() : 0;
    for (int64_t slice = 0; slice < layout_.slices; ++slice) {
      const Points points{input_points(scratch, slice), kSliceChannels, layout_.input_stride};
      compute::transform_inputs(geometry_, in, tiles, inputs_of(slice).shifted(group_of(task) * geometry_.in_channels),
                                points);
      for (int64_t point = 0; point < kPoints && spare > 0; ++point) {
        std::fill_n(points.data + point * points.point_stride + tiles.size() * kSliceChannels, spare * kSliceChannels,
                    0.0F);
      }
    }
  }

  void multiply(int64_t task, float* scratch) const {
    const int64_t tiles = tiles_of(task).size();
    for (int64_t slice = 0; slice < layout_.slices; ++slice) {
      const Panels taps = is_merged() ? merged_taps(task, scratch) : taps_of(task, slice);
      const Panels upcoming = slice + 1 < layout_.slices ? taps_of(task, slice + 1) : taps_of(task + 1, 0);
      if (has_few_tiles(geometry_)) {
        multiply_in_registers(tiles, slice, taps, upcoming, scratch);
      } else {
        multiply_in_strips(tiles, slice, taps, upcoming, scratch);
      }
    }
  }

  void transform_outputs(int64_t task, float* scratch, const Epilogue& epilogue, float* out,
                         std::atomic<bool>* is_spoilt) const {
    const Range channels = outputs_of(task).shifted(group_of(task) * geometry_.out_channels);
    compute::transform_outputs(geometry_, {scratch + layout_.sums, kStripChannels, layout_.sum_stride}, tiles_of(task),
                               channels, epilogue, out, is_spoilt);
  }

 private:
  Range tiles_of(int64_t task) const { return part_of(tiles_, blocks_, block_of(task) / geometry_.groups); }
  int64_t group_of(int64_t task) const { return block_of(task) % geometry_.groups; }

  Range inputs_of(int64_t slice) const {
    return {slice * kSliceChannels, std::min((slice + 1) * kSliceChannels, geometry_.in_channels)};
  }

  Range outputs_of(int64_t task) const {
    const Range panels = part_of(divide_up(geometry_.out_channels, kPanel), strips_, task % strips_);
    return {panels.begin * kPanel, std::min(panels.end * kPanel, geometry_.out_channels)};
  }

  float* input_points(float* scratch, int64_t slice) const {
    return scratch + layout_.inputs + slice * kPoints * layout_.input_stride;
  }

  int64_t tap_stride() const { return geometry_.in_channels * kPanel; }

  // The weights of the first tap.
  Panels taps_of(int64_t task, int64_t slice) const {
    if (task == tasks() || is_merged()) return {};
    const Range channels = outputs_of(task);
    const int64_t column = group_of(task) * round_up(geometry_.out_channels, kPanel) + channels.begin;
    const int64_t offset = column * geometry_.patch_size() + inputs_of(slice).begin * kPanel;
    return {panels_.at(offset, group_of(task) * geometry_.out_channels + channels.begin),
            geometry_.patch_size() * kPanel, channels.size()};
  }

  bool is_merged() const { return stored_width_ != geometry_.in_channels; }

  Panels merged_taps(int64_t task, float* scratch) const {
    float* to = scratch + Layout::kTaps;
    std::fill_n(to, 9 * tap_stride(), 0.0F);
    for (int64_t first = 0; first < kPanel; first += stored_width_) {
      const int64_t column = group_of(task) * kPanel + first;
      const Panels group{panels_.at(column * 9 * kPanel, column), 0, stored_width_};
      if (panels_.is_narrow()) widen_panels(group, 9 * stored_width_, scratch, 0);
      const float* from = panels_.is_narrow() ? scratch : group.data.floats();
      for (int64_t channel = first; channel < first + stored_width_; ++channel, from += kPanel) {
        copy_rows(from, stored_width_ * kPanel, to + channel * kPanel + first, tap_stride(), 9, stored_width_);
      }
    }
    return {to, 0, kPanel};
  }

  // The nine taps of one panel.
  struct Taps {
    const float* data = nullptr;
    int64_t stride = 0;
  };

  // They are widened into `room`, if they need it.
  Taps floats_of(const Panels& taps, int64_t panel, int64_t depth, float* room) const {
    const Weights first = taps.data.at(panel * taps.stride, panel * kPanel);
    if (!first.is_narrow()) return {first.floats(), tap_stride()};
    for (int64_t tap = 0; tap < 9; ++tap) {
      const Panels one{first + tap * tap_stride(), 0, std::min(kPanel, taps.columns - panel * kPanel)};
      widen_panels(one, depth, room + tap * depth * kPanel, 0);
    }
    return {room, depth * kPanel};
  }

  void multiply_in_registers(int64_t tiles, int64_t slice, const Panels& taps, const Panels& upcoming,
                             float* scratch) const {
    for (int64_t panel = 0; panel * kPanel < taps.columns; ++panel) {
      const int64_t depth = inputs_of(slice).size();
      const Taps floats = floats_of(taps, panel, depth, scratch + Layout::kTaps);
      const Weights next = (panel + 1) * kPanel < taps.columns ? taps.data + (panel + 1) * taps.stride : upcoming.data;
      multiply_few_tiles({round_up(tiles, kTileGroup), depth, floats.data, floats.stride,
                          next != nullptr ? next : taps.data, tap_stride(), input_points(scratch, slice),
                          scratch + layout_.sums + panel * kPanel, layout_.sum_stride, slice > 0});
    }
  }

  void multiply_in_strips(int64_t tiles, int64_t slice, const Panels& taps, const Panels& upcoming,
                          float* scratch) const {
    Strip strip{tiles, inputs_of(slice).size(), nullptr, kSliceChannels, {}, nullptr, kStripChannels, {}, {}};
    Taps floats[kStripChannels / kPanel];
    const int64_t panels = divide_up(taps.columns, kPanel);
    for (int64_t panel = 0; panel < panels; ++panel) {
      floats[panel] = floats_of(taps, panel, strip.depth, scratch + Layout::kTaps + panel * 9 * strip.depth * kPanel);
    }
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t panel = 0; panel < panels && point % kPointsSide == 0; ++panel) {
        transform_weights(point / kPointsSide, floats[panel].data, floats[panel].stride, strip.depth * kPanel,
                          scratch + panel * kSliceChannels * kPanel, Layout::kWeightStride);
      }
      strip.left = input_points(scratch, slice) + point * layout_.input_stride;
      strip.right = {scratch + point % kPointsSide * Layout::kWeightStride, kSliceChannels * kPanel, taps.columns};
      strip.out = scratch + layout_.sums + point * layout_.sum_stride;
      strip.epilogue.residual = slice > 0 ? strip.out : nullptr;
      strip.upcoming = share_of(upcoming, point);
      run_microkernel(strip);
    }
  }

  // What one point's product prefetches of the next weights: every other point takes one panel of one tap.
  Panels share_of(const Panels& taps, int64_t point) const {
    const int64_t panel = point / 2 % 2;
    if (point % 2 != 0 || panel * kPanel >= taps.columns) return {};
    return {taps.data + (panel * taps.stride + point / 4 * tap_stride()), 0, kPanel};
  }

  const Geometry& geometry_;
  Layout layout_;
  Weights panels_;
  int64_t stored_width_;  // The input channels of a group in `panels_`.
  int64_t tiles_;
  int64_t strips_;
  int64_t blocks_;
};

void convolve_in_strips(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                        float* out, std::atomic<bool>* is_spoilt, const Workspace& workspace) {
  const Geometry wide = with_wide_groups(geometry);
  const double work =
      static_cast<double>(count_tiles(geometry) * kPoints) *
      static_cast<double>(geometry.groups * geometry.in_channels * round_up(geometry.out_channels, kPanel));
  const Winograd winograd(wide, panels, geometry.in_channels, workspace.useful_workers(work));
  workspace.parallel_for(winograd.tasks(), work, [&](int64_t task, Worker& worker) {
    if (worker.memo != winograd.block_of(task)) winograd.transform_inputs(task, in, worker.floats());
    worker.memo = winograd.block_of(task);
    winograd.multiply(task, worker.floats());
    winograd.transform_outputs(task, worker.floats(), epilogue, out, is_spoilt);
  });
}

// The shared scratch starts with a flag for each image.
uint64_t flag_bytes(const Geometry& geometry) { return static_cast<uint64_t>(round_up(geometry.images, 64)); }

}  // namespace

bool suits_winograd(const Geometry& geometry) {
  if (!applies(with_wide_groups(geometry))) return false;
  // On a Zen 5, transforming the weights takes as long as multiplying by ten tiles, or by two for each group of a few.
  const int64_t tiles = count_tiles(geometry);
  const int64_t cost = has_few_tiles(geometry) ? divide_up(tiles, kTileGroup) * (kTileGroup + 2) : tiles + 10;
  return cost * kPoints < geometry.out_pixels() * geometry.taps();
}

Scratch winograd_scratch(const Geometry& geometry) {
  const Geometry wide = with_wide_groups(geometry);
  Scratch need = applies(wide) ? many_tiles_scratch(geometry).max({0, float_bytes(Layout(wide).end)})
                               : strided_winograd_scratch(geometry);
  if (need.per_worker != 0) need.shared += flag_bytes(geometry);
  return need;
}

void convolve_winograd(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue,
                       float* out, const Workspace& workspace, FunctionRef<void(int64_t image)> redo) {
  auto* is_spoilt = reinterpret_cast<std::atomic<bool>*>(workspace.shared);
  std::uninitialized_fill_n(is_spoilt, geometry.images, false);
  const auto convolve = geometry.width.stride == 2 ? convolve_strided_winograd
                        : has_many_tiles(geometry) ? convolve_many_tiles
                                                   : convolve_in_strips;
  convolve(geometry, in, panels, epilogue, out, is_spoilt, workspace.after(flag_bytes(geometry)));
  for (int64_t image = 0; image < geometry.images; ++image) {
    if (is_spoilt[image]) redo(image);
  }
}

}  // namespace rushlight::compute
