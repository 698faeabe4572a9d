#include "runtime/compute/conv/separable.h"

#include <utility>

#include "runtime/compute/conv/depthwise.h"
#include "runtime/compute/conv/tasks.h"
#include "runtime/compute/gemm/gemm.h"

namespace rushlight::compute {
namespace {

// A band's expanded lines take about this many floats, if that is enough for one line of the output.
constexpr int64_t kBandFloats = int64_t{64} * 1024;

// How many lines of the input that many of the output see.
int64_t lines_under(const Axis& height, int64_t lines) { return (lines - 1) * height.stride + height.kernel; }

// Where things lie in a thread's scratch, in floats: a ring of expanded lines, a band of the depthwise convolution's
// result, and the pointwise layers' panels, if they need widening. Narrower images never need more.
struct Layout {
  Layout(const Geometry& g, const Pointwise& first, const Pointwise& last)
      : line(g.width.in * g.groups),
        band(std::clamp<int64_t>(kBandFloats / (std::max(g.width.in, g.width.out) * g.groups) / g.height.stride, 1,
                                 Band::kMostLines)),
        filtered(first.panels != nullptr ? round_up(kBandFloats + g.height.kernel * line, kPanel) : 0),
        expansion(filtered + round_up(std::max(kBandFloats, g.width.out * g.groups), kPanel)),
        projection(expansion + (first.panels.is_narrow() ? packed_size(first.outer_channels, g.groups) : 0)),
        end(projection + (last.panels.is_narrow() ? packed_size(g.groups, last.outer_channels) : 0)) {}
  explicit Layout(const Separable& layers) : Layout(layers.geometry, layers.expansion, layers.projection) {}

  int64_t line;
  int64_t band;  // The most lines in one.
  int64_t filtered;
  int64_t expansion;
  int64_t projection;
  int64_t end;
};

// Each task is a band of lines of the output.
class Bands {
 public:
  Bands(const Separable& layers, const float* in, float* out, int workers)
      : s_(layers),
        height_(layers.geometry.height),
        layout_(layers),
        bands_(count_bands(workers)),
        ring_(lines_under(height_, layout_.band)),
        in_(in),
        out_(out) {}

  int64_t tasks() const { return s_.geometry.images * bands_; }

  // `last_task` is the one whose lines the ring holds, or -1.
  void compute(int64_t task, int64_t last_task, const Workspace& this_thread) const {
    auto* scratch = reinterpret_cast<float*>(this_thread.first_worker);
    Geometry geometry = s_.geometry;
    const int64_t channels = geometry.groups;
    if (last_task < 0) {
      widen(s_.expansion.panels, s_.expansion.outer_channels, channels, scratch + layout_.expansion);
      widen(s_.projection.panels, channels, s_.projection.outer_channels, scratch + layout_.projection);
    }
    Band band{0, lines_of(task), {0, geometry.width.out}, {0, channels}, scratch, ring_, nullptr, s_.epilogue};
    if (s_.expansion.panels == nullptr) {
      band.in = in_ + task / bands_ * height_.in * geometry.width.in * geometry.in_stride();
      band.ring = 0;
    } else {
      fill_ring(task, last_task, this_thread);
      geometry.in_gap = 0;
    }
    const int64_t first_pixel = (task / bands_ * height_.out + band.y.begin) * geometry.width.out;
    if (s_.projection.panels == nullptr) {
      band.out = out_ + first_pixel * geometry.out_stride();
      return convolve_band(geometry, s_.weights, band);
    }
    const int64_t features = s_.projection.outer_channels;
    const int64_t stride = features + std::exchange(geometry.out_gap, 0);
    band.out = scratch + layout_.filtered;
    convolve_band(geometry, s_.weights, band);
    multiply({1,
              band.y.size() * geometry.width.out,
              channels,
              features,
              {band.out, channels},
              nullptr,
              {},
              floats_of(s_.projection, scratch + layout_.projection),
              out_ + first_pixel * stride,
              stride,
              0,
              s_.projection.epilogue.at(0, first_pixel * stride)},
             this_thread);
  }

 private:
  int64_t count_bands(int workers) const {
    const int64_t wanted = divide_up(wanted_tasks(workers), std::max<int64_t>(s_.geometry.images, 1));
    return std::min(round_up(std::max(divide_up(height_.out, layout_.band), wanted), workers), height_.out);
  }

  static void widen(const Weights& panels, int64_t depth, int64_t columns, float* to) {
    if (panels.is_narrow()) widen_panels({panels, depth * kPanel, columns}, depth, to, depth * kPanel);
  }

  static const float* floats_of(const Pointwise& layer, const float* widened) {
    return layer.panels.is_narrow() ? widened : layer.panels.floats();
  }

  Range lines_of(int64_t task) const { return part_of(height_.out, bands_, task % bands_); }

  Range inputs_of(int64_t task) const {
    const Range lines = lines_of(task);
    return {std::max<int64_t>(height_.source(lines.begin, 0), 0),
            std::min(height_.source(lines.end - 1, height_.kernel - 1) + 1, height_.in)};
  }

  void fill_ring(int64_t task, int64_t last_task, const Workspace& this_thread) const {
    auto* scratch = reinterpret_cast<float*>(this_thread.first_worker);
    Range missing = inputs_of(task);
    if (last_task >= 0 && last_task / bands_ == task / bands_) {
      const Range held = inputs_of(last_task);
      if (last_task < task) missing.begin = std::max(missing.begin, held.end);
      if (last_task > task) missing.end = std::min(missing.end, held.begin);
    }
    const int64_t pixels = s_.geometry.width.in;
    const int64_t channels = s_.geometry.groups;
    const int64_t depth = s_.expansion.outer_channels;
    const int64_t stride = depth + s_.geometry.in_gap;
    for (int64_t line = missing.begin; line < missing.end;) {
      const int64_t place = line % ring_;
      const int64_t count = std::min(missing.end - line, ring_ - place);
      multiply({1,
                count * pixels,
                depth,
                channels,
                {in_ + (task / bands_ * height_.in + line) * pixels * stride, stride},
                nullptr,
                {},
                floats_of(s_.expansion, scratch + layout_.expansion),
                scratch + place * layout_.line,
                channels,
                0,
                s_.expansion.epilogue},
               this_thread);
      line += count;
    }
  }

  const Separable& s_;
  const Axis& height_;
  Layout layout_;
  int64_t bands_;  // In each image.
  int64_t ring_;
  const float* in_;
  float* out_;
};

}  // namespace

Scratch separable_scratch(const Separable& layers) { return {0, float_bytes(Layout(layers).end)}; }

void convolve_separable(const Separable& layers, const float* in, float* out, const Workspace& workspace) {
  const Geometry& geometry = layers.geometry;
  const double work =
      static_cast<double>(geometry.out_pixels() * geometry.groups) *
      static_cast<double>(geometry.taps() + layers.expansion.outer_channels + layers.projection.outer_channels);
  const Bands bands(layers, in, out, workspace.useful_workers(work));
  workspace.parallel_for(bands.tasks(), work, [&](int64_t task, Worker& worker) {
    Workspace this_thread;
    this_thread.first_worker = worker.scratch;  // The products use none of it.
    this_thread.watchdog = workspace.watchdog;
    bands.compute(task, worker.memo, this_thread);
    worker.memo = task;
  });
}

}  // namespace rushlight::compute
