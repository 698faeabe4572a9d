#include "runtime/compute/conv/im2col.h"

#include <algorithm>

#include "runtime/compute/vecmath/rows.h"

namespace rushlight::compute {
namespace {

// The output positions whose taps from `first_tap` to `last_tap` all fall inside the input.
Range positions_inside(const Axis& axis, int64_t first_tap, int64_t last_tap) {
  const int64_t before = std::max<int64_t>(-axis.source(0, first_tap), 0);
  const int64_t room = std::max<int64_t>(axis.in - axis.source(0, last_tap), 0);
  return {divide_up(before, axis.stride), divide_up(room, axis.stride)};
}

Range clip(Range range, Range bounds) {
  const int64_t begin = std::clamp(range.begin, bounds.begin, bounds.end);
  return {begin, std::clamp(range.end, begin, bounds.end)};
}

// Writes the part of some patches that one line of the kernel reads from one line of the image.
class LineGather {
 public:
  // `columns` counts from the start of that part, and `out` is the place of its first.
  LineGather(const Geometry& geometry, Range positions, Range columns, float* out, int64_t stride)
      : axis_(geometry.width),
        channels_(geometry.in_channels),
        pixel_stride_(geometry.in_stride()),
        positions_(positions),
        columns_(columns),
        out_(out),
        stride_(stride) {}

  void from_padding() const { clear(positions_, columns_); }

  void from(const float* line) const {
    if (pixel_stride_ != channels_ || axis_.dilation != 1) return copy_each_tap(line, positions_);
    // Away from the edges, all the taps are one run of memory.
    const Range inside = clip(positions_inside(axis_, 0, axis_.kernel - 1), positions_);
    copy_each_tap(line, {positions_.begin, inside.begin});
    copy(line, inside, 0, columns_);
    copy_each_tap(line, {inside.end, positions_.end});
  }

 private:
  void copy_each_tap(const float* line, Range positions) const {
    if (positions.size() == 0) return;
    for (int64_t tap = 0; tap < axis_.kernel; ++tap) {
      const Range columns = clip({tap * channels_, (tap + 1) * channels_}, columns_);
      const Range inside = clip(positions_inside(axis_, tap, tap), positions);
      clear({positions.begin, inside.begin}, columns);
      copy(line, inside, tap, columns);
      clear({inside.end, positions.end}, columns);
    }
  }

  void copy(const float* line, Range positions, int64_t tap, Range columns) const {
    if (positions.size() == 0 || columns.size() == 0) return;
    const float* from = line + axis_.source(positions.begin, tap) * pixel_stride_ + columns.begin - tap * channels_;
    copy_rows(from, axis_.stride * pixel_stride_, at(positions.begin, columns.begin), stride_, positions.size(),
              columns.size());
  }

  void clear(Range positions, Range columns) const {
    for (int64_t x = positions.begin; x < positions.end; ++x) std::fill_n(at(x, columns.begin), columns.size(), 0.0F);
  }

  float* at(int64_t position, int64_t column) const {
    return out_ + (position - positions_.begin) * stride_ + column - columns_.begin;
  }

  const Axis& axis_;
  int64_t channels_;
  int64_t pixel_stride_;
  Range positions_;
  Range columns_;
  float* out_;
  int64_t stride_;
};

// Calls body(tap, output position) for each window that reads the input position `source`.
template <class Body>
void for_each_reader(const Axis& axis, int64_t source, const Body& body) {
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t distance = source - axis.source(0, tap);
    if (distance >= 0 && distance % axis.stride == 0 && distance / axis.stride < axis.out) {
      body(tap, distance / axis.stride);
    }
  }
}

}  // namespace

void Im2col::gather(int64_t group, Range pixels, Range columns, float* out, int64_t stride) const {
  const auto& [images, depth, height, width, groups, channels, out_channels, in_gap, out_gap] = geometry_;
  const int64_t line_columns = width.kernel * channels;
  if (columns.size() == 0) return;
  for (int64_t line = pixels.begin / width.out; line * width.out < pixels.end; ++line) {
    const int64_t first_pixel = line * width.out;
    const Range positions = clip({pixels.begin - first_pixel, pixels.end - first_pixel}, {0, width.out});
    const int64_t plane = line / height.out;
    float* patches = out + (first_pixel + positions.begin - pixels.begin) * stride;
    for (int64_t kernel_line = columns.begin / line_columns; kernel_line * line_columns < columns.end; ++kernel_line) {
      const int64_t first_column = kernel_line * line_columns;
      const Range part = clip({columns.begin - first_column, columns.end - first_column}, {0, line_columns});
      const LineGather gather(geometry_, positions, part, patches + first_column + part.begin - columns.begin, stride);
      const int64_t z = depth.source(plane % depth.out, kernel_line / height.kernel);
      const int64_t y = height.source(line % height.out, kernel_line % height.kernel);
      if (depth.contains(z) && height.contains(y)) {
        const int64_t source_line = (plane / depth.out * depth.in + z) * height.in + y;
        gather.from(images_ + source_line * width.in * geometry_.in_stride() + group * channels);
      } else {
        gather.from_padding();
      }
    }
  }
}

void col2im(const Geometry& geometry, const float* patches, const float* bias, float* out, const Workspace& workspace) {
  const Axis& height = geometry.height;
  const Axis& width = geometry.width;
  const int64_t channels = geometry.in_channels;
  const int64_t pixel_size = geometry.groups * channels;
  const int64_t patch_stride = geometry.groups * geometry.patch_size();
  constexpr int64_t kTaskPixels = 256;
  const int64_t pieces = divide_up(width.in, kTaskPixels);
  const int64_t lines = geometry.depth.in * height.in;
  const double work = 16 * static_cast<double>(lines * width.in * pixel_size);
  workspace.parallel_for(lines * pieces, work, [&](int64_t task, Worker&) {
    const int64_t line = task / pieces;
    const Range x = part_of(width.in, pieces, task % pieces);
    float* sums = out + (line * width.in + x.begin) * pixel_size;
    if (bias != nullptr) {
      copy_rows(bias, 0, sums, pixel_size, x.size(), pixel_size);
    } else {
      std::fill_n(sums, x.size() * pixel_size, 0.0F);
    }
    // The same windows, over this piece of the line alone.
    const Axis piece{x.size(), width.out, width.kernel, width.stride, width.padding + x.begin, width.dilation};
    const auto add_line = [&](int64_t first_tap, int64_t first_patch) {
      for (int64_t tap = 0; tap < width.kernel; ++tap) {
        const Range windows = clip(positions_inside(piece, tap, tap), {0, width.out});
        for (int64_t group = 0; group < geometry.groups && windows.size() > 0; ++group) {
          const int64_t column = (group * geometry.taps() + first_tap + tap) * channels;
          add_rows(patches + (first_patch + windows.begin) * patch_stride + column, patch_stride,
                   sums + piece.source(windows.begin, tap) * pixel_size + group * channels, width.stride * pixel_size,
                   windows.size(), channels);
        }
      }
    };
    for_each_reader(geometry.depth, line / height.in, [&](int64_t tap_z, int64_t z) {
      for_each_reader(height, line % height.in, [&](int64_t tap_y, int64_t y) {
        add_line((tap_z * height.kernel + tap_y) * width.kernel, (z * height.out + y) * width.out);
      });
    });
  });
}

}  // namespace rushlight::compute
