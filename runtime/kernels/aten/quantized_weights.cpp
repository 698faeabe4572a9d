// The quantized_decomposed operators that read a matrix of integers, with scales for its rows or for groups in them.

#include <algorithm>
#include <numeric>

#include "runtime/kernels/loops/arguments.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

// How many numbers of a row are decoded at a time.
constexpr int64_t kRun = kBlockBytes / sizeof(float);

struct MatrixArguments : NamedArguments {
  const Tensor& stored = read.tensor();
  const Tensor& scales = read.tensor();
  const Tensor* zero_points = read.optional_tensor();
};

class QuantizedMatrix {
 public:
  static Result<QuantizedMatrix> of(const MatrixArguments& args, int bits) {
    const Tensor& stored = args.stored;
    const Tensor& scales = args.scales;
    RL_TRY(check_dtype(stored, bits == 8 ? DTypeSet{DType::Int8, DType::UInt8} : DTypeSet{DType::UInt8}));
    RL_TRY(check_rank(stored, 2, 2));
    RL_TRY(check_dtype(scales, kFloats));
    RL_TRY(check_rank(scales, 1, 2));
    const QuantizedMatrix matrix(stored, scales, args.zero_points, bits);
    RL_CHECK(scales.size(0) == stored.size(0) && matrix.groups() > 0, "{} cannot be the scales of {}", scales, stored);
    if (args.zero_points != nullptr) {
      RL_TRY(check_dtype(*args.zero_points, kRealNumbers));
      RL_TRY(check_sizes(*args.zero_points, scales.sizes()));
    }
    return matrix;
  }

  int64_t rows() const { return stored_.size(0); }
  int64_t columns() const { return stored_.size(1) * (8 / bits_); }
  DType scale_dtype() const { return scales_.dtype(); }

  // Calls visit(column, reals, count) for the runs of one row, from column `begin` up to `end`.
  template <class Visit>
  void for_each_run(int64_t row, int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t group_size = divide_up(columns(), groups());
    float reals[kRun];
    for (int64_t column = begin, count = 0; column < end; column += count) {
      const int64_t group = column / group_size;
      count = std::min({kRun, end - column, (group + 1) * group_size - column});
      const float scale = parameter(scales_, row, group);
      const float zero_point = zero_points_ != nullptr ? parameter(*zero_points_, row, group) : 0;
      for (int64_t i = 0; i < count; ++i) reals[i] = (static_cast<float>(at(row, column + i)) - zero_point) * scale;
      visit(column, reals, count);
    }
  }

 private:
  QuantizedMatrix(const Tensor& stored, const Tensor& scales, const Tensor* zero_points, int bits)
      : stored_(stored), scales_(scales), zero_points_(zero_points), bits_(bits) {}

  int64_t groups() const { return scales_.rank() == 2 ? scales_.size(1) : 1; }
  static float parameter(const Tensor& table, int64_t row, int64_t group) {
    return element_at<float>(table, row * table.stride(0) + (table.rank() == 2 ? group * table.stride(1) : 0));
  }

  int at(int64_t row, int64_t column) const {
    const auto byte = [&](int64_t i) {
      return stored_.data<uint8_t>()[row * stored_.stride(0) + i * stored_.stride(1)];
    };
    // Narrow numbers are stored with an offset. The first of a byte is highest if it has two, and lowest if four.
    if (bits_ == 4) return (byte(column / 2) >> (column % 2 == 0 ? 4 : 0) & 15) - 8;
    if (bits_ == 2) return (byte(column / 4) >> (column % 4 * 2) & 3) - 2;
    return stored_.dtype() == DType::Int8 ? static_cast<int8_t>(byte(column)) : byte(column);
  }

  const Tensor& stored_;
  const Tensor& scales_;
  const Tensor* zero_points_;
  int bits_;
};

// An overload that takes no dtype has its output in that place.
Result<DType> result_dtype(const Value& asked, DType otherwise) {
  if (!asked.is_number()) return otherwise;
  RL_CHECK(kFloats.has_code(asked.to_int()), "the result must be floating point, got dtype code {}", asked);
  return static_cast<DType>(asked.to_int());
}

// Some consecutive elements of a row of a matrix.
Plane run_of(const Tensor& matrix, int64_t row, int64_t column) {
  const Tensor start = narrow(select(matrix, 0, row), 0, column, 1);
  return {start.data(), matrix.dtype(), 0, matrix.stride(1)};
}

struct Embedding : NamedArguments {
  MatrixArguments table{read};
  int64_t unused_limits[2] = {read.integer(), read.integer()};
  const Tensor& indices = read.tensor();
  const Value& dtype = read.value();
};

struct Product : NamedArguments {
  const Tensor& input = read.tensor();
  MatrixArguments weight{read};
  const Value& dtype = read.value();
};

