#include "runtime/compute/conv/resampling.h"

#include <type_traits>
#include <utility>

#define RL_NEEDS_IEEE_754
#define HWY_TARGET_INCLUDE "runtime/compute/conv/resampling.cpp"
#include "runtime/compute/simd/foreach_target.h"
// This must follow foreach_target.h.
#include "runtime/compute/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// out = the sum of weight(i) * row(i), for i below `count`.
template <class T, class Row, class Weight>
HWY_INLINE void mix(int64_t count, const Row& row, const Weight& weight, int64_t n, T* out) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t kStep = hn::MaxLanes(tag);
  const auto sum = [&](const auto& read) RL_SIMD {
    auto total = hn::Mul(read(row(0)), hn::Set(tag, weight(0)));
    for (int64_t i = 1; i < count; ++i) total = hn::MulAdd(read(row(i)), hn::Set(tag, weight(i)), total);
    return total;
  };
  int64_t done = 0;
  for (; done + kStep <= n; done += kStep) {
    hn::StoreU(sum([&](const T* from) RL_SIMD { return hn::LoadU(tag, from + done); }), tag, out + done);
  }
  if (done == n) return;
  const auto rest = static_cast<size_t>(n - done);
  hn::StoreN(sum([&](const T* from) RL_SIMD { return hn::LoadN(tag, from + done, rest); }), tag, out + done, rest);
}

// Calls body(count), with a constant for the counts of the common modes, so that loops over it unroll.
template <class Body>
HWY_INLINE void with_count(int64_t count, const Body& body) {
  if (count == 1) return body(std::integral_constant<int64_t, 1>());
  if (count == 2) return body(std::integral_constant<int64_t, 2>());
  if (count == 4) return body(std::integral_constant<int64_t, 4>());
  body(count);
}

// One channel, a vector of results at a time. Where it is enlarged, each tap of theirs lies within one vector of input.
HWY_INLINE void resample_plain_row(const Taps<float>& taps, int64_t width, const float* in, int64_t pixels,
                                   float* out) {
  for (int64_t next = 0; next < taps.length; next += kLanes) {
    const int64_t x = HWY_MIN(next, taps.length - kLanes);
    Vector sum = splat(-0.0F);
    for (int64_t tap = 0; tap < width; ++tap) {
      const int32_t* positions = taps.positions + tap * taps.length + x;
      const auto first = static_cast<int32_t>(HWY_MIN(positions[0], pixels - kLanes));
      const auto indices = hn::LoadU(kIntTag, positions);
      const auto lanes = hn::Sub(indices, hn::Set(kIntTag, first));
      const Vector inputs =
          first >= 0 && hn::AllTrue(kIntTag, hn::Eq(lanes, hn::And(lanes, hn::Set(kIntTag, kLanes - 1))))
              ? hn::TableLookupLanes(load(in + first), hn::IndicesFromVec(kFloatTag, lanes))
              : hn::GatherIndex(kFloatTag, in, indices);
      sum = hn::MulAdd(inputs, load(taps.weights + tap * taps.length + x), sum);
    }
    store(sum, out + x);
  }
}

template <class T>
void resample_line(const Taps<T>& shared_taps, const PixelLine<const T>& shared_in, int64_t pixels, int64_t channels,
                   const PixelLine<T>& shared_out) {
  // The compiler must assume that a vector store changes anything but a local.
  const Taps<T> taps = shared_taps;
  const PixelLine<const T> in = shared_in;
  const PixelLine<T> out = shared_out;
  with_count(taps.width, [&](auto width) RL_SIMD {
    if constexpr (std::is_same_v<T, float>) {
      if (in.stride == 1 && out.stride == 1 && taps.length >= kLanes) {
        return resample_plain_row(taps, width, in.data, pixels, out.data);
      }
    }
    for (int64_t x = 0; x < taps.length; ++x) {
      const auto row = [&](int64_t tap) { return in.data + taps.position(tap, x) * in.stride; };
      const auto weight = [&](int64_t tap) { return taps.weight(tap, x); };
      if (channels > 1) {
        mix(width, row, weight, channels, out.data + x * out.stride);
        continue;
      }
      T sum = *row(0) * weight(0);
      for (int64_t tap = 1; tap < width; ++tap) sum += *row(tap) * weight(tap);
      out.data[x * out.stride] = sum;
    }
  });
}

template <class T>
void blend_lines(const T* const* shared_lines, const T* shared_weights, int64_t count, int64_t pixels, int64_t channels,
                 const PixelLine<T>& shared_out) {
  const PixelLine<T> out = shared_out;
  if (out.stride == channels) channels *= std::exchange(pixels, 1);
  const T* lines[kMostBlended] = {};
  T weights[kMostBlended] = {};
  for (int64_t i = 0; i < count; ++i) {
    lines[i] = shared_lines[i];
    weights[i] = shared_weights[i];
  }
  with_count(count, [&](auto fixed) RL_SIMD {
    for (int64_t x = 0; x < pixels; ++x) {
      mix(
          fixed, [&](int64_t i) { return lines[i] + x * channels; }, [&](int64_t i) { return weights[i]; }, channels,
          out.data + x * out.stride);
    }
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

template <class T>
void resample_line(const Taps<T>& taps, const PixelLine<const T>& in, int64_t pixels, int64_t channels,
                   const PixelLine<T>& out) {
  RL_DISPATCH(resample_line<T>)(taps, in, pixels, channels, out);
}

template <class T>
void blend_lines(const T* const* lines, const T* weights, int64_t count, int64_t pixels, int64_t channels,
                 const PixelLine<T>& out) {
  RL_DISPATCH(blend_lines<T>)(lines, weights, count, pixels, channels, out);
}

template decltype(resample_line<float>) resample_line;
template decltype(resample_line<double>) resample_line;
template decltype(blend_lines<float>) blend_lines;
template decltype(blend_lines<double>) blend_lines;

}  // namespace rushlight::compute
#endif
