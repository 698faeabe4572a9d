#include <algorithm>
#include <cmath>

#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/conv/gradients.h"
#include "runtime/compute/conv/pooling.h"
#include "runtime/compute/conv/separable.h"
#include "runtime/compute/conv/transposed.h"
#include "runtime/compute/conv/winograd.h"
#include "runtime/compute/conv/winograd_strided.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/norm/batch_norm.h"
#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

using Kind = Activation::Kind;

Axis axis(int64_t in, int64_t kernel, int64_t stride = 1, int64_t padding = 0, int64_t dilation = 1) {
  return {in, (in + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1, kernel, stride, padding, dilation};
}

// A convolution's three tensors. The weight is [groups, out_channels, patch_size].
struct Case {
  explicit Case(const Geometry& geometry)
      : g(geometry),
        features(g.groups * g.out_channels),
        in(g.in_pixels() * g.groups * g.in_channels, 1),
        weight(features * g.patch_size(), 2),
        out(g.out_pixels() * features, 3) {}

  // Calls body(in, weight, out) with the offsets of each term.
  template <class Body>
  void for_each_term(const Body& body) const {
    const int64_t taps = g.taps();
    for (int64_t pixel = 0; pixel < g.out_pixels(); ++pixel) {
      const int64_t plane = pixel / g.width.out / g.height.out;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t z = g.depth.source(plane % g.depth.out, tap / g.width.kernel / g.height.kernel);
        const int64_t y = g.height.source(pixel / g.width.out % g.height.out, tap / g.width.kernel % g.height.kernel);
        const int64_t x = g.width.source(pixel % g.width.out, tap % g.width.kernel);
        if (!g.depth.contains(z) || !g.height.contains(y) || !g.width.contains(x)) continue;
        const int64_t source = ((plane / g.depth.out * g.depth.in + z) * g.height.in + y) * g.width.in + x;
        for (int64_t f = 0; f < features; ++f) {
          const int64_t first = (source * g.groups + f / g.out_channels) * g.in_channels;
          for (int64_t c = 0; c < g.in_channels; ++c)
            body(first + c, (f * taps + tap) * g.in_channels + c, pixel * features + f);
        }
      }
    }
  }

  // With `out` as the residual.
  void expect_convolution(Activation activation, bool depthwise = false) const {
    const Guarded bias(features, 4), result(out.size());
    std::vector<double> expected(out.size());
    for_each_term([&](int64_t i, int64_t w, int64_t o) { expected[o] += 1.0 * in[i] * weight[w]; });
    for (int64_t o = 0; o < out.size(); ++o)
      expected[o] = activated(activation, expected[o] + bias[o % features] + out[o]);

    const int64_t depth = g.patch_size();
    const Guarded packed(depthwise ? weight.size() : g.groups * packed_size(depth, g.out_channels));
    if (depthwise) copy_matrix({weight.data(), 1, depth}, depth, features, packed.data(), features);
    for (int64_t group = 0; group < g.groups && !depthwise; ++group) {
      pack_panels({weight.data() + group * g.out_channels * depth, 1, depth}, depth, g.out_channels,
                  packed.data() + group * packed_size(depth, g.out_channels));
    }
    // Winograd's transforms may cost one more digit.
    const double tolerance = sum_tolerance(depth) * (suits_winograd(g) || suits_strided_winograd(g) ? 10 : 1);
    expect_computes(expected, tolerance, result, convolution_scratch(g), [&](const Workspace& workspace) {
      const Epilogue epilogue{bias.data(), out.data(), activation};
      if (depthwise) return convolve_depthwise(g, in.data(), packed.data(), epilogue, result.data(), workspace);
      convolve(g, in.data(), packed.data(), epilogue, result.data(), workspace);
    });
  }

  Geometry g;
  int64_t features;
  Guarded in, weight, out;
};

