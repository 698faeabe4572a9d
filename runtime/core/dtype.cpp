#include "runtime/core/dtype.h"

#include <array>

namespace rushlight {
namespace {

struct Row {
  char name[11];
  uint8_t size;
};

// By code. The gaps are PyTorch's complex32, and its quantized and 8-bit types.
constexpr std::array<Row, 32> kRows = [] {
  std::array<Row, 32> rows = {};
  const auto set = [&](DType dtype, Row row) { rows[static_cast<int>(dtype)] = row; };
  set(DType::Bool, {"bool", 1});
  set(DType::UInt8, {"uint8", 1});
  set(DType::UInt16, {"uint16", 2});
  set(DType::UInt32, {"uint32", 4});
  set(DType::UInt64, {"uint64", 8});
  set(DType::Int8, {"int8", 1});
  set(DType::Int16, {"int16", 2});
  set(DType::Int32, {"int32", 4});
  set(DType::Int64, {"int64", 8});
  set(DType::Float16, {"float16", 2});
  set(DType::BFloat16, {"bfloat16", 2});
  set(DType::Float32, {"float32", 4});
  set(DType::Float64, {"float64", 8});
  set(DType::Complex64, {"complex64", 8});
  set(DType::Complex128, {"complex128", 16});
  return rows;
}();

}  // namespace

size_t element_size(DType dtype) { return kRows[static_cast<int>(dtype)].size; }

const char* dtype_name(DType dtype) {
  return kAllDTypes.has(dtype) ? kRows[static_cast<int>(dtype)].name : "an unknown dtype";
}

}  // namespace rushlight
