#include "runtime/compute/vecmath/bags.h"

#include <type_traits>

#define HWY_TARGET_INCLUDE "runtime/compute/vecmath/bags.cpp"
#include "runtime/compute/simd/foreach_target.h"
#include "runtime/compute/vecmath/widening.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Rows lie anywhere in a large table, so each is fetched this many indices before it is needed.
constexpr int64_t kAhead = 16;
// A pass over more indices than this is worth asking whether to stop.
constexpr int64_t kLongBag = 1024;

template <class T>
HWY_INLINE Vector read(const T* from, int64_t count) {
  const hn::Rebind<T, Floats> tag;
  const auto elements = count == kLanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
  if constexpr (std::is_same_v<T, float>) {
    return elements;
  } else {
    return widened(elements);
  }
}

// Pools that many vectors of each row in registers, from `column` on. Each has `lanes` elements.
template <int Vectors, class T>
HWY_INLINE void pool_columns(const Bags& bags, int64_t begin, int64_t end, int64_t column, int64_t lanes, float* out) {
  const auto row_of = [&](int64_t i) {
    return static_cast<const T*>(bags.table) + (bags.is_gathered ? i : bags.indices[i]) * bags.width + column;
  };
  Vector totals[Vectors];
  RL_UNROLL for (Vector& total : totals) total = splat(0);
  int64_t taken = 0;
  for (int64_t i = begin; i < end; ++i) {
    const T* coming = row_of(HWY_MIN(i + kAhead, bags.count - 1));
    RL_UNROLL for (size_t j = 0; j < Vectors * kLanes; j += 64 / sizeof(T)) __builtin_prefetch(coming + j);
    if (bags.indices[i] == bags.padding_index) continue;
    const T* row = row_of(i);
    if (bags.mode != BagMode::Max) {
      const Vector weight = splat(bags.weights != nullptr ? bags.weights[i] : 1);
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        totals[v] = hn::MulAdd(read(row + v * kLanes, lanes), weight, totals[v]);
      }
    } else {
      // As in PyTorch, a NaN counts only in a bag's first row.
      RL_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Vector x = read(row + v * kLanes, lanes);
        totals[v] = taken == 0 ? x : hn::IfThenElse(hn::Gt(x, totals[v]), x, totals[v]);
      }
    }
    ++taken;
  }
  const bool divides = bags.mode == BagMode::Mean && taken > 0;
  RL_UNROLL for (int v = 0; v < Vectors; ++v) {
    const Vector result = divides ? hn::Div(totals[v], splat(static_cast<float>(taken))) : totals[v];
    hn::StoreN(result, kFloatTag, out + column + v * kLanes, lanes);
  }
}

template <class T>
void pool(Bags bags, int64_t begin, int64_t end, float* out, FunctionRef<bool()> must_stop) {
  int64_t column = 0;
  const auto pool_while_they_fit = [&](auto vectors) RL_SIMD {
    for (; column + vectors * kLanes <= bags.width; column += vectors * kLanes) {
      if (end - begin > kLongBag && must_stop()) return;
      pool_columns<decltype(vectors)::value, T>(bags, begin, end, column, kLanes, out);
    }
  };
  pool_while_they_fit(std::integral_constant<int, 8>());
  pool_while_they_fit(std::integral_constant<int, 4>());
  pool_while_they_fit(std::integral_constant<int, 1>());
  if (column < bags.width) pool_columns<1, T>(bags, begin, end, column, bags.width - column, out);
}

void pool_bag(const Bags& bags, int64_t begin, int64_t end, float* out, FunctionRef<bool()> must_stop) {
  if (bags.dtype == DType::BFloat16) return pool<hwy::bfloat16_t>(bags, begin, end, out, must_stop);
  if (bags.dtype == DType::Float16) return pool<hwy::float16_t>(bags, begin, end, out, must_stop);
  pool<float>(bags, begin, end, out, must_stop);
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void pool_bag(const Bags& bags, int64_t begin, int64_t end, float* out, FunctionRef<bool()> must_stop) {
  RL_DISPATCH(pool_bag)(bags, begin, end, out, must_stop);
}

}  // namespace rushlight::compute
#endif
