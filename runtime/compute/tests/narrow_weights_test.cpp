// Panels in 16 bits must give the very bits that the same weights give in float32.

#include <cmath>
#include <numeric>

#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/conv/separable.h"
#include "runtime/compute/tests/harness.h"
#include "runtime/kernels/loops/half.h"

namespace rushlight::compute {
namespace {

using kernels::BFloat16;
using kernels::bit_cast;
using kernels::Float16;

struct Form {
  DType dtype;
  bool is_scaled;
};
constexpr Form kForms[] = {{DType::BFloat16, false}, {DType::Float16, false}, {DType::Float16, true}};

float value_of(uint16_t bits, DType dtype) {
  return dtype == DType::Float16 ? float{bit_cast<Float16>(bits)} : float{bit_cast<BFloat16>(bits)};
}

// Random panels, in both widths.
struct Twins {
  Twins(Form form, int64_t groups, int64_t depth, int64_t columns)
      : wide(groups * packed_size(depth, columns), 1),
        words(wide.size() / 2),
        scales(groups * columns, 2),
        narrow(words.data(), form.dtype, form.is_scaled ? scales.data() : nullptr) {
    for (int64_t i = 0; i < wide.size(); ++i) {
      const int64_t group = i / packed_size(depth, columns);
      const int64_t column = i % packed_size(depth, columns) / (depth * kPanel) * kPanel + i % kPanel;
      const float x = column < columns ? wide[i] : 0;
      const uint16_t bits = form.dtype == DType::Float16 ? Float16(x).bits : BFloat16(x).bits;
      std::memcpy(reinterpret_cast<uint16_t*>(words.data()) + i, &bits, sizeof bits);
      const float scale = form.is_scaled && column < columns ? scales[group * columns + column] : 1;
      wide[i] = value_of(bits, form.dtype) * scale;
    }
  }

  Guarded wide, words, scales;
  Weights narrow;
};

// compute(is_narrow, workspace) must not depend on its first argument.
void expect_same(const Guarded& out, Scratch scratch, const std::function<void(bool, const Workspace&)>& compute) {
  const std::vector<double> unchecked(out.size());
  const double any_finite_result = 1e6;
  expect_computes(unchecked, any_finite_result, out, scratch, [&](const Workspace& workspace) {
    // The harness compares the bits of each run with those of the first, which has one thread.
    compute(workspace.workers > 1, workspace);
  });
}

TEST(NarrowWeights, EveryNumberIsWidenedExactly) {
  std::vector<uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  const Guarded floats(65536);
  for (const DType dtype : {DType::BFloat16, DType::Float16}) {
    on_every_target([&] {
      widen_panels({{bits.data(), dtype}, 0, kPanel}, floats.size() / kPanel, floats.data(), 0);
      for (const uint16_t each : bits) {
        const float x = value_of(each, dtype);
        ASSERT_TRUE(std::isnan(x) ? std::isnan(floats[each])
                                  : bit_cast<uint32_t>(floats[each]) == bit_cast<uint32_t>(x))
            << each;
      }
    });
  }
}

void expect_same_product(int64_t rows, int64_t depth, int64_t columns) {
  SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << columns);
  const Guarded left(rows * depth, 3), bias(columns, 4), out(rows * columns);
  for (const Form form : kForms) {
    const Twins twins(form, 1, depth, columns);
    expect_same(out, panels_scratch(twins.narrow, depth), [&](bool is_narrow, const Workspace& workspace) {
      const Weights panels = is_narrow ? twins.narrow : twins.wide.data();
      multiply({1,
                rows,
                depth,
                columns,
                {left.data(), depth},
                nullptr,
                {},
                panels,
                out.data(),
                columns,
                0,
                {bias.data(), nullptr, {}}},
               workspace);
    });
  }
}

TEST(NarrowWeights, EveryShapeOfTile) {
  for (int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 19, 25, 33}) {
    for (int64_t columns : {1, 7, 16, 19, 32, 40, 63, 64, 65}) expect_same_product(rows, 5, columns);
  }
}

TEST(NarrowWeights, DeepAndTallProducts) {
  for (int64_t rows : {1, 3, 40}) expect_same_product(rows, 1601, 130);
  expect_same_product(601, 24, 80);
}

Axis axis(int64_t in, int64_t kernel, int64_t stride = 1) {
  return {in, (in - 1) / stride + 1, kernel, stride, kernel / 2};
}

TEST(NarrowWeights, EveryKindOfConvolution) {
  const Geometry geometries[] = {
      {2, {}, axis(9, 1), axis(11, 1), 2, 20, 24},         // A plain product.
      {1, {}, axis(9, 3, 2), axis(9, 3, 2), 2, 7, 70},     // im2col.
      {2, {}, axis(40, 5, 2), axis(38, 5, 2), 3, 3, 20},   // Direct,
      {1, {}, {}, axis(40, 63), 2, 30, 20},                // and in slices.
      {1, {}, axis(8, 3), axis(12, 3), 1, 150, 70},        // Winograd's, with few tiles,
      {1, {}, axis(24, 3), axis(28, 3), 2, 70, 40},        // with more,
      {1, {}, axis(40, 3), axis(41, 3), 1, 18, 70},        // with many,
      {1, {}, axis(20, 3, 2), axis(79, 3, 2), 1, 64, 70},  // at a stride of 2,
      {1, {}, axis(24, 3), axis(28, 3), 8, 4, 4},          // and with merged groups.
  };
  for (const Geometry& g : geometries) {
    SCOPED_TRACE(&g - geometries);
    const Guarded in(g.in_pixels() * g.groups * g.in_channels, 3), out(g.out_pixels() * g.groups * g.out_channels);
    for (const Form form : kForms) {
      const Twins twins(form, g.groups, g.patch_size(), g.out_channels);
      expect_same(out, convolution_scratch(g), [&](bool is_narrow, const Workspace& workspace) {
        convolve(g, in.data(), is_narrow ? twins.narrow : twins.wide.data(), {}, out.data(), workspace);
      });
    }
  }
}

TEST(NarrowWeights, Separable) {
  constexpr int64_t kIn = 5, kWide = 70, kOut = 19;
  const Geometry g{2, {}, axis(30, 3), axis(25, 3), kWide};
  const Guarded in(g.in_pixels() * kIn, 3), taps(g.taps() * kWide, 4), out(g.out_pixels() * kOut);
  for (const Form form : kForms) {
    const Twins first(form, 1, kIn, kWide), last(form, 1, kWide, kOut);
    const Separable narrow{{first.narrow, kIn, {}}, g, taps.data(), {}, {last.narrow, kOut, {}}};
    const Separable wide{{first.wide.data(), kIn, {}}, g, taps.data(), {}, {last.wide.data(), kOut, {}}};
    expect_same(out, separable_scratch(narrow), [&](bool is_narrow, const Workspace& workspace) {
      convolve_separable(is_narrow ? narrow : wide, in.data(), out.data(), workspace);
    });
  }
}

}  // namespace
}  // namespace rushlight::compute
