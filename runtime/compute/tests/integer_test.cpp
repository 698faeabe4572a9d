#include <cmath>
#include <cstring>
#include <random>

#include "runtime/compute/quant/integer_gemm.h"
#include "runtime/compute/quant/speed.h"
#include "runtime/compute/simd/target.h"
#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

struct Format {
  int bits;
  int64_t group;
  bool is_static = false;
  bool is_bounded = false;
};
constexpr Format kBounded{8, 64, false, true};
constexpr Format kFormats[] = {{16, 128}, {8, 64}, kBounded, {4, 32}, {8, 16384, true}, {4, 96, true}};
constexpr int kZeroPoint = -37;

// Random integers with scales that bfloat16 holds exactly, packed one by one as weight_formats.h says.
class Weights {
 public:
  Weights(Format format, int64_t matrices, int64_t depth, int64_t columns)
      : layer{{weight_format(format.bits), depth, format.group}, {}},
        padded_(round_up(columns, kPanel)),
        values_(matrices * padded_ * depth),
        panels_(matrices * padded_ * layer.weights.steps()),
        scales_(matrices * padded_ / kPanel * layer.weights.panel_scale_bytes() / 4),
        multipliers_(std::vector<float>(matrices * depth, 127)) {
    layer.weights.is_bounded = format.is_bounded;
    layer.weights.panels = reinterpret_cast<std::byte*>(panels_.data());
    layer.weights.scales = reinterpret_cast<std::byte*>(scales_.data());
    if (format.is_static) layer.calibration = {multipliers_.data(), kZeroPoint};
    std::mt19937 random(depth);
    std::uniform_int_distribution<int> integers(format.bits == 4 ? -8 : -largest(), largest());
    fill([&] { return integers(random); });
  }

  // In 16 bits, and when bounded, a whole group of these has the greatest norm allowed.
  int largest() const {
    if (layer.weights.is_bounded) return 45;
    return layer.weights.format->bits == 16 ? 4092 : layer.weights.format->bits == 8 ? 127 : 7;
  }
  double at(int64_t matrix, int64_t k, int64_t column) const {
    return values_[(matrix * padded_ + column) * layer.weights.depth + k];
  }

  void fill(const std::function<int()>& next) {
    const QuantizedWeights& w = layer.weights;
    std::fill_n(panels_.data(), panels_.size(), 0.0F);
    for (int64_t column = 0; column < panels_.size() / w.steps(); ++column) {
      for (int64_t k = 0; k < w.steps() * w.step_depth(); ++k) {
        const int integer = k < w.depth ? next() : 0;
        put_integer(column, k, integer);
        if (k >= w.depth) continue;
        const int64_t row = w.format->bits == 8 ? 0 : k / w.group;
        const float scale = std::ldexp(1 + (column + row) % 5 / 8.0F, -std::min(w.format->bits, 13));
        const int64_t size = w.scale_row_bytes() / kPanel;
        const int64_t index = (column / kPanel * w.scale_rows() + row) * kPanel + column % kPanel;
        std::memcpy(reinterpret_cast<char*>(scales_.data()) + index * size,
                    reinterpret_cast<const char*>(&scale) + 4 - size, size);
        values_[column * w.depth + k] = integer * static_cast<double>(scale);
      }
    }
  }

  QuantizedLayer layer;

 private:
  void put_integer(int64_t column, int64_t k, int integer) {
    const QuantizedWeights& w = layer.weights;
    const int64_t i = k % w.step_depth();
    float& place = panels_[(column / kPanel * w.steps() + k / w.step_depth()) * kPanel + column % kPanel];
    uint32_t word = 0;
    std::memcpy(&word, &place, 4);
    if (w.format->bits == 16) word |= uint32_t{static_cast<uint16_t>(integer)} << (16 * i);
    if (w.format->bits == 8) word |= static_cast<uint32_t>(integer + 128) << (8 * i);
    if (w.format->bits == 4) word |= static_cast<uint32_t>(integer + 8) << (i % 4 * 8 + i / 4 * 4);
    std::memcpy(&place, &word, 4);
  }

  int64_t padded_;
  std::vector<double> values_;
  Guarded panels_;
  Guarded scales_;
  Guarded multipliers_;
};

