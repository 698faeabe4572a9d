#pragma once

#include <cstdint>

// The loops that resize images, on the calling thread, for float and double.
namespace rushlight::compute {

// Along one axis, each of `length` results is a weighted sum of `width` positions. Both arrays are [width, length].
template <class T>
struct Taps {
  int64_t width = 0;
  int64_t length = 0;
  const int32_t* positions = nullptr;
  const T* weights = nullptr;

  int64_t position(int64_t tap, int64_t result) const { return positions[tap * length + result]; }
  T weight(int64_t tap, int64_t result) const { return weights[tap * length + result]; }
};

// A line of pixels, each of which has its channels together. Functions take it by reference: a copy through the stack
// would wait for the stores of the line before.
template <class T>
struct PixelLine {
  T* data;
  int64_t stride;
};

// Resizes a line of that many pixels.
template <class T>
void resample_line(const Taps<T>& taps, const PixelLine<const T>& in, int64_t pixels, int64_t channels,
                   const PixelLine<T>& out);

// out = the sum of weights[i] * lines[i], for up to kMostBlended lines with no gaps. `out` may be one of them.
template <class T>
void blend_lines(const T* const* lines, const T* weights, int64_t count, int64_t pixels, int64_t channels,
                 const PixelLine<T>& out);
inline constexpr int64_t kMostBlended = 4;

}  // namespace rushlight::compute
