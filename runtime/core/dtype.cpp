#include "runtime/core/dtype.h"

namespace rushlight {
namespace {

struct Row {
  const char* name;
  size_t size;
};

// By code. The gaps are PyTorch's complex32 and its quantized types.
constexpr Row kRows[] = {
    {"uint8", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"float16", 2},
    {"float32", 4},
    {"float64", 8},
    {},
    {"complex64", 8},
    {"complex128", 16},
    {"bool", 1},
    {},
    {},
    {},
    {"bfloat16", 2},
};

}  // namespace

size_t element_size(DType dtype) { return kRows[static_cast<int>(dtype)].size; }

const char* dtype_name(DType dtype) {
  return kAllDTypes.has(dtype) ? kRows[static_cast<int>(dtype)].name : "an unknown dtype";
}

}  // namespace rushlight
