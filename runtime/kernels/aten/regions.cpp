// torchvision's pooling of regions of interest. A region is an image's number and x1, y1, x2, y2, and is cut into bins.
// In the position-sensitive forms, each bin has channels of its own.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/vectorized.h"

namespace rushlight::kernels {
namespace {

enum class Pooling : uint8_t { Align, SensitiveAlign, Max, SensitiveMean };

struct Regions {
  bool is_sensitive() const { return pooling == Pooling::SensitiveAlign || pooling == Pooling::SensitiveMean; }

  Pooling pooling;
  double scale;
  int64_t rows;
  int64_t columns;
  int64_t sampling_ratio = 0;
  bool aligned = true;
};

// The channels of one channels-last image that a bin reads.
template <class T>
struct Channels {
  const T* at(int64_t y, int64_t x) const { return first + (y * width + x) * pixel; }

  const T* first;
  int64_t count;
  int64_t step;
  int64_t pixel;
  int64_t height;
  int64_t width;
};

// A box's side for the poolings that interpolate. Positions are rounded as torchvision rounds them.
template <class T>
class SampledSide {
 public:
  struct Sample {
    bool is_inside;
    int64_t low;
    int64_t high;
    T fraction;
  };

  SampledSide(const Regions& how, T from, T to, int64_t bins, int64_t pixels) : pixels_(pixels) {
    const auto scale = static_cast<T>(how.scale);
    const T offset = how.aligned ? 0.5 : 0;
    start_ = from * scale - offset;
    const T length = to * scale - offset - start_;
    bin_ = (how.aligned ? length : std::max(length, T(1))) / static_cast<T>(bins);
    samples = std::clamp(how.sampling_ratio > 0 ? how.sampling_ratio : cast<int64_t>(std::ceil(bin_)), -kMaxAmount,
                         kMaxAmount);
  }

  Sample sample(int64_t bin, int64_t index) const {
    const T position =
        start_ + static_cast<T>(bin) * bin_ + (static_cast<T>(index) + T(0.5)) * bin_ / static_cast<T>(samples);
    if (!(-1 <= position && position <= static_cast<T>(pixels_)) || pixels_ == 0) return {};
    const int64_t low = position > 0 ? static_cast<int64_t>(position) : 0;
    if (low >= pixels_ - 1) return {true, pixels_ - 1, pixels_ - 1, 0};
    return {true, low, low + 1, std::max(position, T(0)) - static_cast<T>(low)};
  }

  int64_t samples;  // In each bin.

 private:
  int64_t pixels_;
  T start_;
  T bin_;
};

// Asks whether the run must stop, once in a while. Only a region's values say how long it takes.
class Pace {
 public:
  explicit Pace(const Job& job) : job_(job) {}
  bool allows(int64_t work) {
    done_ += work + 8;
    if (!stopped_ && done_ > 8 * Job::kIndicesInStep) {
      done_ = 0;
      stopped_ = job_.must_stop();
    }
    return !stopped_;
  }