// By how much a group's scale grows to keep the bounds, from its integers at that scale.
float growth_to_bounds(const float* group, size_t size, float scale) {
  float pairs = 0;
  float quarters[4] = {};
  for (size_t k = 0; k < size; k += 2) {
    const float a = std::nearbyint(group[k] * (1 / scale));
    const float b = k + 1 < size ? std::nearbyint(group[k + 1] * (1 / scale)) : 0;
    pairs = std::max(pairs, std::abs(a + b));
    quarters[k / 32 * 2 + k / 2 % 2] += std::floor((a * a + b * b) / 4);
  }
  const float half_norm = std::sqrt(*std::max_element(quarters, quarters + 4));
  return std::max({(pairs + 1) * (1.0F / 127), (half_norm + 1) * (1 / 89.375F), 1.0F});
}

// What a row stands for once it is rounded. For 16 bits that is the row itself, within `tolerance`.
std::vector<double> rounded(Format format, const std::vector<float>& row) {
  std::vector<double> result(row.begin(), row.end());
  for (size_t begin = 0; format.bits != 16 && begin < row.size(); begin += format.group) {
    const size_t end = std::min<size_t>(begin + format.group, row.size());
    float largest = 0x1p-110F;
    for (size_t k = begin; k < end; ++k) largest = std::max(largest, std::abs(row[k]));
    float scale = largest * (1.0F / 127);
    if (format.is_bounded) scale *= growth_to_bounds(&row[begin], end - begin, scale);
    for (size_t k = begin; k < end; ++k) {
      result[k] = format.is_static ? std::clamp(std::nearbyint(row[k] * 127) + kZeroPoint, -128.0F, 127.0F)
                                   : std::nearbyint(row[k] * (1 / scale)) * static_cast<double>(scale);
    }
  }
  return result;
}

// Half a level of 16 bits is at most 1.3e-4 of a group's largest, and such errors add as a random walk does.
double tolerance(Format format, int64_t depth) {
  return sum_tolerance(depth) * (format.is_static ? 128 : 1) + (format.bits == 16 ? 1.3e-4 * std::sqrt(depth) : 0);
}

std::vector<float> patch_of(const Geometry& g, const Guarded& in, int64_t pixel, int64_t group) {
  std::vector<float> patch;
  for (int64_t tap = 0; tap < g.taps(); ++tap) {
    const int64_t y = g.height.source(pixel / g.width.out % g.height.out, tap / g.width.kernel);
    const int64_t x = g.width.source(pixel % g.width.out, tap % g.width.kernel);
    const int64_t source = (pixel / g.width.out / g.height.out * g.height.in + y) * g.width.in + x;
    for (int64_t c = 0; c < g.in_channels; ++c) {
      const bool is_inside = g.height.contains(y) && g.width.contains(x);
      patch.push_back(is_inside ? in[(source * g.groups + group) * g.in_channels + c] : 0);
    }
  }
  return patch;
}

void expect_convolves(Format format, const Geometry& g, const Weights& weights, const Guarded& in, double allowed,
                      const Epilogue& epilogue = {}) {
  SCOPED_TRACE(testing::Message() << format.bits << " bits in groups of " << format.group << ", " << g.out_pixels()
                                  << " x " << g.patch_size() << " x " << g.out_channels);
  std::vector<double> expected;
  for (int64_t pixel = 0; pixel < g.out_pixels(); ++pixel) {
    for (int64_t group = 0; group < g.groups; ++group) {
      const std::vector<float> patch = patch_of(g, in, pixel, group);
      const bool is_finite = std::all_of(patch.begin(), patch.end(), [](float x) { return std::isfinite(x); });
      const std::vector<double> row = rounded(format, patch);
      for (int64_t column = 0; column < g.out_channels; ++column) {
        double sum = is_finite ? 0 : NAN;
        if (epilogue.bias != nullptr) sum += epilogue.bias[group * g.out_channels + column];
        if (epilogue.residual != nullptr) sum += epilogue.residual[expected.size()];
        for (int64_t k = 0; k < g.patch_size(); ++k) sum += row[k] * weights.at(group, k, column);
        expected.push_back(activated(epilogue.activation, sum));
      }
    }
  }
  const Guarded out(expected.size());
  for (const bool allows_dot_product : {true, false}) {
    SCOPED_TRACE(allows_dot_product ? "with dot products" : "without dot products");
    expect_computes(expected, allowed, out, convolution_scratch(g, weights.layer), [&](const Workspace& workspace) {
      force_target(active_target(), allows_dot_product);
      convolve(g, in.data(), weights.layer, epilogue, out.data(), workspace);
    });
  }
}

