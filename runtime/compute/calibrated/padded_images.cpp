#include "runtime/compute/calibrated/padded_images.h"

#include <cstring>

namespace rushlight::compute {

PaddedImages::PaddedImages(const ByteLayer& layer)
    : data_(layer.in),
      height_(layer.geometry.height.in),
      width_(layer.geometry.width.in),
      pixel_bytes_(layer.geometry.groups * layer.geometry.in_channels) {}

PaddedImages::PaddedImages(const ByteLayer& layer, int64_t tile, const Workspace& workspace) : PaddedImages(layer) {
  auto* out = reinterpret_cast<uint8_t*>(workspace.shared);
  data_ = out;
  height_ = padded_size(layer.geometry.height, tile);
  width_ = padded_size(layer.geometry.width, tile);
  const int64_t lines = layer.geometry.images * height_;
  const int parts = workspace.useful_workers(4 * static_cast<double>(lines * line_bytes()));
  workspace.parallel_for(parts, [&](int64_t part, Worker&) {
    const Range some = part_of(lines, parts, part);
    for (int64_t line = some.begin; line < some.end; ++line) fill_line(layer, line, out + line * line_bytes());
  });
}

void PaddedImages::fill_line(const ByteLayer& layer, int64_t line, uint8_t* out) const {
  const Axis& height = layer.geometry.height;
  const Axis& width = layer.geometry.width;
  const int64_t y = line % height_ - height.padding;
  const Range inside = height.contains(y) ? Range{width.padding, width.padding + width.in} : Range{0, 0};
  for (const Range outside : {Range{0, inside.begin}, Range{inside.end, width_}}) {
    for (int64_t x = outside.begin; x < outside.end; ++x)
      std::memcpy(out + x * pixel_bytes_, layer.zero_points, pixel_bytes_);
  }
  if (inside.size() == 0) return;
  const int64_t size = width.in * pixel_bytes_;
  std::memcpy(out + inside.begin * pixel_bytes_, layer.in + (line / height_ * height.in + y) * size, size);
}

}  // namespace rushlight::compute
