#include "runtime/kernels/loops/elements.h"

namespace rushlight::kernels {
namespace {

int kind_of(DType dtype) {
  if (kComplex.has(dtype)) return 3;
  if (kFloats.has(dtype)) return 2;
  return dtype == DType::Bool ? 0 : 1;
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (kComplex.has(a) || kComplex.has(b)) return complex_type(promote_types(real_type(a), real_type(b)));
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (element_size(a) != element_size(b)) return element_size(a) > element_size(b) ? a : b;
  // Neither of uint8 and int8, or of float16 and bfloat16, can hold the other.
  return kFloats.has(a) ? DType::Float32 : DType::Int16;
}

bool can_cast(DType from, DType to) { return kind_of(from) <= kind_of(to); }

DType real_type(DType dtype) {
  if (!kComplex.has(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}

DType complex_type(DType dtype) { return real_type(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64; }

}  // namespace rushlight::kernels