 private:
  const Job& job_;
  int64_t done_ = 0;
  bool stopped_ = false;
};

template <class T>
void average_samples(const Channels<T>& image, const SampledSide<T>& down, const SampledSide<T>& across, int64_t row,
                     int64_t column, T divisor, T* out, Pace& pace) {
  vectorized([&, out, count = image.count, step = image.step] {
    std::fill_n(out, count, 0);
    for (int64_t i = 0; i < down.samples && pace.allows(0); ++i) {
      const auto y = down.sample(row, i);
      for (int64_t j = 0; y.is_inside && j < across.samples && pace.allows(count); ++j) {
        const auto x = across.sample(column, j);
        if (!x.is_inside) continue;
        const T* corners[] = {image.at(y.low, x.low), image.at(y.low, x.high), image.at(y.high, x.low),
                              image.at(y.high, x.high)};
        const T weights[] = {(1 - y.fraction) * (1 - x.fraction), (1 - y.fraction) * x.fraction,
                             y.fraction * (1 - x.fraction), y.fraction * x.fraction};
        const auto blend = [&](int64_t c) {
          return weights[0] * corners[0][c] + weights[1] * corners[1][c] + weights[2] * corners[2][c] +
                 weights[3] * corners[3][c];
        };
        if (step == 1) {
#pragma omp simd
          for (int64_t c = 0; c < count; ++c) out[c] += blend(c);
        } else {
          for (int64_t c = 0; c < count; ++c) out[c] += blend(c * step);
        }
      }
    }
#pragma omp simd
    for (int64_t c = 0; c < count; ++c) out[c] /= divisor;
  });
}

// The pixels of a bin along one side, for the poolings that round a box to whole ones.
template <class T>
Range pixels_of(const Regions& how, T from, T to, int64_t bin, int64_t bins, int64_t pixels) {
  const auto whole = [&](T x) { return int64_t{cast<int32_t>(std::round(x * static_cast<T>(how.scale)))}; };
  const int64_t inclusive = how.pooling == Pooling::Max ? 1 : 0;
  const T size = static_cast<T>(std::max<int64_t>(whole(to) - whole(from) + inclusive, 1)) / static_cast<T>(bins);
  const auto inside = [&](T x) {
    return std::max<int64_t>(std::min(whole(from) + cast<int64_t>(x), pixels - 1 + inclusive), 0);
  };
  return {inside(std::floor(static_cast<T>(bin) * size)), inside(std::ceil(static_cast<T>(bin + 1) * size))};
}

template <class T>
void fold_pixels(const Channels<T>& image, Range down, Range across, bool takes_max, T* out, int32_t* places,
                 Pace& pace) {
  const bool is_empty = down.end <= down.begin || across.end <= across.begin;
  std::fill_n(out, image.count, takes_max && !is_empty ? std::numeric_limits<float>::lowest() : 0);
  if (takes_max) std::fill_n(places, image.count, -1);
  if (is_empty) return;
  vectorized([&, out, places, count = image.count, step = image.step] {
    for (int64_t y = down.begin; y < down.end && pace.allows(count * (across.end - across.begin)); ++y) {
      for (int64_t x = across.begin; x < across.end; ++x) {
        const T* pixel = image.at(y, x);
        if (!takes_max) {
          for (int64_t c = 0; c < count; ++c) out[c] += pixel[c * step];
          continue;
        }
        const auto place = static_cast<int32_t>(y * image.width + x);
#pragma omp simd
        for (int64_t c = 0; c < count; ++c) {
          places[c] = pixel[c] > out[c] ? place : places[c];
          out[c] = pixel[c] > out[c] ? pixel[c] : out[c];
        }
      }
    }
  });
  const auto area = static_cast<T>((down.end - down.begin) * (across.end - across.begin));
  for (int64_t c = 0; c < image.count && !takes_max; ++c) out[c] /= area;
}

// Gives each bin's channels in turn, and in `places` where each came from.
template <class T>
void pool_region(const Regions& how, Channels<T> image, const T* box, T* out, int32_t* places, Pace& pace) {
  const SampledSide<T> down(how, box[1], box[3], how.rows, image.height);
  const SampledSide<T> across(how, box[0], box[2], how.columns, image.width);
  const int64_t samples = down.samples * across.samples;
  for (int64_t bin = 0; bin < how.rows * how.columns && pace.allows(image.count); ++bin) {
    const int64_t row = bin / how.columns;
    const int64_t column = bin % how.columns;
    if (how.pooling <= Pooling::SensitiveAlign) {
      const auto divisor = static_cast<T>(how.is_sensitive() ? samples : std::max<int64_t>(samples, 1));
      average_samples(image, down, across, row, column, divisor, out, pace);
    } else {
      fold_pixels(image, pixels_of(how, box[1], box[3], row, how.rows, image.height),
                  pixels_of(how, box[0], box[2], column, how.columns, image.width), how.pooling == Pooling::Max, out,
                  places, pace);
    }
    if (how.is_sensitive()) {
      for (int64_t c = 0; c < image.count; ++c) places[c] = static_cast<int32_t>(c * image.step + bin);
      ++image.first;
    }
    out += image.count;
    places += image.count;
  }
}

// From one bin after another to a region of the output, in whatever order that lies.
void store_region(const Tensor& out, int64_t region, void* bins, DType dtype) {
  const bool rows_adjoin = out.stride(2) == out.size(3) * out.stride(3);
  const Extent extent{rows_adjoin ? out.size(2) * out.size(3) : out.size(3), out.size(1)};
  for (int64_t row = 0; row < (rows_adjoin ? 1 : out.size(2)); ++row) {
    std::byte* to = out.data() + (region * out.stride(0) + row * out.stride(2)) * element_size(out.dtype());
    std::byte* from = static_cast<std::byte*>(bins) + row * extent.count() * element_size(dtype);
    convert({to, out.dtype(), out.stride(3), out.stride(1)}, Plane::packed(from, dtype, extent), extent);
  }
}

template <Pooling kPooling>
Regions read_regions(const Job& job) {
  Regions how{kPooling, job.real(2), job.integer(3), job.integer(4)};
  if (kPooling <= Pooling::SensitiveAlign) how.sampling_ratio = job.integer(5);
  if (kPooling == Pooling::Align) how.aligned = job.boolean(6);
  return how;
}

Status pool_regions(const Job& job, const Regions& how) {
  const Tensor x = job.tensor(0);
  const Tensor given = job.tensor(1);
  RL_TRY(check_dtype(x, kFloats));
  RL_TRY(check_rank(x, 4, 4));
  RL_TRY(check_same_dtype(x, given));
  RL_CHECK(given.rank() == 2 && given.size(1) == 5, "expected regions of sizes [K, 5], got {}", given);
  RL_TRY(check_range("each output size", {how.rows, how.columns}, 1));
  const int64_t bins = how.rows * how.columns;
  const int64_t step = how.is_sensitive() ? bins : 1;
  RL_CHECK(job.is_loading() || x.size(1) % step == 0, "the channels of {} can't be shared among {} bins", x, bins);
  const int64_t channels = x.size(1) / step;
  const Dims sizes = {given.size(0), channels, how.rows, how.columns};
  const bool has_places = how.pooling != Pooling::Align;
  Tensor& out = job.tensor(job.size() - (has_places ? 2 : 1));
  RL_TRY(job.shape(out, x.dtype(), sizes));
  if (has_places) RL_TRY(job.shape(job.out(), DType::Int32, sizes));
  const DType computed = computed_as(x.dtype());
  RL_ASSIGN(const int64_t elements, checked_numel({channels, how.rows, how.columns}));
  // Even with no region, an image's conversion would take time.
  if (!job.is_loading() && out.numel() == 0) return {};
  RL_ASSIGN(const Tensor images, job.converted(x, computed, channels_last(4)));
  RL_ASSIGN(const Tensor regions, job.converted(given, computed));
  const uint64_t bytes = scratch_bytes(elements, element_size(computed));
  RL_TRY(job.reserve({0, 2 * bytes}));
  std::atomic<bool> has_no_image{false};
  dispatch<kComputedFloats>(computed, [&](auto zero) {
    using T = decltype(zero);
    job.parallel_for(sizes[0], 16 * elements, [&](int64_t begin, int64_t end, Worker& worker) {
      auto* results = reinterpret_cast<T*>(worker.scratch);
      auto* places = reinterpret_cast<int32_t*>(worker.scratch + bytes);
      Pace pace(job);
      for (int64_t i = begin; i < end && pace.allows(0); ++i) {
        const T* region = regions.data<T>() + 5 * i;
        const auto number = cast<int64_t>(region[0]);
        if (number < 0 || number >= x.size(0)) {
          has_no_image = true;
          return;
        }
        const T* image = images.data<T>() + number * (x.numel() / x.size(0));
        pool_region<T>(how, {image, channels, step, x.size(1), x.size(2), x.size(3)}, region + 1, results, places,
                       pace);
        store_region(out, i, results, computed);
        if (has_places) store_region(job.out(), i, places, DType::Int32);
      }
    });
  });
  RL_CHECK(!has_no_image, "the first column of the regions must name one of the {} images", x.size(0));
  return {};
}

template <Pooling kPooling>
Status regions_kernel(Job& job) {
  return pool_regions(job, read_regions<kPooling>(job));
}

constexpr Operator kRows[] = {
    tuned_op<regions_kernel<Pooling::SensitiveAlign>>("torchvision::ps_roi_align.out", "TTnnnnOO", kFloats),
    tuned_op<regions_kernel<Pooling::SensitiveMean>>("torchvision::ps_roi_pool.out", "TTnnnOO", kFloats),
    tuned_op<regions_kernel<Pooling::Align>>("torchvision::roi_align.out", "TTnnnnnO", kFloats),
    tuned_op<regions_kernel<Pooling::Max>>("torchvision::roi_pool.out", "TTnnnOO", kFloats),
};

}  // namespace

extern constexpr Span<const Operator> kRegionOps = selected<kRows>();

}  // namespace rushlight::kernels
