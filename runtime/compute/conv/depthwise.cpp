#include "runtime/compute/conv/depthwise.h"

#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/conv/tasks.h"
#include "runtime/compute/vecmath/rows.h"
#define HWY_TARGET_INCLUDE "runtime/compute/conv/depthwise.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// The line of the input that one line of the kernel reads for line y of the output, or null in the padding.
const float* source_line(const Geometry& geometry, const Band& band, int64_t y, int64_t tap_z, int64_t tap_y) {
  const int64_t plane = geometry.depth.source(band.plane, tap_z);
  const int64_t line = geometry.height.source(y, tap_y);
  if (!geometry.depth.contains(plane) || !geometry.height.contains(line)) return nullptr;
  const int64_t place = band.ring != 0 ? line % band.ring : plane * geometry.height.in + line;
  return band.in + place * geometry.width.in * geometry.in_stride();
}

// A walk along one line, in one vector of channels. With dilation it takes every so many pixels.
struct Walk {
  int64_t before;  // Columns of padding that it passes first,
  int64_t inside;  // and how many of the image's follow.
  int64_t results;
  int64_t in_offset;  // Of the first column inside.
  int64_t in_step;
  int64_t out_offset;
  int64_t out_step;
};

// Each column is loaded once, and added to the sums of all the windows that hold it. The oldest of those is then done.
template <int Lines, int Kernel, int Stride>
HWY_INLINE void slide(const Walk& walk, const float* const* shared_lines, const Vector (&taps)[Lines][Kernel],
                      Vector bias, const float* residual, Activation::Bounds bounds, float* out) {
  constexpr int kOpen = divide_up(Kernel, Stride);
  const float* lines[Lines];
  RL_UNROLL for (int line = 0; line < Lines; ++line) lines[line] = shared_lines[line];
  Vector sums[kOpen];
  RL_UNROLL for (Vector& sum : sums) sum = bias;
  int64_t column = -walk.before;
  int64_t from = walk.in_offset;
  int64_t to = walk.out_offset;
  for (int64_t result = 1 - kOpen; result < walk.results; ++result) {
    RL_UNROLL for (int first_tap = 0; first_tap < Stride; ++first_tap) {
      if (HWY_UNLIKELY(static_cast<uint64_t>(column++) >= static_cast<uint64_t>(walk.inside))) continue;
      RL_UNROLL for (int line = 0; line < Lines; ++line) {
        if (HWY_UNLIKELY(lines[line] == nullptr)) continue;
        const Vector input = load_once(lines[line] + from);
        RL_UNROLL for (int tap = first_tap; tap < Kernel; tap += Stride) {
          sums[tap / Stride] = hn::MulAdd(input, taps[line][tap], sums[tap / Stride]);
        }
      }
      from += walk.in_step;
    }
    if (HWY_LIKELY(result >= 0)) {
      Vector sum = sums[kOpen - 1];
      if (HWY_UNLIKELY(residual != nullptr)) sum = hn::Add(sum, load(residual + to));
      store(clamp(sum, bounds.low, bounds.high), out + to);
      to += walk.out_step;
    }
    RL_UNROLL for (int age = kOpen - 1; age > 0; --age) sums[age] = sums[age - 1];
    sums[0] = bias;
  }
}

