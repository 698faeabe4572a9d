#include "runtime/compute/pooling.h"

#include "runtime/compute/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/compute/pooling.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include "runtime/compute/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

void max_pool_line(const Geometry& geometry, const float* image, int64_t y, float* out) {
  const Axis height = geometry.height;
  const Axis width = geometry.width;
  const int64_t channels = geometry.groups;
  const Range lines = height.taps_inside(y);
  for (int64_t x = 0; x < width.out; ++x, out += channels) {
    const Range taps = width.taps_inside(x);
    const int64_t corner = (height.source(y, lines.begin) * width.in + width.source(x, taps.begin)) * channels;
    for_each_vector(channels, [&](auto place) RL_SIMD {
      Vector best = splat(-kInfinity);
      for (int64_t line = 0; line < lines.size(); ++line) {
        const int64_t start = corner + line * height.dilation * width.in * channels;
        for (int64_t tap = 0; tap < taps.size(); ++tap) {
          best = maximum(best, place.read(image + start + tap * width.dilation * channels));
        }
      }
      place.write(best, out);
    });
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void max_pool(const Geometry& geometry, const float* in, float* out, const Workspace& workspace) {
  const int64_t channels = geometry.groups;
  const int64_t lines = geometry.height.out;
  const double work = 4 * static_cast<double>(geometry.out_pixels() * channels) * static_cast<double>(geometry.taps());
  share_out(workspace, useful_workers(workspace, work), geometry.images * lines, [&](int64_t line, float*, int64_t&) {
    const float* image = in + line / lines * geometry.height.in * geometry.width.in * channels;
    RL_DISPATCH(max_pool_line)(geometry, image, line % lines, out + line * geometry.width.out * channels);
  });
}

}  // namespace rushlight::compute
#endif
