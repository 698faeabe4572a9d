// A depthwise convolution of bytes. Four lines of the input are interleaved, so that one dot product takes four taps.

#include <cstring>

#include "runtime/compute/calibrated/byte_microkernel.h"

#define HWY_TARGET_INCLUDE "runtime/compute/calibrated/byte_depthwise.cpp"
#include "runtime/compute/simd/foreach_target.h"
// This must follow foreach_target.h.
#include "runtime/compute/calibrated/bytes.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// For each of `pixels`, a word of the four lines' bytes for each of `columns` channels, up to a whole panel.
template <int Width = kByteLanes>
void interleave_lines(const uint8_t* const (&lines)[4], const int64_t (&strides)[4], int64_t pixels, Range columns,
                      uint8_t* out, int64_t out_stride) {
  const hn::CappedTag<uint8_t, Width> tag;
  const auto [a, b, c, d] = lines;
  const auto [stride_a, stride_b, stride_c, stride_d] = strides;
  for (int64_t& i = columns.begin; columns.size() > Width - kPanel; i += Width) {
    for (int64_t x = 0; x < pixels; ++x) {
      hn::StoreInterleaved4(hn::LoadU(tag, a + i + x * stride_a), hn::LoadU(tag, b + i + x * stride_b),
                            hn::LoadU(tag, c + i + x * stride_c), hn::LoadU(tag, d + i + x * stride_d), tag,
                            out + 4 * i + x * out_stride);
    }
  }
  if constexpr (Width > kPanel) interleave_lines<Width / 2>(lines, strides, pixels, columns, out, out_stride);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {
namespace {

constexpr int64_t kStripChannels = kStripPanels * kPanel;
constexpr int64_t kPixelBytes = 4 * kStripChannels;
// The interleaved pixels of a piece stay in L1, or take little of a microcontroller's memory.
constexpr int64_t kPiecePixels = HWY_NAMESPACE::kIsPortable ? 24 : 120;
constexpr int kLineOfByte[] = {0, 2, 1, 3};

// The output is cut into pieces, each some whole lines of an image or part of one line.
class Pieces {
 public:
  explicit Pieces(const Geometry& geometry)
      : fours(divide_up(geometry.height.kernel, 4)),
        extent((geometry.width.kernel - 1) * geometry.width.dilation + 1),
        most_span(std::max(kPiecePixels / fours, 2 * extent)),
        across(divide_up(geometry.width.out, (most_span - extent) / geometry.width.stride + 1)),
        span((divide_up(geometry.width.out, across) - 1) * geometry.width.stride + extent),
        down(divide_up(geometry.height.out, across > 1 ? 1 : most_span / span)) {}

  int64_t fours;      // Of the kernel's lines.
  int64_t extent;     // Of a window, along a line.
  int64_t most_span;  // The pixels of the input that a piece has room for, for each four.
  int64_t across;
  int64_t span;  // The pixels of the input that one of its lines reads.
  int64_t down;
};

class DepthwiseStrip {
 public:
  DepthwiseStrip(const ByteLayer& layer, Range channels) : layer_(layer), channels_(channels) {
    std::memcpy(zero_points_, layer.zero_points + channels.begin, channels.size());
  }

  // The input's pixels `xs`, in the lines of four taps of the kernel, for line `y` of the output.
  void interleave(int64_t image, int64_t y, int64_t first_tap, Range xs, uint8_t* out) const {
    const Geometry& geometry = layer_.geometry;
    const int64_t channels = geometry.groups;
    const int64_t begin = std::min(std::max<int64_t>(xs.begin, 0), xs.end);
    const Range inside{begin, std::max(std::min(xs.end, geometry.width.in), begin)};
    const uint8_t* lines[4] = {zero_points_, zero_points_, zero_points_, zero_points_};
    int64_t strides[4] = {};
    const auto write = [&](Range some) {
      if (some.size() == 0) return;
      RL_DISPATCH(interleave_lines<>)(lines, strides, some.size(), {0, channels_.size()},
                                      out + (some.begin - xs.begin) * kPixelBytes, kPixelBytes);
    };
    write({xs.begin, inside.begin});
    write({inside.end, xs.end});
    if (inside.size() == 0) return;
    int64_t bytes_left = INT64_MAX;
    for (int i = 0; i < 4; ++i) {
      const int64_t tap = first_tap + kLineOfByte[i];
      const int64_t line = geometry.height.source(y, tap);
      if (tap >= geometry.height.kernel || !geometry.height.contains(line)) continue;
      const int64_t offset =
          ((image * geometry.height.in + line) * geometry.width.in + inside.begin) * channels + channels_.begin;
      lines[i] = layer_.in + offset;
      strides[i] = channels;
      bytes_left = std::min(bytes_left, geometry.in_pixels() * channels - offset);
    }
    // Whole panels are read, which the images' last pixels have no room for.
    int64_t roomy = inside.size();
    while (roomy > 0 && (roomy - 1) * channels + round_up(channels_.size(), kPanel) > bytes_left) --roomy;
    write({inside.begin, inside.begin + roomy});
    for (int64_t x = roomy; x < inside.size(); ++x) {
      uint8_t* words = out + (inside.begin + x - xs.begin) * kPixelBytes;
      for (int64_t i = 0; i < 4 * channels_.size(); ++i) words[i] = lines[i % 4][x * strides[i % 4] + i / 4];
    }
  }

 private:
  const ByteLayer& layer_;
  Range channels_;
  uint8_t zero_points_[kStripChannels] = {};
};

uint64_t starts_bytes(const Pieces& pieces) { return float_bytes(2 * (pieces.most_span + ByteStrip::kSpareStarts)); }

}  // namespace

Scratch byte_depthwise_scratch(const Geometry& geometry) {
  // An absurd kernel must ask for too much, and not overflow.
  constexpr double kMostPixels = 0x1p48;
  const double extent = static_cast<double>(geometry.width.kernel) * static_cast<double>(geometry.width.dilation);
  if (extent * static_cast<double>(geometry.height.kernel) > kMostPixels) return {0, uint64_t{1} << 60};
  if (geometry.out_pixels() == 0) return {};
  const Pieces pieces(geometry);
  return {0, starts_bytes(pieces) + static_cast<uint64_t>(pieces.fours * pieces.most_span * kPixelBytes)};
}

void convolve_depthwise(const ByteLayer& layer, const Workspace& workspace) {
  const Geometry& geometry = layer.geometry;
  if (geometry.out_pixels() == 0) return;
  const Axis& width = geometry.width;
  const Pieces pieces(geometry);
  const int64_t panels = divide_up(geometry.groups, kPanel);
  const int64_t strips = divide_up(panels, kStripPanels);
  const int64_t four_bytes = pieces.span * kPixelBytes;
  const double work =
      static_cast<double>(geometry.out_pixels() * geometry.groups) * static_cast<double>(geometry.taps() + 4);
  const int64_t count = geometry.images * pieces.down * pieces.across;
  workspace.parallel_for(count * strips, work, [&](int64_t task, Worker& worker) {
    const int64_t piece = task / strips;
    const int64_t image = piece / pieces.across / pieces.down;
    const Range ys = part_of(geometry.height.out, pieces.down, piece / pieces.across % pieces.down);
    const Range xs = part_of(width.out, pieces.across, piece % pieces.across);
    auto* starts = reinterpret_cast<int64_t*>(worker.scratch);
    auto* words = reinterpret_cast<uint8_t*>(worker.scratch + starts_bytes(pieces));
    if (worker.memo != piece) {
      int64_t* next = starts;
      for (int64_t y = 0; y < ys.size(); ++y) {
        for (int64_t x = 0; x < xs.size(); ++x)
          *next++ = y * pieces.fours * four_bytes + x * width.stride * kPixelBytes;
      }
      std::fill_n(next, ByteStrip::kSpareStarts, 0);
      worker.memo = piece;
    }

    const int64_t first_panel = task % strips * kStripPanels;
    ByteStrip strip;
    strip.features = {first_panel * kPanel, std::min(first_panel * kPanel + kStripChannels, geometry.groups)};
    const DepthwiseStrip source(layer, strip.features);
    const Range read{width.source(xs.begin, 0), width.source(xs.end - 1, 0) + pieces.extent};
    uint8_t* next = words;
    for (int64_t y = ys.begin; y < ys.end; ++y) {
      for (int64_t four = 0; four < pieces.fours; ++four, next += four_bytes)
        source.interleave(image, y, 4 * four, read, next);
    }
    strip.pixels =
        Range{0, ys.size() * xs.size()}.shifted((image * geometry.height.out + ys.begin) * width.out + xs.begin);
    strip.left = words;
    strip.starts = starts;
    strip.lines = {pieces.fours, four_bytes};
    strip.runs = {width.kernel, width.dilation * kPixelBytes};
    strip.panel_bytes = depthwise_steps(geometry) * ByteLayer::kStepBytes;
    strip.panels = layer.panels + first_panel * strip.panel_bytes;
    run_microkernel(layer, strip);
  });
}

}  // namespace rushlight::compute
#endif
