#include "runtime/compute/gemm/gemm.h"

#include <cmath>

#include "runtime/compute/gemm/grouped_gemm.h"
#include "runtime/compute/gemm/wide_gemm.h"
#include "runtime/compute/tests/harness.h"

namespace rushlight::compute {
namespace {

enum class Form : uint8_t { RowMajor, ColumnMajor, Spread, Packed };

Matrices view(const Guarded& x, Form form, int64_t rows, int64_t columns) {
  if (form == Form::ColumnMajor) return {x.data(), 1, rows, rows * columns};
  const int64_t step = form == Form::Spread ? 2 : 1;
  return {x.data(), columns * step, step, rows * columns * step};
}

void expect_product(int64_t batches, int64_t rows, int64_t depth, int64_t columns, Form left_form, Form right_form,
                    Activation activation = {}, bool has_residual = true) {
  SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << columns);
  const Guarded left(batches * rows * depth * (left_form == Form::Spread ? 2 : 1), 1);
  const Guarded right(batches * depth * columns * (right_form == Form::Spread ? 2 : 1), 2);
  const Guarded bias(batches * columns, 3), residual(batches * rows * columns, 4), out(residual.size());
  const Guarded panels(batches * packed_size(depth, columns));
  Gemm product{batches,
               rows,
               depth,
               columns,
               view(left, left_form, rows, depth),
               nullptr,
               view(right, right_form, depth, columns),
               nullptr,
               out.data(),
               columns,
               rows * columns,
               {bias.data(), has_residual ? residual.data() : nullptr, activation}};
  std::vector<double> expected;
  for (int64_t batch = 0; batch < batches; ++batch) {
    pack_panels({product.right.at(batch, 0, 0), product.right.row_stride, product.right.column_stride}, depth, columns,
                panels.data() + batch * packed_size(depth, columns));
    for (int64_t i = 0; i < rows * columns; ++i) {
      double sum =
          1.0 * bias[batch * columns + i % columns] + (has_residual ? residual[batch * rows * columns + i] : 0);
      for (int64_t k = 0; k < depth; ++k) {
        sum += 1.0 * *product.left.at(batch, i / columns, k) * *product.right.at(batch, k, i % columns);
      }
      expected.push_back(activated(activation, sum));
    }
  }
  if (right_form == Form::Packed) product.right_panels = panels.data();
  expect_computes(expected, sum_tolerance(depth), out, gemm_scratch(rows, depth),
                  [&](const Workspace& workspace) { multiply(product, workspace); });
}

TEST(Matmul, EveryShapeOfTile) {
  for (int64_t rows = 1; rows <= 9; ++rows) {
    for (int64_t columns : {1, 4, 7, 8, 16, 19, 32, 40, 48, 63, 64, 65}) {
      expect_product(1, rows, 5, columns, Form::RowMajor, Form::Packed, {Activation::Kind::Clamp, -1, 0.5});
    }
  }
}

TEST(Matmul, EveryShapeOfShallowTile) {
  for (int64_t columns : {1, 8, 12, 16, 17, 24, 25, 32, 35, 40, 41, 48, 56, 64, 72}) {
    expect_product(1, 53, 5, columns, Form::RowMajor, Form::Packed, {Activation::Kind::Clamp, -1, 0.5});
    expect_product(1, 120, 1, columns, Form::RowMajor, Form::Packed, {Activation::Kind::Tanh}, false);
  }
  expect_product(2, 25, 256, 24, Form::RowMajor, Form::RowMajor);
}

TEST(Matmul, RowsThatShareAVectorKeepTheirOwnNan) {
  constexpr int64_t kRows = 24, kColumns = 24;
  const Guarded left(kRows, 1), right(kColumns, 2), out(kRows * kColumns);
  left.data()[2] = NAN;
  left.data()[7] = NAN;
  std::vector<double> expected;
  for (int64_t i = 0; i < out.size(); ++i) expected.push_back(1.0 * left[i / kColumns] * right[i % kColumns]);
  const Gemm product{1,          kRows,    1, kColumns, {left.data(), 1}, nullptr, {right.data(), kColumns}, nullptr,
                     out.data(), kColumns, 0, {}};
  expect_computes(expected, sum_tolerance(1), out, gemm_scratch(kRows, 1),
                  [&](const Workspace& workspace) { multiply(product, workspace); });
}

TEST(Matmul, EveryLayoutOfEitherSide) {
  for (Form left : {Form::RowMajor, Form::ColumnMajor, Form::Spread}) {
    for (Form right : {Form::RowMajor, Form::ColumnMajor, Form::Spread, Form::Packed}) {
      expect_product(2, 37, 45, 70, left, right);
      for (bool has_residual : {true, false}) {
        expect_product(2, 1, 150, 530, left, right, {Activation::Kind::Relu}, has_residual);
        expect_product(2, 530, 150, 1, left, right, {Activation::Kind::Relu}, has_residual);
      }
    }
  }
}

TEST(Matmul, ADeepSumIsActivatedOnce) {
  expect_product(1, 7, 1700, 70, Form::RowMajor, Form::Packed, {Activation::Kind::Relu});
  expect_product(1, 7, 1700, 70, Form::ColumnMajor, Form::RowMajor, {Activation::Kind::Tanh});
  expect_product(1, 40, 8300, 3, Form::ColumnMajor, Form::Packed);
}

TEST(Matmul, ManyRows) { expect_product(1, 601, 24, 80, Form::ColumnMajor, Form::Packed, {Activation::Kind::Tanh}); }

TEST(Matmul, ARowHasTheBitsThatItHasAmongOthers) {
  constexpr int64_t kDepth = 1700, kColumns = 300;
  const Guarded left(2 * kDepth, 1), right(kDepth * kColumns, 2), bias(kColumns, 3), out(2 * kColumns);
  const Scratch size = gemm_scratch(2, kDepth);
  const Guarded scratch(size.per_worker / sizeof(float));
  const auto first_of = [&](int64_t rows) {
    multiply({1,
              rows,
              kDepth,
              kColumns,
              {left.data(), kDepth},
              nullptr,
              {right.data(), kColumns},
              nullptr,
              out.data(),
              kColumns,
              0,
              {bias.data(), nullptr, {}}},
             {nullptr, 1, size, nullptr, reinterpret_cast<std::byte*>(scratch.data())});
    return std::vector<float>(out.data(), out.data() + kColumns);
  };
  on_every_target([&] { EXPECT_EQ(first_of(1), first_of(2)); });
}

void expect_grouped_product(int64_t rows, const std::vector<int64_t>& ends, int64_t columns) {
  constexpr int64_t kDepth = 150;
  const int64_t size = packed_size(kDepth, columns);
  const Guarded left(rows * kDepth, 1), panels(ends.size() * size, 2), out(rows * columns);
  std::vector<double> expected(out.size());
  for (int64_t i = 0; i < ends.back() * columns; ++i) {
    const int64_t row = i / columns, column = i % columns;
    const int64_t group = std::upper_bound(ends.begin(), ends.end(), row) - ends.begin();
    const float* weights = panels.data() + group * size + column / kPanel * kDepth * kPanel + column % kPanel;
    for (int64_t k = 0; k < kDepth; ++k) expected[i] += 1.0 * left[row * kDepth + k] * weights[k * kPanel];
  }
  const Gemm product{1, rows, kDepth, columns, {left.data(), kDepth}, nullptr, {}, nullptr, out.data(), columns, 0, {}};
  const auto multiply_part = [&](Gemm part, int64_t first_panel, const Workspace& thread) {
    part.right_panels = panels.data() + first_panel * kDepth * kPanel;
    multiply(part, thread);
  };
  expect_computes(expected, sum_tolerance(kDepth), out, {},
                  [&](const Workspace& workspace) { multiply_groups(product, ends, multiply_part, workspace); });
}

TEST(Matmul, GroupsOfAnySizeAreSharedOut) {
  for (const int64_t columns : {5, 330}) {
    expect_grouped_product(2, {0, 1, 1, 2, 2}, columns);
    expect_grouped_product(50, {1, 1, 41, 48}, columns);
    expect_grouped_product(3, {0, 0}, columns);
  }
}

template <class T>
void expect_exact_product(T large) {
  constexpr int64_t kRows = 19, kDepth = 5, kColumns = 11;
  std::vector<T> left, right, expected(kRows * kColumns);
  for (int64_t i = 0; i < kRows * kDepth; ++i) left.push_back(large + i);
  for (int64_t i = 0; i < kDepth * kColumns; ++i) right.push_back(i % 7 - 3);
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    for (int64_t k = 0; k < kDepth; ++k)
      expected[i] += left[i / kColumns * kDepth + k] * right[k * kColumns + i % kColumns];
  }
  on_every_target([&] {
    std::vector<T> out(expected.size(), 1);
    multiply_wide(left.data(), right.data(), out.data(), kRows, kDepth, kColumns);
    EXPECT_EQ(out, expected);
  });
}