const Geometry kGeometries[] = {
    {2, {}, axis(9, 1), axis(11, 1), 2, 20, 24},
    {1, {}, axis(9, 1, 2), axis(12, 1, 2), 1, 17, 33},
    {1, {}, axis(40, 7, 2, 3), axis(38, 7, 2, 3), 1, 3, 20},
    {2, {}, axis(7, 3, 1, 2, 2), axis(9, 2, 3, 4, 3), 3, 2, 5},
    {2, {}, {}, axis(300, 3, 1, 1), 1, 6, 18},
    {2, axis(5, 3, 2, 1), axis(4, 2), axis(6, 3, 1, 1), 2, 3, 4},
    {1, {}, axis(1, 5, 1, 2), axis(2, 5, 1, 2), 1, 4, 3},
    {1, {}, axis(3, 3, 2, 1), axis(4, 3, 2, 1), 1, 950, 2},
    {2, {}, axis(21, 2), axis(21, 2), 2, 1, 2},
    {2, {}, axis(29, 3, 2, 4, 2), axis(50, 3, 3, 4), 3, 5, 7},
    {3, {}, axis(27, 3, 1, 1), axis(26, 3, 1, 1), 1, 9, 5},
    {1, {}, {}, axis(40, 64, 1, 32), 2, 30, 18},
    {2, {}, {}, axis(150, 7, 2, 15, 5), 1, 20, 9},
    {1, {}, axis(5, 5, 2, 2), axis(51, 5, 2, 2), 1, 40, 3},
    {0, {}, axis(4, 3), axis(4, 3), 1, 2, 2},
};

TEST(Convolution, MatchesPlainLoops) {
  for (const Geometry& geometry : kGeometries) {
    SCOPED_TRACE(&geometry - kGeometries);
    Case(geometry).expect_convolution({Kind::Relu});
  }
}

TEST(Convolution, Transposed) {
  for (const Geometry& g : kGeometries) {
    SCOPED_TRACE(&g - kGeometries);
    const Case c(g);
    const Guarded bias(g.groups * g.in_channels, 4), result(c.in.size());
    const Guarded patches(g.depth.out * g.height.out * g.width.out * g.groups * g.patch_size());
    std::vector<double> expected;
    for (int64_t i = 0; i < result.size(); ++i) expected.push_back(bias[i % bias.size()]);
    c.for_each_term([&](int64_t i, int64_t w, int64_t o) { expected[i] += 1.0 * c.out[o] * c.weight[w]; });
    const double tolerance = sum_tolerance(g.taps() * g.out_channels);
    expect_computes(expected, tolerance, result, transposed_scratch(g), [&](const Workspace& workspace) {
      convolve_transposed(g, c.out.data(), c.weight.data(), bias.data(), patches.data(), result.data(), workspace);
    });
  }
}

TEST(Convolution, TransposedWithPanels) {
  std::vector<Geometry> geometries(std::begin(kGeometries), std::end(kGeometries));
  geometries.push_back({3, {}, axis(20, 2, 2), axis(38, 2, 2), 1, 70, 9});
  geometries.push_back({1, {}, axis(2, 1, 3), axis(603, 4, 2, 1), 2, 5, 3});
  for (const Geometry& back : geometries) {
    SCOPED_TRACE(&back - geometries.data());
    if (back.depth.in != 1) continue;
    const Case c(back);
    Geometry g = back;
    std::swap(g.in_channels, g.out_channels);
    const Guarded bias(g.out_stride(), 4), result(c.in.size());
    std::vector<double> expected(result.size());
    c.for_each_term([&](int64_t i, int64_t w, int64_t o) { expected[i] += 1.0 * c.out[o] * c.weight[w]; });
    for (int64_t i = 0; i < result.size(); ++i) expected[i] = std::tanh(expected[i] + bias[i % bias.size()] + c.in[i]);

    const int64_t group_size = packed_size(g.patch_size(), g.out_channels);
    const Guarded panels(g.groups * group_size);
    for (int64_t group = 0; group < g.groups; ++group) {
      const float* weight = c.weight.data() + group * g.in_channels * back.patch_size();
      pack_panels(g.patch_size(), g.out_channels, panels.data() + group * group_size, [&](Range columns, float* panel) {
        for (int64_t tap = 0; tap < g.taps(); ++tap) {
          copy_matrix({weight + tap * g.out_channels + columns.begin, back.patch_size()}, g.in_channels, columns.size(),
                      panel + tap * g.in_channels * kPanel, kPanel);
        }
      });
    }
    expect_computes(expected, sum_tolerance(g.patch_size()), result, {}, [&](const Workspace& workspace) {
      convolve_onto(g, c.out.data(), panels.data(), {bias.data(), c.in.data(), {Kind::Tanh}}, result.data(), workspace);
    });
  }
}