// Takes one vector of channels through the whole band, so that its taps stay in registers and its lines in L1. The last
// vector overlaps the one before it.
template <int Lines, int Kernel, int Stride>
void convolve_sliding(const Geometry& geometry, const float* weights, const Band& shared_band) {
  // The compiler must assume that a vector store changes anything but a local.
  const Band band = shared_band;
  const Axis width = geometry.width;
  const int64_t channels = geometry.groups;
  const int64_t in_stride = geometry.in_stride();
  const int64_t out_stride = geometry.out_stride();
  const Activation::Bounds bounds = band.epilogue.activation.bounds();
  const float* lines[Band::kMostLines][Lines];
  for (int64_t y = 0; y < band.y.size(); ++y) {
    const float** line = lines[y];
    for (int64_t tap_z = 0; tap_z < geometry.depth.kernel; ++tap_z) {
      for (int64_t tap_y = 0; tap_y < geometry.height.kernel; ++tap_y) {
        *line++ = source_line(geometry, band, band.y.begin + y, tap_z, tap_y);
      }
    }
  }
  for (int64_t x = band.x.begin; x < HWY_MIN(band.x.begin + width.dilation, band.x.end); ++x) {
    const int64_t before = divide_up(HWY_MAX(-width.source(x, 0), 0), width.dilation);
    const int64_t first = width.source(x, before);
    const int64_t inside = divide_up(HWY_MAX(width.in - first, 0), width.dilation);
    const int64_t results = divide_up(band.x.end - x, width.dilation);
    for (int64_t next = band.channels.begin; next < band.channels.end; next += kLanes) {
      const int64_t channel = HWY_MIN(next, band.channels.end - kLanes);
      Vector taps[Lines][Kernel];
      const float* weight = weights + channel;
      RL_UNROLL for (auto& line : taps) {
        RL_UNROLL for (int tap = 0; tap < Kernel; ++tap, weight += channels) line[tap] = load(weight);
      }
      const Vector bias = band.epilogue.bias != nullptr ? load(band.epilogue.bias + channel) : splat(0);
      Walk walk{before,
                inside,
                results,
                first * in_stride + channel,
                width.dilation * in_stride,
                x * out_stride + channel,
                width.dilation * out_stride};
      for (int64_t y = 0; y < band.y.size(); ++y, walk.out_offset += width.out * out_stride) {
        slide<Lines, Kernel, Stride>(walk, lines[y], taps, bias, band.epilogue.residual, bounds, band.out);
      }
    }
  }
}

constexpr int kRunPixels = 8;

// Adds one line of the kernel to the sums of the windows from `x` on.
template <class Place>
HWY_INLINE void add_line(Vector (&sums)[kRunPixels], const Axis& width, int64_t x, const float* line, int64_t stride,
                         const float* weights, int64_t channels, Place place) {
  for (int64_t tap = 0; tap < width.kernel; ++tap, weights += channels) {
    const Vector weight = place.read(weights);
    const int64_t first = width.source(x, tap);
    const int64_t step = width.stride * stride;
    if (HWY_LIKELY(first >= 0 && width.source(x + kRunPixels - 1, tap) < width.in)) {
      const float* from = line + first * stride;
      RL_UNROLL for (int i = 0; i < kRunPixels; ++i) sums[i] = hn::MulAdd(place.read(from + i * step), weight, sums[i]);
      continue;
    }
    RL_UNROLL for (int i = 0; i < kRunPixels; ++i) {
      const int64_t column = first + i * width.stride;
      if (width.contains(column)) sums[i] = hn::MulAdd(place.read(line + column * stride), weight, sums[i]);
    }
  }
}

void convolve_any(const Geometry& geometry, const float* weights, const Band& shared_band) {
  const Band band = shared_band;
  const Axis width = geometry.width;
  const int64_t channels = geometry.groups;
  const int64_t out_stride = geometry.out_stride();
  const Activation::Bounds bounds = band.epilogue.activation.bounds();
  for_each_vector(band.channels.size(), [&](auto place) RL_SIMD {
    place.offset += band.channels.begin;
    const Vector bias = band.epilogue.bias != nullptr ? place.read(band.epilogue.bias) : splat(0);
    for (int64_t y = band.y.begin; y < band.y.end; ++y) {
      for (int64_t x = band.x.begin; x < band.x.end; x += kRunPixels) {
        Vector sums[kRunPixels];
        RL_UNROLL for (Vector& sum : sums) sum = bias;
        const float* taps = weights;
        for (int64_t tap_z = 0; tap_z < geometry.depth.kernel; ++tap_z) {
          for (int64_t tap_y = 0; tap_y < geometry.height.kernel; ++tap_y, taps += width.kernel * channels) {
            const float* line = source_line(geometry, band, y, tap_z, tap_y);
            if (line != nullptr) add_line(sums, width, x, line, geometry.in_stride(), taps, channels, place);
          }
        }
        int64_t offset = ((y - band.y.begin) * width.out + x) * out_stride;
        RL_UNROLL for (int i = 0; i < kRunPixels; ++i, offset += out_stride) {
          if (x + i >= band.x.end) break;
          if (band.epilogue.residual != nullptr)
            sums[i] = hn::Add(sums[i], place.read(band.epilogue.residual + offset));
          place.write(clamp(sums[i], bounds.low, bounds.high), band.out + offset);
        }
      }
    }
  });
}

