#pragma once

#include <new>

#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/plane.h"
#include "runtime/kernels/loops/vectorized.h"

// The loop that folds some axes of a tensor away. The order in which elements meet depends on sizes and strides
// alone, never on the number of threads.
namespace rushlight::kernels {

struct Folding {
  int64_t count;     // How many elements go into each result.
  double parameter;  // The operator's own, such as a norm's order.
};

// An accumulator is a small class template over the compute type T, which starts empty and has:
//
//   void add(T x, int64_t position, const Folding&);
//   void merge(const Accumulator& later, const Folding&);
//   auto result(const Folding&) const;
//
// It may also have `second_result`, for a second output, and `add_row(const T* x, int64_t n, int64_t position,
// const Folding&)`, to take a long row of some types with SIMD code.
struct Accumulator {
  // Set if `position` must be the element's place in logical order.
  static constexpr bool kOrdered = false;
};

// An accumulator with its types erased. Each function works on an array of them.
struct Reducer {
  static constexpr size_t kMaxStateBytes = 48;

  DType input;
  DType results[2];
  bool ordered;
  void (*start)(void* states, int64_t count);
  // Row i of `x` goes to state i. Either its rows or its columns are consecutive.
  void (*add)(void* states, const Plane& x, Extent extent, int64_t position, const Folding& folding);
  void (*merge)(void* state, const void* later, const Folding& folding);
  void (*finish)(const void* states, int64_t count, const Folding& folding, void* first, void* second);
};

struct Reduction {
  const Tensor& input;
  Axes axes;
  DType dtype;  // The elements are cast to this first.
  // The outputs have their sizes already, with or without the folded axes. The second may be null.
  const Tensor& out;
  const Tensor* second_out = nullptr;
  double parameter = 0;
};

Dims reduced_sizes(const Tensor& x, Axes axes, bool keepdim);
void reduce(const Job& job, const Reducer& reducer, const Reduction& reduction);

namespace reduce_internal {

template <class A, class T, class = void>
inline constexpr bool kAddsRows = false;
template <class A, class T>
inline constexpr bool kAddsRows<A, T, decltype(A().add_row(static_cast<const T*>(nullptr), 0, 0, {}))> = true;

template <class A, class = void>
inline constexpr bool kHasSecond = false;
template <class A>
inline constexpr bool kHasSecond<A, std::void_t<decltype(&A::second_result)>> = true;

template <class A>
auto second_result(const A& state, const Folding& folding) {
  if constexpr (kHasSecond<A>) {
    return state.second_result(folding);
  } else {
    return Bool(false);
  }
}

template <class A, class T>
struct Loops {
  static_assert(sizeof(A) <= Reducer::kMaxStateBytes);
  using First = decltype(A().result({}));
  using Second = decltype(second_result(A(), {}));

  static void start(void* states, int64_t count) {
    for (int64_t i = 0; i < count; ++i) new (static_cast<A*>(states) + i) A();
  }

  // Element i of each of `count` columns, which start `apart` apart, goes to state i.
  [[gnu::noinline]] static void add_columns(A* states, int64_t rows, const T* x, int64_t apart, int64_t count,
                                            int64_t position, const Folding& folding) {
    vectorized<kIsComplex<T>>([=, &folding] {
      for (int64_t j = 0; j < count; ++j) {
#pragma omp simd
        for (int64_t i = 0; i < rows; ++i) states[i].add(x[j * apart + i], position + j, folding);
      }
    });
  }

  static void add_row(A& state, const T* x, int64_t n, int64_t position, const Folding& folding) {
    int64_t done = 0;
    if constexpr (kAddsRows<A, T>) {
      constexpr int64_t kLongRow = 16;
      if (n >= kLongRow) return state.add_row(x, n, position, folding);
    } else if constexpr (!A::kOrdered) {
      // Several states take turns, so that no step waits for the one before it.
      constexpr int64_t kTurns = 64;
      if (n >= 4 * kTurns) {
        A parts[kTurns];
        add_columns(parts, kTurns, x, kTurns, n / kTurns, position, folding);
        for (const A& part : parts) state.merge(part, folding);
        done = n - n % kTurns;
      }
    }
    A local = state;
    for (int64_t i = done; i < n; ++i) local.add(x[i], position + i, folding);
    state = local;
  }

  static void add(void* erased, const Plane& x, Extent extent, int64_t position, const Folding& folding) {
    A* states = static_cast<A*>(erased);
    if (x.stride != 1)
      return add_columns(states, extent.rows, x.row<T>(0), x.stride, extent.columns, position, folding);
    for (int64_t i = 0; i < extent.rows; ++i) add_row(states[i], x.row<T>(i), extent.columns, position, folding);
  }

  static void merge(void* state, const void* later, const Folding& folding) {
    static_cast<A*>(state)->merge(*static_cast<const A*>(later), folding);
  }

  static void finish(const void* states, int64_t count, const Folding& folding, void* first, void* second) {
    for (int64_t i = 0; i < count; ++i) {
      const A& state = static_cast<const A*>(states)[i];
      static_cast<First*>(first)[i] = state.result(folding);
      if constexpr (kHasSecond<A>) static_cast<Second*>(second)[i] = state.second_result(folding);
    }
  }

  static constexpr Reducer kReducer = {kDTypeOf<T>, {kDTypeOf<First>, kDTypeOf<Second>}, A::kOrdered, start, add, merge,
                                       finish};
};

}  // namespace reduce_internal

// Reduces with A<T>, for the compute type T of reduction.dtype, which must be one of `kTypes`.
template <template <class> class A, const DTypeSet& kTypes>
void reduce(const Job& job, const Reduction& reduction) {
  dispatch<kTypes>(kTypes.has(reduction.dtype) ? reduction.dtype : computed_as(reduction.dtype), [&](auto zero) {
    using T = decltype(zero);
    reduce(job, reduce_internal::Loops<A<T>, T>::kReducer, reduction);
  });
}

}  // namespace rushlight::kernels