void expect_convolves(const Geometry& g, Activation activation = {}) {
  const Guarded in(g.in_pixels() * g.groups * g.in_channels, 1);
  const Guarded bias(g.groups * g.out_channels, 2);
  const Guarded residual(g.out_pixels() * bias.size(), 3);
  for (const Format format : kFormats) {
    expect_convolves(format, g, Weights(format, g.groups, g.patch_size(), g.out_channels), in,
                     tolerance(format, g.patch_size()), {bias.data(), residual.data(), activation});
  }
}

Geometry linear(int64_t rows, int64_t depth, int64_t columns) { return {rows, {}, {}, {}, 1, depth, columns}; }

TEST(IntegerProduct, HasEveryShapeOfTile) {
  for (int64_t rows = 0; rows <= 19; ++rows) {
    for (const int64_t columns : {1, 16, 21, 44, 64}) expect_convolves(linear(rows, 40, columns));
  }
}

TEST(IntegerProduct, EndsInPartsOfStepsAndGroups) {
  for (const int64_t depth : {1, 2, 3, 7, 31, 33, 96, 127, 128, 129, 261}) expect_convolves(linear(5, depth, 19));
}

TEST(IntegerProduct, SharesOutBlocksAndStrips) {
  expect_convolves(linear(300, 70, 90), {Activation::Kind::Relu});
  expect_convolves(linear(1, 700, 330), {Activation::Kind::Tanh});
  expect_convolves(linear(1, 1024, 1001));
}

TEST(IntegerProduct, HasEveryRemainderOfRowsAndColumns) {
  for (const int64_t rows : {16, 17, 47}) {
    for (const int64_t columns : {1, 21, 48, 64}) expect_convolves(linear(rows, 192, columns));
  }
  expect_convolves(linear(40, 64, 150), {Activation::Kind::Tanh});
}

TEST(IntegerProduct, GivesARowTheSameBitsAloneAsAmongMany) {
  constexpr int64_t kRows = 35, kDepth = 128, kColumns = 40;
  const Guarded in(kRows * kDepth, 6);
  const Guarded bias(kColumns, 7);
  for (const Format format : kFormats) {
    const Weights weights(format, 1, kDepth, kColumns);
    const auto multiply_rows = [&](int64_t first, int64_t rows, float* out) {
      const Geometry g = linear(rows, kDepth, kColumns);
      const Scratch scratch = convolution_scratch(g, weights.layer);
      const Guarded memory(round_up(static_cast<int64_t>(scratch.per_worker / sizeof(float)), kPanel));
      convolve(g, in.data() + first * kDepth, weights.layer, {bias.data(), nullptr, {}}, out + first * kColumns,
               {nullptr, 1, scratch, nullptr, reinterpret_cast<std::byte*>(memory.data())});
    };
    std::vector<float> together(kRows * kColumns), alone(together.size());
    multiply_rows(0, kRows, together.data());
    for (int64_t row = 0; row < kRows; ++row) multiply_rows(row, 1, alone.data());
    EXPECT_EQ(together, alone) << format.bits << " bits";
  }
}

TEST(IntegerProduct, NeitherOverflowsNorSaturates) {
  constexpr int64_t kDepth = 140'000;  // As one sum of int8s, this would leave int32.
  std::vector<float> rows(2 * kDepth, 2);
  std::fill_n(rows.begin(), kDepth, -2);
  for (const Format format : kFormats) {
    Weights weights(format, 1, kDepth, 2);
    weights.fill([&] { return format.bits == 4 ? -8 : -weights.largest(); });
    const double largest_sum = kDepth * (format.is_static ? 128 : 2);
    expect_convolves(format, linear(2, kDepth, 2), weights, Guarded(rows), 2e-4 * largest_sum);
  }
}

// A sum is largest where a row points along a column. Each has that many equal terms in one sum of 16 bits.
TEST(IntegerProduct, BoundedSumsFit16Bits) {
  for (const int terms : {1, 2, 3, 4, 5, 8, 11, 16}) {
    const auto is_set = [&](int64_t k) { return k % 4 < 2 && k % 32 / 4 * 2 + k % 2 < terms; };
    const int weight = std::min(static_cast<int>(181 / std::sqrt(terms)), 127);
    Weights weights(kBounded, 1, 128, 2);
    int64_t next = 0;
    weights.fill([&] {
      const int64_t i = next++;
      return !is_set(i) ? 0 : i / 128 % 2 == 0 ? weight : -weight;
    });
    const Guarded in(7 * 128);
    for (int64_t i = 0; i < in.size(); ++i) in[i] = !is_set(i) ? 0 : i / 128 % 2 == 0 ? 1 : -1;
    expect_convolves(kBounded, linear(7, 128, 2), weights, in, tolerance(kBounded, 128));
  }
}