TEST(Convolution, WeightGradient) {
  for (const Geometry& g : kGeometries) {
    SCOPED_TRACE(&g - kGeometries);
    const Case c(g);
    const Guarded result(c.weight.size()), sums(gradient_parts(g) * c.weight.size());
    std::vector<double> expected(result.size());
    c.for_each_term([&](int64_t i, int64_t w, int64_t o) { expected[w] += 1.0 * c.in[i] * c.out[o]; });
    const double tolerance = sum_tolerance(g.out_pixels());
    expect_computes(expected, tolerance, result, weight_gradient_scratch(g), [&](const Workspace& workspace) {
      weight_gradient(g, c.in.data(), c.out.data(), sums.data(), workspace);
      std::copy_n(sums.data(), result.size(), result.data());
    });
  }
}

TEST(Winograd, MatchesPlainLoops) {
  const Geometry geometries[] = {
      {1, {}, axis(7, 3, 1, 1), axis(11, 3, 1, 1), 1, 150, 70},
      {1, {}, axis(8, 3, 1, 1), axis(12, 3, 1, 1), 1, 64, 48},
      {2, {}, axis(23, 3), axis(21, 3, 1, 3), 1, 17, 19},
      {1, {}, axis(14, 3, 1, 1), axis(14, 3, 1, 1), 1, 70, 33},
      {1, {}, axis(14, 3, 1, 1), axis(14, 3, 1, 1), 8, 4, 4},
      {1, {}, axis(20, 3, 1, 1), axis(20, 3, 1, 1), 2, 17, 35},
      {2, {}, axis(27, 3, 1, 1), axis(30, 3), 1, 19, 70},
      {1, {}, axis(38, 3, 1, 2), axis(43, 3, 1, 1), 1, 33, 5},
      {2, {}, axis(17, 3, 1, 2, 2), axis(25, 3, 1, 1, 3), 1, 20, 35},
      {1, {}, axis(41, 3, 1, 5, 5), axis(49, 3, 1, 4, 4), 1, 16, 18},
  };
  for (const Geometry& geometry : geometries) {
    SCOPED_TRACE(&geometry - geometries);
    ASSERT_TRUE(suits_winograd(geometry));
    Case(geometry).expect_convolution({geometry.images == 1 ? Kind::Relu : Kind::Tanh});
  }
}

TEST(Winograd, AtAStrideOfTwo) {
  for (const Geometry& g : {Geometry{2, {}, axis(19, 3, 2, 1), axis(37, 3, 2, 1), 1, 67, 70},
                            Geometry{1, {}, {}, axis(810, 3, 2), 1, 64, 64},
                            Geometry{1, {}, axis(12, 2, 1, 3, 2), axis(40, 3, 2, 5), 1, 65, 65}}) {
    ASSERT_TRUE(suits_strided_winograd(g));
    const Case c(g);
    c.expect_convolution({g.images == 1 ? Kind::Relu : Kind::Tanh});
    c.in[c.in.size() / 3] = INFINITY;
    c.expect_convolution({Kind::Relu});
  }
}

TEST(Winograd, NanAndInfinityReachOnlyTheirOwnWindows) {
  for (const auto& [special, side, groups] : {std::tuple{NAN, 12, 2}, {INFINITY, 12, 2}, {INFINITY, 40, 1}}) {
    const Case c({1, {}, axis(side, 3, 1, 1), axis(side, 3, 1, 1), groups, 16 / groups, 8});
    ASSERT_TRUE(suits_winograd(c.g));
    c.in[c.in.size() / 2 + 70] = special;
    c.expect_convolution({Kind::Relu});
  }
}

