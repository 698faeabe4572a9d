// Element-wise operators that compare, or choose by a comparison.

#include <cmath>
#include <functional>

#include "runtime/kernels/aten/shared/functors.h"
#include "runtime/kernels/loops/copy.h"

namespace rushlight::kernels {
namespace {

using compute::Binary;

template <class Relation, const DTypeSet& kAccepted = kReals>
struct Compare : Unwidened<Takes<kAccepted>> {
  template <class T>
  bool operator()(T a, T b) const {
    return Relation()(a, b);
  }
};

using Eq = Compare<std::equal_to<>, kAllDTypes>;
using Ne = Compare<std::not_equal_to<>, kAllDTypes>;
using Lt = Compare<std::less<>>;
using Le = Compare<std::less_equal<>>;
using Gt = Compare<std::greater<>>;
using Ge = Compare<std::greater_equal<>>;

struct IsNan : Elementwise {
  template <class T>
  bool operator()(T x) const {
    return is_nan(x);
  }
};

struct IsInf : Elementwise {
  template <class T>
  bool operator()(T x) const {
    if constexpr (kIsComplex<T>) {
      return std::isinf(x.real()) || std::isinf(x.imag());
    } else {
      return kIsFloat<T> && (x == kTop<T> || x == kBottom<T>);
    }
  }
};

struct SignBit : Takes<kReals> {
  template <class T>
  bool operator()(T x) const {
    if constexpr (std::is_same_v<T, float>) return bit_cast<int32_t>(x) < 0;  // This vectorizes.
    return std::signbit(x);
  }
};

RL_FUNCTOR(Maximum, (T a, T b), larger(a, b), WithRow<Binary::Max, Unwidened<Takes<kReals>>>);
RL_FUNCTOR(Minimum, (T a, T b), smaller(a, b), WithRow<Binary::Min, Unwidened<Takes<kReals>>>);

// The upper bound wins if the two cross.
RL_FUNCTOR(Clamp, (T x, T low, T high), smaller(larger(x, low), high), Unwidened<Takes<kReals>>);

Status clamp(Job& job) {
  RL_CHECK(job.has(1) || job.has(2), "min and max cannot both be None");
  if (!job.has(2)) return map<Maximum>(job, job.out(), {job[0], job[1]});
  if (!job.has(1)) return map<Minimum>(job, job.out(), {job[0], job[2]});
  return map_arguments<Clamp>(job);
}

// Unlike in `clamp`, the bounds take the tensor's dtype.
struct HardTanh : Clamp {
  static constexpr DTypeSet kUnwidened = {};
  static constexpr int kPromoted = 1;
};

struct Choose : Unwidened<Elementwise> {
  static constexpr int kPromoted = 2;
  static constexpr bool kMasked = true;
  template <class T>
  T operator()(T if_true, T if_false, Bool condition) const {
    return condition ? if_true : if_false;
  }
};

Status where(Job& job) {
  RL_TRY(check_dtype(job.tensor(0), {DType::Bool, DType::UInt8}));
  return map<Choose>(job, job.out(), {job[1], job[2], job[0]});
}

Status masked_fill(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_dtype(job.tensor(1), kBools));
  RL_TRY(check_fits(job[2], x.dtype()));
  return map<Choose>(job, job.out(), {Number(job[2], x.dtype()).tensor(), x, job[1]});
}

constexpr Operator kRows[] = {
    op<clamp>("aten::clamp.Tensor_out", "TT?T?O", kReals),
    op<clamp>("aten::clamp.out", "Tn?n?O", kReals),
    map_op<Eq>("aten::eq.Scalar_out", "TnO"),
    map_op<Eq>("aten::eq.Tensor_out", "TTO"),
    map_op<Ge>("aten::ge.Scalar_out", "TnO"),
    map_op<Ge>("aten::ge.Tensor_out", "TTO"),
    map_op<Gt>("aten::gt.Scalar_out", "TnO"),
    map_op<Gt>("aten::gt.Tensor_out", "TTO"),
    map_op<HardTanh>("aten::hardtanh.out", "TnnO"),
    map_op<IsInf>("aten::isinf.out", "TO"),
    map_op<IsNan>("aten::isnan.out", "TO"),
    map_op<Le>("aten::le.Scalar_out", "TnO"),
    map_op<Le>("aten::le.Tensor_out", "TTO"),
    map_op<Lt>("aten::lt.Scalar_out", "TnO"),
    map_op<Lt>("aten::lt.Tensor_out", "TTO"),
    op<masked_fill>("aten::masked_fill.Scalar_out", "TTnO"),
    map_op<Maximum>("aten::maximum.out", "TTO"),
    map_op<Minimum>("aten::minimum.out", "TTO"),
    map_op<Ne>("aten::ne.Scalar_out", "TnO"),
    map_op<Ne>("aten::ne.Tensor_out", "TTO"),
    map_op<SignBit>("aten::signbit.out", "TO"),
    op<where>("aten::where.self_out", "TTTO"),
};

}  // namespace

extern constexpr Span<const Operator> kComparisonOps = selected<kRows>();

}  // namespace rushlight::kernels