TEST(IntegerProduct, ScalesFollowEachRowOverTheWholeRangeOfFloats) {
  for (const float magnitude : {0.0F, 1e-30F, 1e-20F, 1e20F, 1e36F}) {
    const Guarded in(3 * 200, 4);
    for (int64_t i = 0; i < in.size(); ++i) in[i] *= magnitude;
    for (const Format format : kFormats) {
      if (format.is_static) continue;
      expect_convolves(format, linear(3, 200, 17), Weights(format, 1, 200, 17), in, tolerance(format, 200) * magnitude);
    }
  }
}

TEST(IntegerProduct, ARowThatIsNotFiniteGivesNaNAndSparesTheOthers) {
  const Guarded in(7 * 150, 5);
  in[1 * 150 + 149] = NAN;
  in[3 * 150] = INFINITY;
  in[5 * 150 + 64] = -INFINITY;
  for (const Format format : kFormats) {
    expect_convolves(format, linear(7, 150, 20), Weights(format, 1, 150, 20), in, tolerance(format, 150),
                     {nullptr, nullptr, {Activation::Kind::Relu}});
  }
}

TEST(IntegerConvolution, APixelThatIsNotFiniteGivesNaNInItsWindowsAlone) {
  const Axis padded{6, 6, 3, 1, 1};
  for (const Geometry& g : {Geometry{2, {}, padded, padded, 1, 10, 17}, Geometry{2, {}, padded, padded, 2, 5, 17}}) {
    for (const float value : {NAN, INFINITY, -INFINITY}) {
      const Guarded in(g.in_pixels() * 10, 8);
      in[std::isnan(value) ? 83 : in.size() - 1] = value;
      for (const Format format : kFormats) {
        expect_convolves(format, g, Weights(format, g.groups, g.patch_size(), g.out_channels), in,
                         tolerance(format, g.patch_size()));
      }
    }
  }
}

TEST(IntegerConvolution, PadsStridesDilatesAndGroups) {
  const Axis padded{6, 6, 3, 1, 1};
  const Axis strided{9, 5, 3, 2, 1};
  const Axis dilated{7, 7, 3, 1, 2, 2};
  const Axis skipping{7, 4, 1, 2};
  expect_convolves({2, {}, padded, padded, 1, 20, 24}, {Activation::Kind::Relu});
  expect_convolves({1, {}, strided, dilated, 1, 8, 17});
  expect_convolves({2, {}, dilated, strided, 1, 7, 17});
  expect_convolves({1, {}, strided, strided, 1, 3, 16});
  expect_convolves({1, {}, skipping, skipping, 1, 36, 16});
  expect_convolves({1, {}, padded, strided, 3, 8, 5});
  expect_convolves({5, {}, {}, {}, 2, 34, 18});
}

TEST(IntegerSpeed, FloatsWinWithWinogradOrFewColumnsButNotWithOneRow) {
  const Axis padded{56, 56, 3, 1, 1};
  on_every_target([&] {
    for (const Format format : kFormats) {
      const auto are_quicker = [&](const Geometry& g) {
        return are_floats_quicker(g, {weight_format(format.bits), g.patch_size(), format.group});
      };
      EXPECT_TRUE(are_quicker({8, {}, padded, padded, 1, 64, 64}));
      EXPECT_TRUE(are_quicker(linear(4096, 64, 16)));
      EXPECT_FALSE(are_quicker(linear(64, 64, 16)));
      EXPECT_FALSE(are_quicker(linear(1, 2048, 2048)));
    }
  });
}

TEST(QuantizedWeights, DequantizeByColumnAndByPanel) {
  constexpr int64_t kDepth = 135;
  for (const Format format : kFormats) {
    const Weights weights(format, 1, kDepth, 21);
    const Guarded column(kDepth);
    const Guarded panel(kDepth * 5);
    dequantize_column(weights.layer.weights, 18, column.data());
    dequantize_panel(weights.layer.weights.from_panel(1), 5, panel.data(), 5);
    for (int64_t k = 0; k < kDepth; ++k) {
      EXPECT_EQ(column[k], weights.at(0, k, 18));
      for (int64_t c = 0; c < 5; ++c) EXPECT_EQ(panel[k * 5 + c], weights.at(0, k, kPanel + c));
    }
  }
}

}  // namespace
}  // namespace rushlight::compute