TEST(Winograd, NanInOneImageLeavesTheBitsOfTheOthers) {
  const Case c({3, {}, axis(12, 3, 1, 1), axis(12, 3, 1, 1), 1, 16, 16});
  ASSERT_TRUE(suits_winograd(c.g));
  const Scratch scratch = convolution_scratch(c.g);
  const Guarded shared(scratch.shared / sizeof(float)), own(scratch.per_worker / sizeof(float));
  const Workspace workspace{nullptr, 1, scratch, reinterpret_cast<std::byte*>(shared.data()),
                            reinterpret_cast<std::byte*>(own.data())};
  // With 16 features, the weight has the size of its panels.
  const auto outer_images = [&](float middle) {
    const Guarded result(c.out.size());
    c.in[c.in.size() / 2] = middle;
    convolve(c.g, c.in.data(), c.weight.data(), {}, result.data(), workspace);
    std::fill_n(result.data() + result.size() / 3, result.size() / 3, 0.0F);
    return result.values();
  };
  on_every_target([&] { EXPECT_EQ(outer_images(NAN), outer_images(0)); });
  c.in[c.in.size() / 2] = NAN;
  c.expect_convolution({Kind::Relu});
}

TEST(Depthwise, Gradients) {
  for (const Geometry& g : {Geometry{2, {}, axis(7, 3, 2, 4, 2), axis(9, 2, 3, 1), 3},
                            Geometry{3, {}, axis(20, 3, 1, 1), axis(41, 5, 2, 2), 37}}) {
    const Case c(g);
    const Guarded bias(g.groups, 4), taps(c.weight.size()), sums(gradient_parts(g) * c.weight.size());
    const Guarded of_input(c.in.size()), of_weight(c.weight.size());
    std::vector<double> input_terms, weight_terms(c.weight.size());
    for (int64_t i = 0; i < c.in.size(); ++i) input_terms.push_back(bias[i % g.groups]);
    c.for_each_term([&](int64_t i, int64_t w, int64_t o) {
      input_terms[i] += 1.0 * c.out[o] * c.weight[w];
      weight_terms[w % g.taps() * g.groups + w / g.taps()] += 1.0 * c.in[i] * c.out[o];
    });
    copy_matrix({c.weight.data(), 1, g.taps()}, g.taps(), g.groups, taps.data(), g.groups);
    expect_computes(input_terms, sum_tolerance(g.taps()), of_input, {}, [&](const Workspace& workspace) {
      convolve_depthwise_transposed(g, c.out.data(), taps.data(), bias.data(), of_input.data(), workspace);
    });
    expect_computes(weight_terms, sum_tolerance(g.out_pixels()), of_weight, {}, [&](const Workspace& workspace) {
      depthwise_weight_gradient(g, c.in.data(), c.out.data(), sums.data(), workspace);
      std::copy_n(sums.data(), of_weight.size(), of_weight.data());
    });
  }
}

TEST(BatchNorm, MatchesPlainLoops) {
  constexpr int64_t kRows = 1001, kChannels = 21;
  const Guarded x(kRows * kChannels, 1), slope(x.size(), 2), weight(kChannels, 3), bias(kChannels, 4), result(x.size());
  const Guarded mean(kChannels), variance(kChannels), inverse(kChannels), rest(2 * kChannels);
  std::vector<double> out(x.size()), of_input(x.size());
  for (int64_t c = 0; c < kChannels; ++c) {
    const auto average = [&](const auto& term) {
      double sum = 0;
      for (int64_t i = c; i < x.size(); i += kChannels) sum += term(i);
      return sum / kRows;
    };
    const double center = average([&](int64_t i) { return x[i]; });
    const double scale = 1 / std::sqrt(average([&](int64_t i) { return std::pow(x[i] - center, 2); }) + 0.1);
    const double mean_slope = average([&](int64_t i) { return slope[i]; });
    const double trend = average([&](int64_t i) { return slope[i] * (x[i] - center) * scale; });
    inverse.data()[c] = static_cast<float>(scale);
    for (int64_t i = c; i < x.size(); i += kChannels) {
      out[i] = (x[i] - center) * scale * weight[c] + bias[c];
      of_input[i] = (slope[i] - mean_slope - (x[i] - center) * scale * trend) * scale * weight[c];
    }
  }
  const BatchNorm norm{kRows, kChannels, x.data(), weight.data()};
  expect_computes(out, sum_tolerance(16), result, batch_norm_scratch(kChannels), [&](const Workspace& workspace) {
    batch_norm(norm, bias.data(), 0.1, result.data(), mean.data(), variance.data(), workspace);
  });
  expect_computes(of_input, sum_tolerance(16), result, batch_norm_scratch(kChannels), [&](const Workspace& workspace) {
    batch_norm_gradients(norm, slope.data(), mean.data(), inverse.data(), result.data(), rest.data(),
                         rest.data() + kChannels, workspace);
  });
}