TEST(Matmul, WideTypesKeepAllTheirDigits) {
  expect_exact_product(0x1p45);
  expect_exact_product(int64_t{1} << 57);
}

TEST(Matmul, EmptySides) {
  expect_product(1, 3, 0, 5, Form::RowMajor, Form::RowMajor);
  expect_product(1, 0, 3, 5, Form::RowMajor, Form::RowMajor);
  expect_product(0, 3, 3, 5, Form::RowMajor, Form::RowMajor);
  expect_product(1, 3, 3, 0, Form::RowMajor, Form::RowMajor);
}

TEST(Matmul, NanAndInfinityStayInTheirRows) {
  const Guarded left({NAN, 1, INFINITY, 1, 1, 1}), right({1, -1, 1, 2}), out(6);
  const Gemm product{1,
                     3,
                     2,
                     2,
                     {left.data(), 2},
                     nullptr,
                     {right.data(), 2},
                     nullptr,
                     out.data(),
                     2,
                     0,
                     {nullptr, nullptr, {Activation::Kind::Relu}}};
  expect_computes({NAN, NAN, INFINITY, 0, 2, 1}, 0, out, gemm_scratch(3, 2),
                  [&](const Workspace& workspace) { multiply(product, workspace); });
}

}  // namespace
}  // namespace rushlight::compute
