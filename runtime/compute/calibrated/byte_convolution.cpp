// A convolution of bytes as a GEMM whose rows are read where they lie in the images.

#include "runtime/compute/calibrated/byte_microkernel.h"
#include "runtime/compute/calibrated/byte_winograd.h"
#include "runtime/compute/calibrated/padded_images.h"
#include "runtime/compute/gemm/tiling.h"
#include "runtime/compute/simd/target.h"

namespace rushlight::compute {
namespace {

// A block's pixels stay in L2 with two strips of weights.
constexpr int64_t kBlockRows = 256;
constexpr int64_t kBlockBytes = int64_t{256} * 1024;
// In the time of one float32 multiply-add.
constexpr double kByteMultiplyAdds = 3;

bool is_padded(const Axis& axis) { return axis.padding > 0 || axis.source(axis.out - 1, axis.kernel - 1) >= axis.in; }

// A run that is no whole number of words is read a little past its end.
bool has_ragged_runs(const Geometry& geometry) { return taps_in_run(geometry) * geometry.in_channels % 4 != 0; }

void find_patches(const Geometry& geometry, const PaddedImages& images, Range pixels, int64_t* starts) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t step = width.stride * images.pixel_bytes();
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t line = pixel / width.out;
    int64_t start =
        images.offset_of(line / height.out, line % height.out * height.stride, pixel % width.out * width.stride);
    for (const int64_t end = std::min((line + 1) * width.out, pixels.end); pixel < end; ++pixel, start += step)
      *starts++ = start;
  }
  std::fill_n(starts, ByteStrip::kSpareStarts, 0);
}

void convolve_directly(const ByteLayer& layer, const PaddedImages& images, const Workspace& workspace) {
  const Geometry& geometry = layer.geometry;
  Gemm product;
  product.batches = geometry.groups;
  product.rows = geometry.out_pixels();
  product.columns = geometry.out_channels;
  ByteStrip common;
  common.lines = {geometry.height.kernel, geometry.height.dilation * images.line_bytes()};
  common.runs = {geometry.width.kernel / taps_in_run(geometry), geometry.width.dilation * images.pixel_bytes()};
  common.words = words_in_run(geometry);
  common.panel_bytes = convolution_steps(geometry) * ByteLayer::kStepBytes;

  // With few rows, the time goes on reading the weights, and with few steps on requantizing.
  const double work = static_cast<double>(product.batches * product.columns) * static_cast<double>(product.rows + 16) *
                      static_cast<double>(4 * convolution_steps(geometry) + 16) / kByteMultiplyAdds;
  const Tiling tiling(product, std::clamp<int64_t>(kBlockBytes / geometry.in_channels, 32, kBlockRows),
                      workspace.useful_workers(work));
  const auto panels_of = [&](int64_t task) { return layer.panels + tiling.first_panel_of(task) * common.panel_bytes; };
  workspace.parallel_for(tiling.tasks(), work, [&](int64_t task, Worker& worker) {
    auto* starts = reinterpret_cast<int64_t*>(worker.scratch);
    ByteStrip strip = common;
    strip.pixels = tiling.rows_of(task);
    if (worker.memo != strip.pixels.begin) find_patches(geometry, images, strip.pixels, starts);
    worker.memo = strip.pixels.begin;
    strip.features = tiling.columns_of(task).shifted(tiling.batch_of(task) * geometry.out_channels);
    strip.left = images.data() + tiling.batch_of(task) * geometry.in_channels;
    strip.starts = starts;
    strip.panels = panels_of(task);
    if (task + 1 < tiling.tasks() && panels_of(task + 1) > strip.panels) strip.upcoming = panels_of(task + 1);
    run_microkernel(layer, strip);
  });
}

// The portable kernels do without its code and its memory, which a microcontroller can't spare.
bool may_use_winograd(const Geometry& geometry) {
  // NOLINTNEXTLINE(misc-redundant-expression): on any one processor, most of these are 0.
  return (RL_X86 || RL_NEON64 || RL_NEON32 || RL_WASM) && fits_byte_winograd(geometry);
}

}  // namespace

Scratch byte_convolution_scratch(const Geometry& geometry) {
  // A smaller image may reach into padding at its end which this one does not.
  const bool may_copy = geometry.taps() > 1 || is_padded(geometry.height) || is_padded(geometry.width) ||
                        geometry.height.stride * geometry.width.stride > 1 || has_ragged_runs(geometry);
  const Scratch direct{may_copy ? padded_bytes(geometry, 1) : 0,
                       float_bytes(2 * (kBlockRows + ByteStrip::kSpareStarts))};
  return may_use_winograd(geometry) ? direct.max(byte_winograd_scratch(geometry)) : direct;
}

void convolve(const ByteLayer& layer, const Workspace& workspace) {
  const Geometry& geometry = layer.geometry;
  if (geometry.out_pixels() == 0) return;
  if (may_use_winograd(geometry) && byte_winograd_pays(layer)) return convolve_by_winograd(layer, workspace);
  const bool copies = is_padded(geometry.height) || is_padded(geometry.width) || has_ragged_runs(geometry);
  convolve_directly(layer, copies ? PaddedImages(layer, 1, workspace) : PaddedImages(layer), workspace);
}

}  // namespace rushlight::compute