#if RL_WASM
// With 16 registers of 16 bytes, a sliding window's taps spill, and it uses a quarter of each cache line that it reads.
// So this takes a few pixels through all their channels. The last vector overlaps the one before it.
template <int Lines, int Kernel, int Stride>
void convolve_across(const Geometry& geometry, const float* weights, const Band& shared_band) {
  constexpr int kPixels = 4;
  constexpr int kColumns = (kPixels - 1) * Stride + Kernel;
  // Padding is read from here, so that many channels are taken at a time.
  constexpr int kChunk = 1024;
  static constexpr float kZeros[kChunk] = {};
  const Band band = shared_band;
  const Axis width = geometry.width;
  const auto channels = static_cast<size_t>(geometry.groups);
  const auto in_stride = static_cast<size_t>(geometry.in_stride());
  const auto out_stride = static_cast<size_t>(geometry.out_stride());
  const Vector low = splat(band.epilogue.activation.bounds().low);
  const Vector high = splat(band.epilogue.activation.bounds().high);

  const auto convolve_pixels = [&](const float* const(&lines)[Lines], int64_t x, size_t offset, Range chunk) RL_SIMD {
    const auto first = static_cast<size_t>(chunk.begin);
    const float* columns[Lines][kColumns];
    for (int i = 0; i < kColumns; ++i) {
      const int64_t column = width.source(x, i);
      RL_UNROLL for (int line = 0; line < Lines; ++line) {
        const bool is_inside = lines[line] != nullptr && width.contains(column);
        columns[line][i] = is_inside ? lines[line] + static_cast<size_t>(column) * in_stride + first : kZeros;
      }
    }
    const auto count = static_cast<int>(HWY_MIN(band.x.end - x, kPixels));
    const float* bias = band.epilogue.bias != nullptr ? band.epilogue.bias + first : kZeros;
    const auto size = static_cast<size_t>(chunk.size());
    for (size_t next = 0; next < size; next += kLanes) {
      const size_t channel = HWY_MIN(next, size - size_t{kLanes});
      Vector sums[kPixels];
      RL_UNROLL for (Vector& sum : sums) sum = load(bias + channel);
      const float* weight = weights + first + channel;
#pragma nounroll
      for (const auto& line : columns) {
        Vector taps[Kernel];
        RL_UNROLL for (int tap = 0; tap < Kernel; ++tap, weight += channels) taps[tap] = load(weight);
        RL_UNROLL for (int i = 0; i < kColumns; ++i) {
          const Vector input = load(line[i] + channel);
          RL_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
            const int tap = i - pixel * Stride;
            if (0 <= tap && tap < Kernel) sums[pixel] = hn::MulAdd(input, taps[tap], sums[pixel]);
          }
        }
      }
      size_t to = offset + first + channel;
      RL_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel, to += out_stride) {
        if (pixel == count) break;
        if (band.epilogue.residual != nullptr) sums[pixel] = hn::Add(sums[pixel], load(band.epilogue.residual + to));
        store(at_most(at_least(sums[pixel], low), high), band.out + to);
      }
    }
  };

  const int64_t chunks = divide_up(band.channels.size(), kChunk);
  for (int64_t index = 0; index < chunks; ++index) {
    const Range chunk = part_of(band.channels.size(), chunks, index).shifted(band.channels.begin);
    for (int64_t y = 0; y < band.y.size(); ++y) {
      const float* lines[Lines];
      for (int line = 0; line < Lines; ++line) {
        const int64_t height = geometry.height.kernel;
        lines[line] = source_line(geometry, band, band.y.begin + y, line / height, line % height);
      }
      for (int64_t x = band.x.begin; x < band.x.end; x += kPixels) {
        convolve_pixels(lines, x, static_cast<size_t>(y * width.out + x) * out_stride, chunk);
      }
    }
  }
}
#endif

