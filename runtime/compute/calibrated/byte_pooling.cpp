#include "runtime/compute/calibrated/byte_layer.h"
#include "runtime/compute/conv/pooling_windows.h"

#define HWY_TARGET_INCLUDE "runtime/compute/calibrated/byte_pooling.cpp"
#include "runtime/compute/simd/foreach_target.h"
// This must follow foreach_target.h.
#include "runtime/compute/calibrated/bytes.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

void max_pool_line(const Geometry geometry, const uint8_t* image, int64_t y, Range xs, uint8_t* out) {
  const int64_t channels = geometry.groups;
  for (int64_t x = xs.begin; x < xs.end; ++x, out += geometry.out_stride()) {
    const PoolingWindow window(geometry, y, x);
    const auto pool = [&](int64_t channel, size_t count) RL_SIMD {
      auto largest = hn::Zero(kByteTag);
      for (int64_t line = 0; line < window.lines; ++line) {
        for (int64_t tap = 0; tap < window.taps; ++tap)
          largest = hn::Max(largest, hn::LoadN(kByteTag, image + window.offset_of(line, tap) + channel, count));
      }
      hn::StoreN(largest, kByteTag, out + channel, count);
    };
    int64_t channel = 0;
    for (; channel + kByteLanes <= channels; channel += kByteLanes) pool(channel, kByteLanes);
    if (channel < channels) pool(channel, channels - channel);
  }
}

void average_bytes(const uint8_t* in, int64_t pixels, int64_t stride, int64_t channels, float* out) {
  // The sum of so many bytes is exact as a float.
  constexpr int64_t kRun = 1 << 16;
  for_each_vector(channels, [=](auto place) RL_SIMD {
    Vector total = splat(0);
    for (int64_t first = 0; first < pixels; first += kRun) {
      Ints sum = hn::Zero(kIntTag);
      for (int64_t pixel = first; pixel < HWY_MIN(first + kRun, pixels); ++pixel)
        sum = hn::Add(sum, widen(in + pixel * stride, place));
      total = hn::Add(total, to_floats(sum));
    }
    store(hn::Div(total, splat(static_cast<float>(pixels))), out + place.offset);
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void max_pool(const Geometry& geometry, const uint8_t* in, uint8_t* out, const Workspace& workspace) {
  for_each_line(geometry, in, out, workspace, [&](const uint8_t* image, int64_t y, Range xs, uint8_t* line) {
    RL_DISPATCH(max_pool_line)(geometry, image, y, xs, line);
  });
}

void average_pixels(int64_t images, int64_t pixels, const uint8_t* in, const Requantization& how,
                    const Workspace& workspace) {
  constexpr int64_t kStrip = 64;
  const int64_t strips = divide_up(how.channels, kStrip);
  const double work = 2 * static_cast<double>(images * pixels * how.channels);
  workspace.parallel_for(images * strips, work, [&](int64_t task, Worker&) {
    const int64_t image = task / strips;
    const Range channels{task % strips * kStrip, std::min((task % strips + 1) * kStrip, how.channels)};
    alignas(64) float means[kStrip];
    RL_DISPATCH(average_bytes)(in + image * pixels * how.channels + channels.begin, pixels, how.channels,
                               channels.size(), means);
    requantize(how, means, kStrip, {image, image + 1}, channels);
  });
}

}  // namespace rushlight::compute
#endif
