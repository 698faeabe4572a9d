#include "runtime/backends/xnnpack/constant.h"

#include "runtime/compute/gemm/gemm.h"
#include "runtime/core/tensor.h"
#include "runtime/kernels/loops/half.h"
#include "runtime/loader/flatbuffer.h"

namespace rushlight::xnnpack {
namespace {

template <class T>
T item(Bytes bytes, int64_t index) {
  return number_at<T>(bytes, static_cast<size_t>(index) * sizeof(T));
}

// 0 for a datatype that no constant can have.
int bits_of(Datatype datatype) {
  switch (datatype) {
    case Datatype::FP32:
    case Datatype::QINT32:
    case Datatype::QCINT32:
      return 32;
    case Datatype::FP16:
    case Datatype::BF16:
      return 16;
    case Datatype::QINT8:
    case Datatype::QUINT8:
    case Datatype::QCINT8:
      return 8;
    case Datatype::QCINT4:
    case Datatype::QBINT4:
      return 4;
    default:
      return 0;
  }
}

}  // namespace

float Scales::at(int64_t element) const {
  if (table.empty()) return only;
  const int64_t index = element / run % count;
  return table_is_bfloat16 ? item<kernels::BFloat16>(table, index) : item<float>(table, index);
}

Result<Constant> Constant::of(Datatype datatype, const Dims& sizes, Bytes bytes, const Scales& scales) {
  const int bits = bits_of(datatype);
  RL_REQUIRE(bits != 0, InvalidProgram, "a constant cannot be {}", EnumNameDatatype(datatype));
  RL_ASSIGN(const int64_t numel, checked_numel(sizes));
  const int64_t row_length = sizes.empty() ? 1 : sizes.back();
  const auto needed = static_cast<uint64_t>(numel / row_length * ((row_length * bits + 7) / 8));
  RL_REQUIRE(bytes.size() >= needed, InvalidProgram, "a constant of {}{} takes {} bytes, but there are {}",
             EnumNameDatatype(datatype), sizes, needed, bytes.size());
  return Constant(datatype, row_length, bytes, scales);
}

const float* Constant::floats() const {
  const bool usable = datatype_ == Datatype::FP32 && is_aligned(bytes_.data(), sizeof(float));
  return usable ? reinterpret_cast<const float*>(bytes_.data()) : nullptr;
}

void Constant::read(const Block& block, float* out, int64_t stride) const {
  if (const float* elements = floats()) {
    compute::copy_matrix({elements + block.first, block.row_stride, block.column_stride}, block.rows, block.columns,
                         out, stride);
    return;
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t column = 0; column < block.columns; ++column) {
      out[row * stride + column] = at(block.first + row * block.row_stride + column * block.column_stride);
    }
  }
}

int32_t Constant::stored(int64_t element) const {
  if (datatype_ == Datatype::QUINT8) return item<uint8_t>(bytes_, element);
  if (bits_of(datatype_) == 8) return item<int8_t>(bytes_, element);
  if (bits_of(datatype_) == 32) return item<int32_t>(bytes_, element);
  // Stored plus 8, with the even column in the low half of a byte.
  const int64_t half = row_length_ % 2 == 0 ? element : element + element / row_length_;
  return (item<uint8_t>(bytes_, half / 2) >> half % 2 * 4 & 15) - 8;
}

float Constant::at(int64_t element) const {
  if (datatype_ == Datatype::FP32) return item<float>(bytes_, element);
  if (datatype_ == Datatype::FP16) return item<kernels::Float16>(bytes_, element);
  if (datatype_ == Datatype::BF16) return item<kernels::BFloat16>(bytes_, element);
  return static_cast<float>(int64_t{stored(element)} - scales_.zero_point) * scales_.at(element);
}

}  // namespace rushlight::xnnpack
