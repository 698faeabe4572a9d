#include <cmath>
#include <cstring>
#include <random>

#include "runtime/compute/calibrated/byte_layer.h"
#include "runtime/compute/calibrated/byte_winograd.h"
#include "runtime/compute/simd/target.h"
#include "runtime/compute/tests/harness.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight::compute {
namespace {

// Bytes that end where an unreadable page begins.
template <class T>
class GuardedBytes {
 public:
  explicit GuardedBytes(const std::vector<T>& values)
      : size_(static_cast<int64_t>(values.size())), floats_(divide_up(size_, 4)) {
    std::copy(values.begin(), values.end(), data());
  }
  T* data() const { return reinterpret_cast<T*>(floats_.data() + floats_.size()) - size_; }
  std::vector<T> values() const { return {data(), data() + size_}; }

 private:
  int64_t size_;
  Guarded floats_;
};

std::vector<uint8_t> random_bytes(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  return bytes;
}

// Calls compute(threads) on every target, with and without dot products, at 1 and 3 threads and with exactly that
// scratch, and then check().
void run_everywhere(Scratch scratch, const std::function<void(const Workspace&)>& compute,
                    const std::function<void()>& check) {
  on_every_target([&] {
    for (const int workers : {1, 3}) {
      for (const bool dot : {false, true}) {
        force_target(active_target(), dot);
        if (uses_dot_product() != dot) continue;
        SCOPED_TRACE(testing::Message() << workers << " threads, dot product " << dot);
        const Guarded shared(scratch.shared / sizeof(float));
        const Guarded own(workers * scratch.per_worker / sizeof(float));
        compute({&process_pool(), workers, scratch, reinterpret_cast<std::byte*>(shared.data()),
                 reinterpret_cast<std::byte*>(own.data())});
        check();
      }
    }
  });
}

enum class Ending : uint8_t { Floats, Bytes, ByteResidual, FloatResidualAndTanh };
constexpr Ending kEndings[] = {Ending::Floats, Ending::Bytes, Ending::ByteResidual, Ending::FloatResidualAndTanh};

// Expects compute(how, threads) to requantize `values`. Floats get no scale or bias, and so must be exact.
void expect_requantizes(const std::vector<double>& values, int64_t channels, Ending ending, Scratch scratch,
                        const std::function<void(const Requantization&, const Workspace&)>& compute) {
  const auto size = static_cast<int64_t>(values.size());
  double largest = 1;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  const Guarded scales(channels, 1), bias(channels, 2), residual_scales(channels, 3), multipliers(channels, 4);
  const Guarded offsets(channels, 5), float_residual(size, 6), floats(size);
  const GuardedBytes<uint8_t> byte_residual(random_bytes(size, 7)), bytes(random_bytes(size, 8));
  const bool is_squashed = ending == Ending::FloatResidualAndTanh;
  for (int64_t c = 0; c < channels; ++c) {
    scales[c] = ending == Ending::Floats ? 1 : scales[c] * static_cast<float>((is_squashed ? 3 : 400) / largest);
    bias[c] = ending == Ending::Floats ? 0 : is_squashed ? bias[c] : 128 + 50 * bias[c];
    multipliers[c] *= 200;
    offsets[c] += 128;
  }
  Requantization how{channels, scales.data(), bias.data(),   {}, residual_scales.data(), {},
                     nullptr,  nullptr,       {bytes.data()}};
  if (ending == Ending::Floats) how.out = {nullptr, floats.data()};
  if (ending == Ending::ByteResidual) how.residual.bytes = byte_residual.data();
  if (is_squashed) {
    how.residual.floats = float_residual.data();
    how.activation.kind = Activation::Kind::Tanh;
    how.multipliers = multipliers.data();
    how.offsets = offsets.data();
  }
  const auto run = [&](const Workspace& threads) {
    std::fill_n(floats.data(), size, NAN);
    std::fill_n(bytes.data(), size, 77);
    compute(how, threads);
  };
  run_everywhere(scratch, run, [&] {
    for (int64_t i = 0; i < size; ++i) {
      const int64_t c = i % channels;
      double y = values[i] * scales[c] + bias[c];
      if (ending == Ending::ByteResidual) y += byte_residual.data()[i] * double{residual_scales[c]};
      if (is_squashed) y = std::tanh(y + float_residual[i] * residual_scales[c]) * multipliers[c] + offsets[c];
      const bool is_right = ending == Ending::Floats ? floats[i] == static_cast<float>(y)
                                                     : std::abs(bytes.data()[i] - std::clamp(y, 0.0, 255.0)) <= 0.501;
      if (!is_right) FAIL() << "element " << i << " is " << floats[i] << " or " << +bytes.data()[i] << ", not " << y;
    }
  });
}

Axis axis(int64_t in, int64_t kernel, int64_t stride = 1, int64_t padding = 0, int64_t dilation = 1) {
  return {in, (in + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1, kernel, stride, padding, dilation};
}

// A layer with its weights packed, and its sums worked out the plain way.
class Layer {
 public:
  // With `extreme`, each byte and each pair of weights is as large as it may be.
  Layer(const Geometry& geometry, bool is_depthwise, bool extreme = false)
      : geometry_(geometry),
        is_depthwise_(is_depthwise),
        steps_(is_depthwise ? depthwise_steps(geometry) : convolution_steps(geometry)),
        channels_(geometry.groups * geometry.in_channels),
        features_(geometry.groups * geometry.out_channels),
        in_(extreme ? std::vector<uint8_t>(geometry.in_pixels() * channels_, 255)
                    : random_bytes(geometry.in_pixels() * channels_, 1)),
        zero_points_(random_bytes(channels_, 2)),
        panels_(
            (is_depthwise ? divide_up(features_, kPanel) : geometry.groups * divide_up(geometry.out_channels, kPanel)) *
            steps_ * 64),
        weight_sums_(features_),
        sums_(geometry.out_pixels() * features_) {
    std::mt19937 random(3);
    for (int64_t feature = 0; feature < features_; ++feature) {
      int64_t norm = 0;
      for (int64_t k = 0; k < geometry.patch_size(); ++k) {
        const int64_t place = place_of(feature, k);
        const int wanted = extreme ? (feature % 2 == 0 ? 64 : -64) : static_cast<int>(random() % 255) - 127;
        const int other = panels_[place ^ 1];
        const int weight = std::clamp(wanted, -128 - other, 128 - other);
        panels_[place] = static_cast<int8_t>(weight);
        weight_sums_[feature] += weight;
        norm += std::abs(weight);
        add_tap(feature, k, weight);
      }
      largest_norm_ = std::max(largest_norm_, norm);
    }
  }

  void expect_right(Ending ending, Scratch scratch, void (*convolve)(const ByteLayer&, const Workspace&)) const {
    const GuardedBytes<uint8_t> in(in_), zero_points(zero_points_);
    const GuardedBytes<int8_t> panels(panels_);
    expect_requantizes(sums_, features_, ending, scratch, [&](const Requantization& how, const Workspace& threads) {
      convolve({geometry_, in.data(), zero_points.data(), panels.data(), weight_sums_.data(), largest_norm_, how},
               threads);
    });
  }

 private:
  int64_t place_of(int64_t feature, int64_t k) const {
    const int64_t columns = is_depthwise_ ? features_ : geometry_.out_channels;
    const int64_t panel = feature / columns * divide_up(columns, kPanel) + feature % columns / kPanel;
    const int64_t run = taps_in_run(geometry_) * geometry_.in_channels;
    const int64_t line = k / geometry_.width.kernel;
    const int64_t depth = is_depthwise_ ? (line / 4 * geometry_.width.kernel + k % geometry_.width.kernel) * 4 +
                                              line % 2 * 2 + line % 4 / 2
                                        : k / run * words_in_run(geometry_) * 4 + k % run;
    return ((panel * steps_ + depth / 4) * kPanel + feature % columns % kPanel) * 4 + depth % 4;
  }

  void add_tap(int64_t feature, int64_t k, int weight) {
    const Axis& height = geometry_.height;
    const Axis& width = geometry_.width;
    const int64_t tap = k / geometry_.in_channels;
    const int64_t channel = feature / geometry_.out_channels * geometry_.in_channels + k % geometry_.in_channels;
    for (int64_t pixel = 0; pixel < geometry_.out_pixels(); ++pixel) {
      const int64_t y = height.source(pixel / width.out % height.out, tap / width.kernel);
      const int64_t x = width.source(pixel % width.out, tap % width.kernel);
      const int64_t source = (pixel / width.out / height.out * height.in + y) * width.in + x;
      const bool is_inside = height.contains(y) && width.contains(x);
      sums_[pixel * features_ + feature] +=
          weight * (is_inside ? in_[source * channels_ + channel] : zero_points_[channel]);
    }
  }

  Geometry geometry_;
  bool is_depthwise_;
  int64_t steps_, channels_, features_, largest_norm_ = 0;
  std::vector<uint8_t> in_, zero_points_;
  std::vector<int8_t> panels_;
  std::vector<int32_t> weight_sums_;
  std::vector<double> sums_;
};

TEST(ByteConvolution, SumsExactlyAndRequantizes) {
  const Geometry cases[] = {
      {1, {}, axis(7, 1), axis(7, 1), 1, 40, 130},
      {2, {}, axis(19, 1), axis(15, 1), 1, 8, 24},
      {1, {}, axis(1, 1), axis(2, 1), 1, 5, 48},
      {1, {}, axis(9, 1, 2), axis(8, 1, 2), 1, 12, 7},
      {2, {}, axis(13, 7, 2, 3), axis(11, 7, 2, 3), 1, 3, 32},
      {1, {}, axis(6, 3), axis(5, 3), 1, 4, 16},
      {1, {}, axis(8, 3, 1, 2, 2), axis(9, 2, 1, 1, 3), 1, 6, 17},
      {2, {}, axis(5, 3, 1, 1), axis(6, 3, 2, 1), 3, 5, 18},
      {1, {}, axis(1, 1), axis(300, 5, 1, 2), 1, 2, 3},
  };
  for (const Geometry& geometry : cases) {
    SCOPED_TRACE(&geometry - cases);
    const Layer layer(geometry, false);
    for (const Ending ending : kEndings) layer.expect_right(ending, byte_convolution_scratch(geometry), convolve);
  }
}

TEST(ByteConvolution, WinogradGivesTheSameSums) {
  const Geometry cases[] = {
      {1, {}, axis(7, 3, 1, 1), axis(7, 3, 1, 1), 1, 68, 37},
      {2, {}, axis(22, 3, 1, 1), axis(18, 3), 1, 16, 8},
      {1, {}, axis(3, 3), axis(5, 3, 1, 2), 1, 132, 50},
  };
  for (const Geometry& geometry : cases) {
    SCOPED_TRACE(&geometry - cases);
    const Layer layer(geometry, false);
    for (const Ending ending : kEndings)
      layer.expect_right(ending, byte_winograd_scratch(geometry), convolve_by_winograd);
  }
}

TEST(ByteConvolution, NoSumSaturatesOrWraps) {
  // The weights' norm is just within what Winograd's way can take, and then beyond it.
  const Geometry within{1, {}, axis(6, 3), axis(6, 3), 1, 452, 2};
  Layer(within, false, true).expect_right(Ending::Floats, byte_winograd_scratch(within), convolve_by_winograd);
  const Geometry beyond{1, {}, axis(18, 3), axis(18, 3), 1, 480, 32};
  Layer(beyond, false, true).expect_right(Ending::Floats, byte_convolution_scratch(beyond), convolve);
  const Geometry depthwise{1, {}, axis(5, 4), axis(5, 3), 20, 1, 1};
  Layer(depthwise, true, true).expect_right(Ending::Floats, byte_depthwise_scratch(depthwise), convolve_depthwise);
}

TEST(ByteConvolution, Depthwise) {
  const Geometry cases[] = {
      {2, {}, axis(7, 3, 1, 1), axis(7, 3, 1, 1), 144, 1, 1},
      {1, {}, axis(9, 3, 2, 1), axis(150, 3, 2, 1), 32, 1, 1},
      {1, {}, axis(20, 5, 1, 2), axis(11, 5, 1, 2), 70, 1, 1},
      {1, {}, axis(6, 7, 1, 9, 3), axis(4, 2, 3, 8, 2), 3, 1, 1},
      {1, {}, axis(1, 1), axis(400, 3, 1, 70, 70), 17, 1, 1},
      {3, {}, axis(2, 2), axis(2, 2), 64, 1, 1},
  };
  for (const Geometry& geometry : cases) {
    SCOPED_TRACE(&geometry - cases);
    const Layer layer(geometry, true);
    for (const Ending ending : kEndings)
      layer.expect_right(ending, byte_depthwise_scratch(geometry), convolve_depthwise);
  }
}

TEST(Requantize, TakesBytesOrFloatsOfAnyWidth) {
  for (const auto& [pixels, channels] : {std::pair{11003, 3}, {9, 300}, {50, 129}, {1, 1}}) {
    const int64_t size = int64_t{2} * pixels * channels;
    const GuardedBytes<uint8_t> bytes(random_bytes(size, 1));
    const Guarded floats(size, 2);
    const std::vector<uint8_t> levels = bytes.values();
    for (const Ending ending : kEndings) {
      for (const Pixels in : {Pixels{bytes.data()}, Pixels{nullptr, floats.data()}}) {
        const auto values = in.bytes != nullptr ? std::vector<double>(levels.begin(), levels.end())
                                                : std::vector<double>(floats.data(), floats.data() + size);
        expect_requantizes(values, channels, ending, {},
                           [&, pixels = pixels](const Requantization& how, const Workspace& threads) {
                             requantize_images(how, in, nullptr, 2, pixels, threads);
                           });
      }
    }
  }
}

TEST(Requantize, SaturatesFarBeyondTheRangeOfAnInteger) {
  const Guarded x(std::vector<float>{1e30F, -1e30F, 3e9F, -3e9F, 254.5F, 0.5F, 1.5F}), one(std::vector<float>{1}),
      zero(std::vector<float>{0});
  const GuardedBytes<uint8_t> out(std::vector<uint8_t>(7));
  const Requantization how{1, one.data(), zero.data(), {}, nullptr, {}, nullptr, nullptr, {out.data()}};
  run_everywhere(
      {}, [&](const Workspace& threads) { requantize_images(how, {nullptr, x.data()}, nullptr, 1, 7, threads); },
      [&] { EXPECT_EQ(out.values(), (std::vector<uint8_t>{255, 0, 255, 0, 254, 0, 2})); });
}

TEST(BytePooling, TakesTheLargest) {
  const Geometry geometry{2, {}, axis(7, 3, 2, 1), axis(9, 2, 1, 1, 2), 83, 1, 1};
  const GuardedBytes<uint8_t> in(random_bytes(geometry.in_pixels() * 83, 1)),
      out(random_bytes(geometry.out_pixels() * 83, 2));
  std::vector<uint8_t> expected(geometry.out_pixels() * 83);
  for (int64_t i = 0; i < geometry.out_pixels() * 83 * geometry.taps(); ++i) {
    const int64_t tap = i % geometry.taps(), element = i / geometry.taps(), pixel = element / 83;
    const int64_t y = geometry.height.source(pixel / geometry.width.out % geometry.height.out, tap / 2);
    const int64_t x = geometry.width.source(pixel % geometry.width.out, tap % 2);
    if (!geometry.height.contains(y) || !geometry.width.contains(x)) continue;
    const int64_t image = pixel / geometry.width.out / geometry.height.out;
    expected[element] = std::max(expected[element], in.data()[((image * 7 + y) * 9 + x) * 83 + element % 83]);
  }
  run_everywhere(
      {}, [&](const Workspace& threads) { max_pool(geometry, in.data(), out.data(), threads); },
      [&] { EXPECT_EQ(out.values(), expected); });
}

TEST(BytePooling, TakesTheMean) {
  for (const auto& [pixels, channels] : {std::pair{49, 70}, {1 << 17, 2}}) {
    const GuardedBytes<uint8_t> in(random_bytes(int64_t{2} * pixels * channels, 1));
    std::vector<double> means(size_t{2} * channels);
    for (int64_t i = 0; i < int64_t{2} * pixels * channels; ++i)
      means[i / channels / pixels * channels + i % channels] += in.data()[i] / static_cast<double>(pixels);
    expect_requantizes(means, channels, Ending::Bytes, {},
                       [&, pixels = pixels](const Requantization& how, const Workspace& threads) {
                         average_pixels(2, pixels, in.data(), how, threads);
                       });
  }
}

}  // namespace
}  // namespace rushlight::compute
