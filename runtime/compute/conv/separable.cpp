#include "runtime/compute/conv/separable.h"

#include "runtime/compute/conv/convolution.h"

namespace rushlight::compute {
namespace {

// Where things lie in a thread's scratch, in floats. It starts with a ring of expanded lines, one for each line of the
// kernel. The kernel's lines follow twice over, so that they can be read in the ring's order from wherever it starts.
// Last come the pointwise layers' panels, if they need widening.
struct Layout {
  Layout(const Geometry& g, const Pointwise& first, const Pointwise& last)
      : line(g.width.in * g.groups),
        kernel_line(g.width.kernel * g.groups),
        kernel(round_up(g.height.kernel * line, kPanel)),
        filtered(kernel + round_up(2 * g.height.kernel * kernel_line, kPanel)),
        expansion(round_up(filtered + g.width.out * g.groups, kPanel)),
        projection(expansion + (first.panels.is_narrow() ? packed_size(first.outer_channels, g.groups) : 0)),
        end(projection + (last.panels.is_narrow() ? packed_size(g.groups, last.outer_channels) : 0)) {}
  explicit Layout(const Separable& layers) : Layout(layers.geometry, layers.expansion, layers.projection) {}

  int64_t line;
  int64_t kernel_line;
  int64_t kernel;
  int64_t filtered;  // One line of the depthwise convolution's result.
  int64_t expansion;
  int64_t projection;
  int64_t end;
};

// Each task is one line of the output.
class Lines {
 public:
  Lines(const Separable& layers, const float* in, float* scratch, Watchdog* watchdog)
      : s_(layers), height_(layers.geometry.height), layout_(layers), in_(in), scratch_(scratch) {
    this_thread_.first_worker = reinterpret_cast<std::byte*>(scratch);  // The layers use none of it.
    this_thread_.watchdog = watchdog;
  }

  // `last_task` is the one whose lines the ring holds, or -1.
  void compute(int64_t task, int64_t last_task, float* out) const {
    const int64_t channels = s_.geometry.groups;
    const int64_t pixels = s_.geometry.width.out;
    if (last_task < 0) {
      widen(s_.expansion.panels, s_.expansion.outer_channels, channels, layout_.expansion);
      widen(s_.projection.panels, channels, s_.projection.outer_channels, layout_.projection);
    }
    const int64_t out_gap = s_.geometry.out_gap;
    if (s_.projection.panels == nullptr)
      return filter(task, last_task, out + task * pixels * (channels + out_gap), out_gap);
    float* filtered = scratch_ + layout_.filtered;
    filter(task, last_task, filtered, 0);
    const int64_t features = s_.projection.outer_channels;
    const int64_t offset = task * pixels * (features + out_gap);
    multiply_line({filtered, channels}, pixels, channels, floats_of(s_.projection, layout_.projection), features,
                  s_.projection.epilogue.at(0, offset), out + offset, features + out_gap);
  }

 private:
  void widen(const Weights& panels, int64_t depth, int64_t columns, int64_t place) const {
    if (panels.is_narrow()) widen_panels({panels, depth * kPanel, columns}, depth, scratch_ + place, depth * kPanel);
  }

  const float* floats_of(const Pointwise& layer, int64_t place) const {
    return layer.panels.is_narrow() ? scratch_ + place : layer.panels.floats();
  }

  void filter(int64_t task, int64_t last_task, float* out, int64_t out_gap) const {
    const int64_t y = task % height_.out;
    Geometry one_line = s_.geometry;
    one_line.images = 1;
    one_line.out_gap = out_gap;
    if (s_.expansion.panels == nullptr) {
      one_line.height = {height_.in, 1, height_.kernel, 1, -height_.source(y, 0)};
      const float* image = in_ + task / height_.out * height_.in * one_line.width.in * one_line.in_stride();
      return convolve_depthwise(one_line, image, s_.weights, s_.epilogue, out, this_thread_);
    }
    float* kernel = scratch_ + layout_.kernel;
    const int64_t kernel_size = height_.kernel * layout_.kernel_line;
    if (last_task < 0) std::copy_n(s_.weights, kernel_size, std::copy_n(s_.weights, kernel_size, kernel));
    fill_ring(task, last_task);
    one_line.height = {height_.kernel, 1, height_.kernel};
    one_line.in_gap = 0;
    const float* turned = kernel + kernel_size - y * height_.stride % height_.kernel * layout_.kernel_line;
    convolve_depthwise(one_line, scratch_, turned, s_.epilogue, out, this_thread_);
  }

  void fill_ring(int64_t task, int64_t last_task) const {
    const int64_t image = task / height_.out;
    const int64_t first = height_.source(task % height_.out, 0);
    const bool is_same_image = last_task >= 0 && last_task / height_.out == image;
    const int64_t first_held = height_.source(last_task % height_.out, 0);
    const int64_t pixels = s_.geometry.width.in;
    const int64_t depth = s_.expansion.outer_channels;
    const int64_t stride = depth + s_.geometry.in_gap;
    for (int64_t line = first; line < first + height_.kernel; ++line) {
      if (is_same_image && first_held <= line && line < first_held + height_.kernel) continue;
      float* slot = scratch_ + (line + height_.padding) % height_.kernel * layout_.line;
      if (height_.contains(line)) {
        multiply_line({in_ + (image * height_.in + line) * pixels * stride, stride}, pixels, depth,
                      floats_of(s_.expansion, layout_.expansion), s_.geometry.groups, s_.expansion.epilogue, slot,
                      s_.geometry.groups);
      } else {
        std::fill_n(slot, layout_.line, 0.0F);
      }
    }
  }

  void multiply_line(const Matrices& in, int64_t pixels, int64_t depth, const float* panels, int64_t features,
                     const Epilogue& epilogue, float* out, int64_t out_stride) const {
    multiply({1, pixels, depth, features, in, nullptr, {}, panels, out, out_stride, 0, epilogue}, this_thread_);
  }

  const Separable& s_;
  const Axis& height_;
  Layout layout_;
  const float* in_;
  float* scratch_;
  Workspace this_thread_;
};

}  // namespace

Scratch separable_scratch(const Separable& layers) { return {0, float_bytes(Layout(layers).end)}; }

void convolve_separable(const Separable& layers, const float* in, float* out, const Workspace& workspace) {
  const Geometry& geometry = layers.geometry;
  const double work =
      static_cast<double>(geometry.out_pixels() * geometry.groups) *
      static_cast<double>(geometry.taps() + layers.expansion.outer_channels + layers.projection.outer_channels);
  workspace.parallel_for(geometry.images * geometry.height.out, work, [&](int64_t task, Worker& worker) {
    Lines(layers, in, worker.floats(), workspace.watchdog).compute(task, worker.memo, out);
    worker.memo = task;
  });
}

}  // namespace rushlight::compute