template <int Lines, int Kernel>
auto sliding_kernel(const Axis& width) {
#if RL_WASM
  if (width.dilation == 1)
    return width.stride == 1 ? &convolve_across<Lines, Kernel, 1> : &convolve_across<Lines, Kernel, 2>;
#endif
  return width.stride == 1 ? &convolve_sliding<Lines, Kernel, 1> : &convolve_sliding<Lines, Kernel, 2>;
}

auto choose_kernel(const Geometry& geometry) {
  const Axis& width = geometry.width;
  const int64_t lines = geometry.depth.kernel * geometry.height.kernel;
  if (geometry.groups < kLanes || width.stride > (width.dilation == 1 ? 2 : 1)) return &convolve_any;
  if (lines == 3 && width.kernel == 3) return sliding_kernel<3, 3>(width);
  if (lines == 5 && width.kernel == 5) return sliding_kernel<5, 5>(width);
  if (lines == 7 && width.kernel == 7) return sliding_kernel<7, 7>(width);
  return lines == 9 && width.kernel == 3 ? sliding_kernel<9, 3>(width) : &convolve_any;
}

void convolve_band(const Geometry& geometry, const float* weights, const Band& band) {
  choose_kernel(geometry)(geometry, weights, band);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void convolve_band(const Geometry& geometry, const float* weights, const Band& band) {
  RL_DISPATCH(convolve_band)(geometry, weights, band);
  const int64_t stride = geometry.out_stride();
  for (int64_t y = 0; y < band.y.size() && !band.epilogue.activation.only_clamps(); ++y) {
    const int64_t offset = (y * geometry.width.out + band.x.begin) * stride + band.channels.begin;
    activate_rows(band.epilogue.activation.at(band.channels.begin, offset), band.out + offset, stride, band.x.size(),
                  band.channels.size());
  }
}

void convolve_depthwise(const Geometry& geometry, const float* in, const float* weights, const Epilogue& epilogue,
                        float* out, const Workspace& workspace) {
  // One vector of the lines that a band's windows see at a time should fit in L1.
  constexpr int64_t kBandWidth = 128;
  const int64_t lines = geometry.height.out;
  const int64_t planes = geometry.images * geometry.depth.out;
  const double work =
      4 * static_cast<double>(geometry.out_pixels() * geometry.groups) * static_cast<double>(geometry.taps());
  const int workers = workspace.useful_workers(work);
  const int64_t pieces = divide_up(geometry.width.out, kBandWidth);
  // Thinner bands would each load all the taps, and read more lines twice. So it is channels that make more tasks.
  constexpr int64_t kUnitChannels = 32;
  const int64_t units = std::max<int64_t>(geometry.groups / kUnitChannels, 1);
  const int64_t fewest_bands = divide_up(lines, Band::kMostLines);
  const int64_t wanted = divide_up(wanted_tasks(workers), std::max<int64_t>(planes * pieces, 1));
  const int64_t bands = std::min(std::max(fewest_bands, divide_up(wanted, units)), lines);
  const int64_t parts = std::min(divide_up(wanted, std::max<int64_t>(bands, 1)), units);
  const int64_t image_floats = geometry.depth.in * geometry.height.in * geometry.width.in * geometry.in_stride();
  workspace.parallel_for(planes * bands * pieces * parts, work, [&](int64_t index, Worker&) {
    const int64_t task = index / parts;
    const int64_t plane = task / pieces / bands;
    const Range own = part_of(units, parts, index % parts);
    Band band;
    band.channels = {own.begin * kUnitChannels, own.end == units ? geometry.groups : own.end * kUnitChannels};
    band.plane = plane % geometry.depth.out;
    band.y = part_of(lines, bands, task / pieces % bands);
    band.x = part_of(geometry.width.out, pieces, task % pieces);
    band.in = in + plane / geometry.depth.out * image_floats;
    const int64_t offset = (plane * lines + band.y.begin) * geometry.width.out * geometry.out_stride();
    band.out = out + offset;
    band.epilogue = epilogue.at(0, offset);
    convolve_band(geometry, weights, band);
  });
}

}  // namespace rushlight::compute
#endif
