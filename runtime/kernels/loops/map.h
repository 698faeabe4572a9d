#pragma once

#include <tuple>
#include <utility>

#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/vectorized.h"

// The element-wise loop. An operator is a functor over one element of each operand; the driver broadcasts,
// promotes, converts and shares out the work, and hands the functor consecutive elements of a compute type.
namespace rushlight::kernels {

inline constexpr size_t kMaxInputs = 5;

// A functor derives from this and overrides what differs. Its operator() is a template over the compute type T.
// It returns T, or bool, or the real or complex counterpart of T.
//
// It may also have `static void float_row(float* out, const float* const* in, int64_t n)`, to use SIMD code, and
// likewise `double_row(double* out, const double* x, int64_t n)`.
struct Elementwise {
  // What the operands may be promoted to.
  static constexpr DTypeSet kDTypes = kAllDTypes;
  // How many operands take part in promotion. The rest are parameters, such as a slope.
  static constexpr int kPromoted = 5;
  // Integers and bools are promoted to float32.
  static constexpr bool kToFloat = false;
  // Beside a 16-bit float tensor, a number or a 0-d tensor keeps float32's precision and range.
  static constexpr bool kPreciseScalars = false;
  // These are computed as they are, and not widened: any of bool, complex64 and the narrow integers.
  static constexpr DTypeSet kUnwidened = {};
  // The last operand arrives as Bool, whatever the others are.
  static constexpr bool kMasked = false;
  // On integers, a zero in the second operand is an error.
  static constexpr bool kDivides = false;
  // About how many additions an element may take, where that is so many that a run could not be stopped in time.
  static constexpr int kCost = 1;
};

// Returns false on division by zero.
using MapRow = bool (*)(void* out, const void* const* in, int64_t n);

// A functor with its types erased.
struct MapRules {
  struct Variant {
    DType input;
    DType result;
    MapRow row;  // Null if the functor is not made for this input.
  };
  DTypeSet dtypes;
  int promoted;
  bool to_float;
  bool precise_scalars;
  bool masked;
  int cost;
  Variant variants[10];
};

// A tensor or a number.
class Operand {
 public:
  Operand() = default;
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(const Value& value) : tensor_(value.is_tensor() ? &value.tensor() : nullptr), number_(value) {}
  Operand(double number) : number_(Value::of_double(number)) {}

