// Random operators. They draw from the module's generator in the order that PyTorch draws from its own, so the same
// seed gives the same numbers.

#include <cmath>
#include <utility>

#include "runtime/core/generator.h"
#include "runtime/kernels/aten/shared/functors.h"
#include "runtime/kernels/loops/copy.h"

namespace rushlight::kernels {
namespace {

uint64_t next_64_bits(Generator& generator) {
  const uint64_t high = generator.engine();
  return high << 32 | generator.engine();
}

// Within [0, 1), with as many random bits as T has digits.
template <class T>
T next_uniform(Generator& generator) {
  constexpr int64_t kSteps = int64_t{1} << std::numeric_limits<T>::digits;
  const uint64_t bits = std::is_same_v<T, double> ? next_64_bits(generator) : generator.engine();
  return static_cast<T>(static_cast<int64_t>(bits % kSteps)) / static_cast<T>(kSteps);
}

// Has `draw` fill an array of T in scratch memory, and casts that into `out`.
template <class T>
Status draw_into(const Job& job, const Tensor& out, FunctionRef<void(Generator&, T*, int64_t)> draw) {
  if (job.is_shape_inference()) return {};
  RL_REQUIRE(job.generator() != nullptr, InvalidState, "the method was given no source of random numbers");
  RL_ASSIGN(const Tensor drawn, job.temporary(kDTypeOf<T>, out.sizes()));
  draw(*job.generator(), drawn.data<T>(), drawn.numel());
  copy(job, out, drawn);
  return {};
}

template <class Draw>
Status draw_floats(const Job& job, const Draw& draw) {
  Tensor& out = job.out();
  RL_TRY(check_dtype(out, kFloats));
  RL_TRY(job.shape(out, out.dtype(), job.dims(0)));
  return out.dtype() == DType::Float64 ? draw_into<double>(job, out, draw) : draw_into<float>(job, out, draw);
}

Status uniform(Job& job) {
  // From here on, a number would round up to 1.
  const DType dtype = job.out().dtype();
  const double limit = dtype == DType::Float16 ? 1 - 0x1p-12 : (dtype == DType::BFloat16 ? 1 - 0x1p-9 : 1);
  return draw_floats(job, [&](Generator& generator, auto* numbers, int64_t n) {
    job.for_each_index(n, [&](int64_t i) {
      const auto number = next_uniform<std::remove_pointer_t<decltype(numbers)>>(generator);
      numbers[i] = number < limit ? number : 0;
    });
  });
}

double next_normal(Generator& generator) {
  if (generator.spare_normal) return *std::exchange(generator.spare_normal, std::nullopt);
  const double angle = 2 * kPi * next_uniform<double>(generator);
  const double radius = std::sqrt(-2 * std::log1p(-next_uniform<double>(generator)));
  generator.spare_normal = radius * std::sin(angle);
  return radius * std::cos(angle);
}

// The Box-Muller transform, which turns a block of uniform numbers into normal ones.
constexpr int64_t kNormalBlock = 16;
constexpr int64_t kPairs = kNormalBlock / 2;
constexpr int64_t kMostBlocks = 64;

void make_normal(double* block, int64_t blocks) {
  for (; blocks > 0; --blocks, block += kNormalBlock) {
    for (int64_t i = 0; i < kPairs; ++i) {
      const double radius = std::sqrt(-2 * std::log(1 - block[i]));
      const double angle = 2 * kPi * block[i + kPairs];
      block[i] = radius * std::cos(angle);
      block[i + kPairs] = radius * std::sin(angle);
    }
  }
}

void make_normal(float* numbers, int64_t blocks) {
  float radii[kMostBlocks * kPairs];
  float cosines[kMostBlocks * kPairs];
  float sines[kMostBlocks * kPairs];
  const auto for_each_pair = [=](const auto& body) {
    for (int64_t block = 0; block < blocks; ++block) {
#pragma omp simd
      for (int64_t i = 0; i < kPairs; ++i) body(numbers + block * kNormalBlock + i, block * kPairs + i);
    }
  };
  for_each_pair([&](const float* pair, int64_t i) {
    radii[i] = 1 - pair[0];
    sines[i] = static_cast<float>(2 * kPi) * pair[kPairs];
  });
  compute::unary_row(compute::Unary::Log, radii, radii, blocks * kPairs);
  compute::function_row(compute::Function::Cos, sines, cosines, blocks * kPairs);
  compute::function_row(compute::Function::Sin, sines, sines, blocks * kPairs);
  for_each_pair([&](float* pair, int64_t i) {
    const float radius = std::sqrt(-2 * radii[i]);
    pair[0] = radius * cosines[i];
    pair[kPairs] = radius * sines[i];
  });
}

Status normal(Job& job) {
  return draw_floats(job, [&](Generator& generator, auto* numbers, int64_t n) {
    using T = std::remove_pointer_t<decltype(numbers)>;
    job.for_each_index(n, [&](int64_t i) {
      numbers[i] = n < kNormalBlock ? static_cast<T>(next_normal(generator)) : next_uniform<T>(generator);
    });
    job.parallel_for(n / kNormalBlock, 16 * kNormalBlock, [&](int64_t begin, int64_t end, Worker&) {
      for (; begin < end; begin += kMostBlocks) {
        make_normal(numbers + begin * kNormalBlock, std::min(kMostBlocks, end - begin));
      }
    });
    if (n < kNormalBlock || n % kNormalBlock == 0) return;
    for (int64_t i = n - kNormalBlock; i < n; ++i) numbers[i] = next_uniform<T>(generator);
    make_normal(numbers + n - kNormalBlock, 1);
  });
}

Status draw_integers(const Job& job, const Dims& sizes, FunctionRef<void(Generator&, int64_t*, int64_t)> draw) {
  RL_TRY(check_dtype(job.out(), kReals));
  RL_TRY(job.shape(job.out(), job.out().dtype(), sizes));
  return draw_into<int64_t>(job, job.out(), draw);
}

// The arguments are `low` if there are four, and `high` and `size`.
Status integers(Job& job) {
  const int64_t low = job.size() == 4 ? job.integer(0) : 0;
  const int64_t high = job.integer(job.size() - 3);
  RL_CHECK(low < high, "there is no integer within [{}, {})", low, high);
  RL_TRY(check_fits(Value::of_int(high - 1), job.out().dtype()));
  const auto range = static_cast<uint64_t>(minus(high, low));
  return draw_integers(job, job.dims(job.size() - 2), [&](Generator& generator, int64_t* numbers, int64_t n) {
    job.for_each_index(n, [&](int64_t i) {
      const uint64_t bits = range >= 1U << 28 ? next_64_bits(generator) : generator.engine();
      numbers[i] = plus(low, static_cast<int64_t>(bits % range));
    });
  });
}

Status permutation(Job& job) {
  return draw_integers(job, {job.integer(0)}, [&](Generator& generator, int64_t* numbers, int64_t n) {
    job.for_each_index(n, [&](int64_t i) { numbers[i] = i; });
    job.for_each_index(n - 1, [&](int64_t i) { std::swap(numbers[i], numbers[i + generator.engine() % (n - i)]); });
  });
}

struct Drop : Takes<kFloats> {
  static constexpr int kPromoted = 1;
  template <class T>
  T operator()(T x, T kept, T scale) const {
    return x * kept * scale;
  }
};

Status dropout(Job& job) {
  const Tensor& x = job.tensor(0);
  Tensor& mask = job.out();
  RL_CHECK(0 <= job.real(1) && job.real(1) <= 1, "the probability must be within [0, 1], got {}", job.real(1));
  const double kept = job.has(2) && !job.boolean(2) ? 1 : 1 - job.real(1);
  RL_TRY(job.shape(mask, DType::Bool, x.sizes()));
  RL_TRY(draw_into<Bool>(job, mask, [&](Generator& generator, Bool* flags, int64_t n) {
    job.for_each_index(
        n, [&](int64_t i) { flags[i] = kept == 1 || (kept > 0 && next_uniform<double>(generator) < kept); });
  }));
  return map<Drop>(job, job.tensor(3), {x, mask, kept == 0 ? 0 : 1 / kept});
}

constexpr Operator kRows[] = {
    op<dropout>("aten::native_dropout.out", "Tnn?OO", kFloats, temporaries<double, 4>),
    op<uniform>("aten::rand.out", "DO", kFloats, temporaries<double, 1>),
    op<integers>("aten::randint.low_out", "nnDO", kReals, temporaries<double, 3>),
    op<integers>("aten::randint.out", "nDO", kReals, temporaries<double, 2>),
    op<normal>("aten::randn.out", "DO", kFloats, temporaries<double, 1>),
    op<permutation>("aten::randperm.out", "nO", kReals, temporaries<double, 1>),
};

}  // namespace

extern constexpr Span<const Operator> kRandomOps = selected<kRows>();

}  // namespace rushlight::kernels