TEST(Depthwise, EveryKernelMatchesPlainLoops) {
  for (int64_t kernel : {1, 3, 4, 5, 7}) {
    for (int64_t stride : {1, 2, 3}) {
      for (int64_t channels : {3, 37}) {
        SCOPED_TRACE(testing::Message() << kernel << " by " << stride << " on " << channels);
        Case({2, {}, axis(6, kernel, stride, kernel / 2), axis(23, kernel, stride, kernel / 2), channels})
            .expect_convolution({Kind::Clamp, -1, 1}, true);
      }
    }
  }
  for (int64_t width : {7, 8, 9, 130}) {
    Case({1, {}, axis(4, 3, 1, 5, 2), axis(width, 3, 1, 1), 20}).expect_convolution({Kind::Tanh}, true);
  }
  // Threads cut the channels of a small image.
  for (int64_t kernel : {3, 4}) {
    Case({1, {}, axis(9, kernel, 1, 1), axis(9, kernel, 1, 1), 235}).expect_convolution({Kind::Tanh}, true);
  }
  Case({2, axis(5, 2, 2, 3, 2), axis(4, 3, 1, 1), axis(9, 3, 1, 1), 18}).expect_convolution({Kind::Relu}, true);
  Case({1, {}, axis(9, 3, 1, 7, 2), axis(9, 3, 1, 7, 3), 16}).expect_convolution({Kind::Tanh}, true);
  for (int64_t stride : {1, 2}) {
    Case({2, axis(4, 3, stride, 1), axis(10, 3, stride, 1), axis(5, 3, stride, 1), 18})
        .expect_convolution({Kind::Relu}, true);
    Case({1, {}, axis(19, 5, stride, 4, 2), axis(135, 5, stride, 4, 2), 17}).expect_convolution({Kind::Tanh}, true);
    Case({1, {}, axis(2, 7, stride, 9), axis(1, 7, stride, 9), 16}).expect_convolution({Kind::Relu}, true);
  }
  Case({1, {}, {}, axis(500, 3, 1, 9), 70}).expect_convolution({Kind::Tanh}, true);
}

TEST(Separable, MatchesItsLayersOneByOne) {
  constexpr int64_t kIn = 5, kWide = 70, kOut = 19;
  const Guarded expansion(packed_size(kIn, kWide), 1), projection(packed_size(kWide, kOut), 2), bias(kWide, 3);
  for (const Axis& height : {axis(30, 3, 1, 1), axis(31, 5, 2, 2), axis(29, 2, 3, 4), axis(1, 3, 1, 1)}) {
    const Case c({2, {}, height, axis(25, 3, height.stride, 1), kWide});
    const Guarded in(c.g.in_pixels() * kIn, 4), residual(c.g.out_pixels() * kOut, 5), out(residual.size());
    const Separable whole{{expansion.data(), kIn, {bias.data(), nullptr, {Kind::Tanh}}},
                          c.g,
                          c.weight.data(),
                          {bias.data(), nullptr, {Kind::Clamp, -1, 1}},
                          {projection.data(), kOut, {bias.data(), residual.data(), {Kind::Relu}}}};
    Workspace one_thread;
    one_thread.first_worker = reinterpret_cast<std::byte*>(out.data());  // These layers use none.
    convolve({c.g.in_pixels(), {}, {}, {}, 1, kIn, kWide}, in.data(), expansion.data(), whole.expansion.epilogue,
             c.in.data(), one_thread);
    convolve_depthwise(c.g, c.in.data(), whole.weights, whole.epilogue, c.out.data(), one_thread);
    convolve({c.g.out_pixels(), {}, {}, {}, 1, kWide, kOut}, c.out.data(), projection.data(), whole.projection.epilogue,
             out.data(), one_thread);
    const std::vector<double> filtered(c.out.data(), c.out.data() + c.out.size()),
        projected(out.data(), out.data() + out.size());

    const auto expect = [&](const Separable& layers, const Guarded& from, const std::vector<double>& expected,
                            const Guarded& to) {
      expect_computes(
          expected, sum_tolerance(kWide + 3 * c.g.taps()), to, separable_scratch(layers),
          [&](const Workspace& workspace) { convolve_separable(layers, from.data(), to.data(), workspace); });
    };
    expect(whole, in, projected, out);
    expect({whole.expansion, c.g, whole.weights, whole.epilogue, {}}, in, filtered, c.out);
    expect({{}, c.g, whole.weights, whole.epilogue, whole.projection}, c.in, projected, out);
  }
}

