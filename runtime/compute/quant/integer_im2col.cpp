#include "runtime/compute/quant/integer_im2col.h"

#include <cstring>

#include "runtime/compute/quant/padding.h"

namespace rushlight::compute {

IntegerIm2col::IntegerIm2col(const Geometry& geometry, const float* images, const Calibration& calibration,
                             const Workspace& workspace)
    : geometry_(geometry),
      lines_(padded_size(geometry.height)),
      line_bytes_(padded_size(geometry.width) * geometry.in_channels),
      data_(workspace.shared) {
  const int64_t lines = geometry.images * lines_;
  const int parts = workspace.useful_workers(8 * static_cast<double>(lines * line_bytes_));
  workspace.parallel_for(parts, [&](int64_t part, Worker&) {
    const Range some = part_of(lines, parts, part);
    for (int64_t line = some.begin; line < some.end; ++line) {
      if (!round_line(images, line, calibration)) are_finite_ = false;
    }
  });
}

bool IntegerIm2col::round_line(const float* images, int64_t line, const Calibration& calibration) const {
  const int64_t y = line % lines_ - geometry_.height.padding;
  const int64_t size = geometry_.height.contains(y) ? geometry_.width.in * geometry_.in_channels : 0;
  const int64_t before = geometry_.width.padding * geometry_.in_channels;
  std::byte* out = data_ + line * line_bytes_;
  std::memset(out, calibration.zero_point, before);
  std::memset(out + before + size, calibration.zero_point, line_bytes_ - before - size);
  if (size == 0) return true;
  // The multipliers repeat for each tap, so they serve as many pixels at once.
  const float* in = images + (line / lines_ * geometry_.height.in + y) * size;
  const int64_t piece = geometry_.patch_size();
  const int64_t whole = size / piece * piece;
  return round_rows(calibration, in, piece, size / piece, piece, out + before, piece) &&
         round_rows(calibration, in + whole, 0, 1, size - whole, out + before + whole, 0);
}

void IntegerIm2col::gather(Range pixels, const IntegerRows& out) const {
  const Axis& height = geometry_.height;
  const Axis& width = geometry_.width;
  const int64_t step = width.stride * geometry_.in_channels;
  const Runs runs{height.kernel, width.kernel * geometry_.in_channels, height.dilation * line_bytes_};
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t x = pixel % width.out;
    const int64_t line = pixel / width.out / height.out * lines_ + pixel / width.out % height.out * height.stride;
    const int64_t count = std::min(width.out - x, pixels.end - pixel);
    join_runs(data_ + line * line_bytes_ + x * step, step, runs, count, out.from_row(pixel - pixels.begin).data,
              out.stride);
    pixel += count;
  }
}

}  // namespace rushlight::compute