  const Tensor* tensor() const { return tensor_; }
  const Value& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Value number_;
};

// torch.result_type: tensors with axes count most, then 0-d tensors, then numbers.
DType result_type(Span<const Operand> operands);

// Sizes `out` for the result, and computes it.
Status map(const Job& job, const MapRules& rules, Tensor& out, Span<const Operand> operands);
// The same over all of the job's arguments, of which the last is the output.
Status map_arguments(const Job& job, const MapRules& rules);
// The same for a function that is known only at run time, and costs about `weight` additions. All is cast to float32.
Status map_floats(const Job& job, Tensor& out, Span<const Operand> operands, int64_t weight,
                  FunctionRef<void(float* out, const float* const* in, int64_t n)> row);

namespace map_internal {

template <class F, class T, size_t kArity, size_t kIndex>
using Input = std::conditional_t<F::kMasked && kIndex + 1 == kArity, Bool, T>;

template <class F, class T, size_t... kIndex>
auto result_of(std::index_sequence<kIndex...>) -> decltype(F()(Input<F, T, sizeof...(kIndex), kIndex>()...));

template <class F, class T, size_t kArity = 1, class = void>
struct Shape : Shape<F, T, kArity + 1> {};
template <class F, class T, size_t kArity>
struct Shape<F, T, kArity, std::void_t<decltype(result_of<F, T>(std::make_index_sequence<kArity>()))>> {
  using Indices = std::make_index_sequence<kArity>;
  using Returned = decltype(result_of<F, T>(Indices()));
  using Result = std::conditional_t<std::is_same_v<Returned, bool>, Bool, Returned>;
};

template <class F, class = void>
inline constexpr bool kHasFloatRow = false;
template <class F>
inline constexpr bool kHasFloatRow<F, std::void_t<decltype(&F::float_row)>> = true;

template <class F, class = void>
inline constexpr bool kHasDoubleRow = false;
template <class F>
inline constexpr bool kHasDoubleRow<F, std::void_t<decltype(&F::double_row)>> = true;

// Compilers vectorize loops over plain bytes more readily than over structs.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, Bool>, uint8_t, T>;

template <class F, class T, class... Inputs>
void apply(void* out, int64_t n, const Stored<Inputs>*... in) {
  auto* results = static_cast<Stored<typename Shape<F, T>::Result>*>(out);
  const auto loop = [=] {
#pragma omp simd
    for (int64_t i = 0; i < n; ++i) results[i] = F()(Inputs(in[i])...);
  };
  // The rarest type is not worth the bytes of a second loop.
  if constexpr (!std::is_same_v<T, Complex>) {
    vectorized<kIsComplex<T>>(loop);
  } else {
    loop();
  }
}

template <class F, class T, size_t... kIndex>
void unpack(void* out, const void* const* in, int64_t n, std::index_sequence<kIndex...> /*indices*/) {
  if constexpr (std::is_same_v<T, float> && kHasFloatRow<F>) {
    const float* const rows[] = {static_cast<const float*>(in[kIndex])...};
    F::float_row(static_cast<float*>(out), rows, n);
  } else if constexpr (std::is_same_v<T, double> && kHasDoubleRow<F>) {
    F::double_row(static_cast<double*>(out), static_cast<const double*>(in[kIndex])..., n);
  } else {
    apply<F, T, Input<F, T, sizeof...(kIndex), kIndex>...>(
        out, n, static_cast<const Stored<Input<F, T, sizeof...(kIndex), kIndex>>*>(in[kIndex])...);
  }
}

template <class F, class T>
bool row(void* out, const void* const* in, int64_t n) {
  if constexpr (F::kDivides && kIsInteger<T>) {
    const T* divisors = static_cast<const T*>(in[1]);
    for (int64_t i = 0; i < n; ++i) {
      // One at a time, in case writing a result changes a later divisor.
      if (divisors[i] == 0) return false;
      static_cast<T*>(out)[i] = F()(static_cast<const T*>(in[0])[i], divisors[i]);
    }
  } else {
    unpack<F, T>(out, in, n, typename Shape<F, T>::Indices());
  }
  return true;
}

template <class F, class T>
constexpr MapRules::Variant variant() {
  constexpr bool kIntegral = kIntegrals.has(kDTypeOf<T>);
  if constexpr (!F::kDTypes.has(kDTypeOf<T>) || (kIntegral && F::kToFloat) ||
                !(kComputed | F::kUnwidened).has(kDTypeOf<T>)) {
    return {kDTypeOf<T>, kDTypeOf<T>, nullptr};
  } else {
    return {kDTypeOf<T>, kDTypeOf<typename Shape<F, T>::Result>, row<F, T>};
  }
}

template <class F>
inline constexpr MapRules kRules = {
    F::kDTypes,
    F::kPromoted,
    F::kToFloat,
    F::kPreciseScalars,
    F::kMasked,
    F::kCost,
    {variant<F, float>(), variant<F, int64_t>(), variant<F, Bool>(), variant<F, double>(), variant<F, Complex>(),
     variant<F, int32_t>(), variant<F, int16_t>(), variant<F, int8_t>(), variant<F, uint8_t>(),
     variant<F, std::complex<float>>()}};

}  // namespace map_internal

template <class F>
Status map(const Job& job, Tensor& out, std::initializer_list<Operand> operands) {
  return map(job, map_internal::kRules<F>, out, {operands.begin(), operands.size()});
}

template <class F>
Status map_arguments(Job& job) {
  return map_arguments(job, map_internal::kRules<F>);
}

// The table row of an operator whose arguments are the functor's operands, in order, and then `out`.
template <class F>
constexpr Operator map_op(const char* name, const char* signature) {
  return op<map_arguments<F>>(name, signature, F::kDTypes);
}

}  // namespace rushlight::kernels