// Expects compute(geometry, in, residual, out, workspace) to give on slices of wider images what it does on dense ones.
template <class Compute>
void expect_takes_slices(const Geometry& dense, int64_t channels, int64_t features, Scratch scratch,
                         const Compute& compute) {
  Geometry sliced = dense;
  sliced.in_gap = 5;
  sliced.out_gap = 19;
  const auto spread = [](const Guarded& from, int64_t width, int64_t gap) {
    std::vector<float> wide(from.size() == 0 ? 0 : from.size() / width * (width + gap) - gap, NAN);
    for (int64_t i = 0; i < from.size(); ++i) wide[i / width * (width + gap) + i % width] = from[i];
    return wide;
  };
  const Guarded in(dense.in_pixels() * channels, 1), residual(dense.out_pixels() * features, 2), out(residual.size());
  const Guarded wide_in(spread(in, channels, sliced.in_gap)), wide_residual(spread(residual, features, sliced.out_gap));
  const Guarded shared(scratch.shared / sizeof(float)), own(scratch.per_worker / sizeof(float));
  const Workspace workspace{nullptr, 1, scratch, reinterpret_cast<std::byte*>(shared.data()),
                            reinterpret_cast<std::byte*>(own.data())};
  on_every_target([&] {
    const Guarded wide_out(wide_residual.size());
    compute(dense, in.data(), residual.data(), out.data(), workspace);
    compute(sliced, wide_in.data(), wide_residual.data(), wide_out.data(), workspace);
    const std::vector<float> expected = spread(out, features, sliced.out_gap);
    const auto is_same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), wide_out.data(), is_same));
  });
}

TEST(Slices, OfConvolutions) {
  std::vector<Geometry> geometries(std::begin(kGeometries), std::end(kGeometries));
  geometries.push_back({2, {}, axis(14, 3, 1, 1), axis(14, 3, 1, 1), 1, 20, 33});
  geometries.push_back({1, {}, axis(14, 3, 1, 1), axis(14, 3, 1, 1), 8, 4, 4});
  geometries.push_back({2, {}, {}, axis(410, 3, 2, 1), 1, 65, 65});
  geometries.push_back({1, {}, axis(40, 3, 1, 1), axis(41, 3, 1, 1), 1, 16, 17});
  for (const Geometry& g : geometries) {
    SCOPED_TRACE(&g - geometries.data());
    const Guarded panels(g.groups * packed_size(g.patch_size(), g.out_channels), 3);
    expect_takes_slices(g, g.in_stride(), g.out_stride(), convolution_scratch(g),
                        [&](const Geometry& own, auto in, auto residual, auto out, const Workspace& workspace) {
                          convolve(own, in, panels.data(), {nullptr, residual, {Kind::Tanh}}, out, workspace);
                        });
  }
}

TEST(Slices, OfATransposedConvolution) {
  const Geometry g{2, {}, axis(9, 3, 2, 1), axis(14, 4, 2, 1), 2, 5, 19};
  const Guarded panels(g.groups * packed_size(g.patch_size(), g.out_channels), 3);
  // Its input has the pixels of that geometry's output.
  Geometry sizes = g;
  for (Axis* along : {&sizes.height, &sizes.width}) std::swap(along->in, along->out);
  expect_takes_slices(sizes, g.in_stride(), g.out_stride(), {},
                      [&](Geometry own, auto in, auto residual, auto out, auto& threads) {
                        own.height = g.height;
                        own.width = g.width;
                        convolve_onto(own, in, panels.data(), {nullptr, residual, {Kind::Tanh}}, out, threads);
                      });
}