template <int kBits>
Status embedding(Job& job, const Embedding& args) {
  RL_ASSIGN(const QuantizedMatrix table, QuantizedMatrix::of(args.table, kBits));
  const Tensor& indices = args.indices;
  RL_TRY(check_dtype(indices, kIndices));
  RL_TRY(check_rank(indices, 0, kMaxRank - 1));
  RL_ASSIGN(const DType dtype, result_dtype(args.dtype, table.scale_dtype()));
  Dims sizes = indices.sizes();
  sizes.push_back(table.columns());
  RL_TRY(job.shape(job.out(), dtype, sizes));
  if (job.is_shape_inference() || job.out().numel() == 0) return {};
  const std::optional<Tensor> rows = reshape(job.out(), {indices.numel(), table.columns()});
  RL_CHECK(rows, "the output cannot be in dim order {}", job.out().dim_order());
  for (int64_t i = 0; i < indices.numel(); ++i) {
    int64_t offset = 0;
    int64_t rest = i;
    for (int axis = indices.rank() - 1; axis >= 0; rest /= indices.size(axis--)) {
      offset += rest % indices.size(axis) * indices.stride(axis);
    }
    const auto row = element_at<int64_t>(indices, offset);
    RL_CHECK(0 <= row && row < table.rows(), "index {} is outside a table of {} rows", row, table.rows());
    table.for_each_run(row, 0, table.columns(), [&](int64_t column, float* reals, int64_t count) {
      convert(run_of(*rows, i, column), {reals, DType::Float32, 0, 1}, {1, count});
    });
  }
  return {};
}

// Checks the input against a weight of [depth, columns], and sizes the output.
Status shape_product(const Job& job, const Product& args, int64_t depth, int64_t columns) {
  const Tensor& x = args.input;
  RL_TRY(check_dtype(x, kFloats));
  RL_TRY(check_rank(x, 2, 2));
  RL_CHECK(x.size(1) == depth, "cannot multiply {} by a matrix of {} rows", x, depth);
  RL_ASSIGN(const DType dtype, result_dtype(args.dtype, x.dtype()));
  return job.shape(job.out(), dtype, {x.size(0), columns});
}

// The weight is [outputs, inputs].
Status mixed_linear(Job& job, const Product& args) {
  RL_ASSIGN(const QuantizedMatrix weight, QuantizedMatrix::of(args.weight, 8));
  RL_TRY(shape_product(job, args, weight.columns(), weight.rows()));
  job.parallel_for(job.out().numel(), weight.columns(), [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t i = begin; i < end; ++i) {
      double sum = 0;
      weight.for_each_run(
          i % weight.rows(), 0, weight.columns(), [&](int64_t column, const float* reals, int64_t count) {
            float factors[kRun];
            convert({factors, DType::Float32, 0, 1}, run_of(args.input, i / weight.rows(), column), {1, count});
            sum = std::inner_product(reals, reals + count, factors, sum);
          });
      convert(run_of(job.out(), i / weight.rows(), i % weight.rows()), {&sum, DType::Float64, 0, 1}, {1, 1});
    }
  });
  return {};
}

// The weight is [inputs, outputs], so each input has its scale.
Status mixed_mm(Job& job, const Product& args) {
  RL_ASSIGN(const QuantizedMatrix weight, QuantizedMatrix::of(args.weight, 8));
  RL_TRY(shape_product(job, args, weight.rows(), weight.columns()));
  const Tensor& x = args.input;
  const int64_t runs = divide_up(weight.columns(), kRun);
  job.parallel_for(x.size(0) * runs, weight.rows() * kRun, [&](int64_t begin, int64_t end, Worker&) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / runs;
      const int64_t first = task % runs * kRun;
      const int64_t last = std::min(first + kRun, weight.columns());
      float sums[kRun] = {};
      for (int64_t k = 0; k < weight.rows(); ++k) {
        const auto factor = element_at<float>(x, row * x.stride(0) + k * x.stride(1));
        weight.for_each_run(k, first, last, [&](int64_t column, const float* reals, int64_t count) {
          for (int64_t i = 0; i < count; ++i) sums[column - first + i] += factor * reals[i];
        });
      }
      convert(run_of(job.out(), row, first), {sums, DType::Float32, 0, 1}, {1, last - first});
    }
  });
  return {};
}

constexpr Operator kRows[] = {
    op<with_arguments<embedding<2>>>("quantized_decomposed::embedding_2bit.dtype_out", "TTT?nnTn?O", kRealNumbers),
    op<with_arguments<embedding<2>>>("quantized_decomposed::embedding_2bit.out", "TTT?nnTO", kRealNumbers),
    op<with_arguments<embedding<4>>>("quantized_decomposed::embedding_4bit.dtype_out", "TTT?nnTn?O", kRealNumbers),
    op<with_arguments<embedding<4>>>("quantized_decomposed::embedding_4bit.out", "TTT?nnTO", kRealNumbers),
    op<with_arguments<embedding<8>>>("quantized_decomposed::embedding_byte.dtype_out", "TTT?nnTn?O", kRealNumbers),
    op<with_arguments<embedding<8>>>("quantized_decomposed::embedding_byte.out", "TTT?nnTO", kRealNumbers),
    op<with_arguments<mixed_linear>>("quantized_decomposed::mixed_linear.out", "TTTT?n?O", kRealNumbers),
    op<with_arguments<mixed_mm>>("quantized_decomposed::mixed_mm.out", "TTTT?O", kRealNumbers),
};

}  // namespace

extern constexpr Span<const Operator> kQuantizedWeightOps = selected<kRows>();

}  // namespace rushlight::kernels
