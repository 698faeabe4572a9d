// Element-wise operators on truth values and on bits.

#include <cstdint>
#include <functional>

#include "runtime/kernels/aten/shared/functors.h"

namespace rushlight::kernels {
namespace {

struct Logical : Elementwise {
  static constexpr DTypeSet kUnwidened = kIntegrals;
};

template <class T>
bool is_true(T x) {
  return cast<Bool>(x);
}

struct LogicalNot : Logical {
  template <class T>
  bool operator()(T x) const {
    return !is_true(x);
  }
};

template <class Bits>
struct LogicalPair : Logical {
  template <class T>
  bool operator()(T a, T b) const {
    return Bits()(int{is_true(a)}, int{is_true(b)}) != 0;
  }
};

struct Bitwise : Takes<kIntegrals> {
  static constexpr DTypeSet kUnwidened = kIntegrals;
};

struct BitwiseNot : Bitwise {
  template <class T>
  T operator()(T x) const {
    if constexpr (kIsInteger<T>) {
      return static_cast<T>(~x);
    } else {
      return !x;
    }
  }
};

template <class Bits>
RL_FUNCTOR(BitwisePair, (T a, T b), static_cast<T>(Bits()(a, b)), Bitwise);

// A shift that is negative or too long moves every bit out.
template <bool kLeft>
struct Shift : Unwidened<Takes<kIntegers>> {
  template <class T>
  T operator()(T x, T bits) const {
    using Unsigned = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    constexpr Unsigned kBits = 8 * sizeof(Unsigned);
    const auto count = static_cast<Unsigned>(bits);  // NOLINT(bugprone-signed-char-misuse): a negative one is too long.
    if (kLeft) return static_cast<T>(count < kBits ? static_cast<Unsigned>(x) << count : 0);
    return static_cast<T>(x >> (count < kBits ? count : kBits - 1));
  }
};
using ShiftLeft = Shift<true>;
using ShiftRight = Shift<false>;

constexpr Operator kRows[] = {
    map_op<BitwisePair<std::bit_and<>>>("aten::bitwise_and.Scalar_out", "TnO"),
    map_op<BitwisePair<std::bit_and<>>>("aten::bitwise_and.Tensor_out", "TTO"),
    map_op<ShiftLeft>("aten::bitwise_left_shift.Scalar_Tensor_out", "nTO"),
    map_op<ShiftLeft>("aten::bitwise_left_shift.Tensor_Scalar_out", "TnO"),
    map_op<ShiftLeft>("aten::bitwise_left_shift.Tensor_out", "TTO"),
    map_op<BitwiseNot>("aten::bitwise_not.out", "TO"),
    map_op<BitwisePair<std::bit_or<>>>("aten::bitwise_or.Scalar_out", "TnO"),
    map_op<BitwisePair<std::bit_or<>>>("aten::bitwise_or.Tensor_out", "TTO"),
    map_op<ShiftRight>("aten::bitwise_right_shift.Scalar_Tensor_out", "nTO"),
    map_op<ShiftRight>("aten::bitwise_right_shift.Tensor_Scalar_out", "TnO"),
    map_op<ShiftRight>("aten::bitwise_right_shift.Tensor_out", "TTO"),
    map_op<BitwisePair<std::bit_xor<>>>("aten::bitwise_xor.Scalar_out", "TnO"),
    map_op<BitwisePair<std::bit_xor<>>>("aten::bitwise_xor.Tensor_out", "TTO"),
    map_op<LogicalPair<std::bit_and<>>>("aten::logical_and.out", "TTO"),
    map_op<LogicalNot>("aten::logical_not.out", "TO"),
    map_op<LogicalPair<std::bit_or<>>>("aten::logical_or.out", "TTO"),
    map_op<LogicalPair<std::bit_xor<>>>("aten::logical_xor.out", "TTO"),
};

}  // namespace

extern constexpr Span<const Operator> kLogicOps = selected<kRows>();

}  // namespace rushlight::kernels