TEST(Slices, OfWindowsOverEachChannel) {
  constexpr int64_t kIn = 5, kWide = 37, kOut = 19;
  const Guarded weights(25 * kWide, 3), panels(packed_size(kWide, kWide), 4);
  for (const Axis& along : {axis(17, 3, 1, 1), axis(17, 5, 2, 2), axis(9, 2, 3)}) {
    const Geometry g{2, {}, along, along, kWide};
    expect_takes_slices(g, kWide, kWide, {}, [&](const Geometry& own, auto in, auto residual, auto out, auto& threads) {
      convolve_depthwise(own, in, weights.data(), {nullptr, residual, {Kind::Tanh}}, out, threads);
    });
    expect_takes_slices(g, kWide, kWide, {}, [&](const Geometry& own, auto in, auto, auto out, auto& threads) {
      max_pool(own, in, out, threads);
    });
    for (const auto& [channels, features] : {std::pair{kIn, kOut}, {kIn, kWide}, {kWide, kOut}}) {
      Separable layers{{channels == kIn ? panels.data() : nullptr, channels, {}},
                       g,
                       weights.data(),
                       {},
                       {features == kOut ? panels.data() : nullptr, features, {}}};
      expect_takes_slices(g, channels, features, separable_scratch(layers),
                          [&](const Geometry& own, auto in, auto residual, auto out, auto& threads) {
                            layers.geometry = own;
                            layers.projection.epilogue.residual = residual;
                            convolve_separable(layers, in, out, threads);
                          });
    }
  }
}

TEST(Pooling, AverageCountsPaddingOrNot) {
  for (const bool counts_padding : {false, true}) {
    const Case c({2, {}, axis(21, 3, 2, 1), axis(30, 4, 1, 2), 37});
    std::vector<double> expected(c.out.size()), counts(c.out.size());
    c.for_each_term([&](int64_t i, int64_t, int64_t o) {
      expected[o] += c.in[i];
      ++counts[o];
    });
    for (int64_t o = 0; o < c.out.size(); ++o) expected[o] /= counts_padding ? c.g.taps() : counts[o];
    expect_computes(expected, sum_tolerance(1), c.out, {}, [&](const Workspace& workspace) {
      average_pool(c.g, counts_padding, 0, c.in.data(), c.out.data(), workspace);
    });
  }
}

TEST(Pooling, MaximumKeepsNanAndIgnoresPadding) {
  for (int64_t channels : {3, 70}) {
    const Case c({2, {}, axis(21, 3, 2, 1), axis(30, 3, 2, 1, 2), channels});
    c.in[c.in.size() / 3] = c.in[channels] = NAN;
    std::vector<double> expected(c.out.size(), -INFINITY);
    c.for_each_term([&](int64_t i, int64_t, int64_t o) {
      if (std::isnan(c.in[i]) || c.in[i] > expected[o]) expected[o] = c.in[i];
    });
    expect_computes(expected, 0, c.out, {},
                    [&](const Workspace& workspace) { max_pool(c.g, c.in.data(), c.out.data(), workspace); });
  }
}

TEST(Pooling, MeanOfEachChannel) {
  for (int64_t pixels : {1, 49, 3000}) {
    constexpr int64_t kChannels = 21;
    const Guarded in(2 * pixels * kChannels, 1), out(2 * kChannels);
    std::vector<double> expected(out.size());
    for (int64_t i = 0; i < in.size(); ++i) {
      expected[i / kChannels / pixels * kChannels + i % kChannels] += 1.0 * (in[i] += 3) / pixels;
    }
    expect_computes(expected, 1e-6, out, mean_scratch(2, kChannels), [&](const Workspace& workspace) {
      average_pixels(2, pixels, kChannels, kChannels, in.data(), out.data(), workspace);
    });
  }
}

}  // namespace
}  // namespace rushlight::compute
