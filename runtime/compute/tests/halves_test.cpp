#include "runtime/compute/vecmath/halves.h"

#include <cmath>
#include <numeric>

#include "runtime/compute/tests/harness.h"
#include "runtime/kernels/loops/half.h"

namespace rushlight::compute {
namespace {

using kernels::bit_cast;
using kernels::Float16;

bool identical(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : bit_cast<uint32_t>(a) == bit_cast<uint32_t>(b);
}

TEST(Halves, WidenAsThePlainCodeDoes) {
  std::vector<uint16_t> bits(65535);
  std::iota(bits.begin(), bits.end(), 0);
  const Guarded y(65535);
  on_every_target([&] {
    widen_halves(bits.data(), y.data(), y.size());
    for (const uint16_t each : bits) ASSERT_TRUE(identical(y[each], bit_cast<Float16>(each))) << each;
  });
}

TEST(Halves, NarrowAsThePlainCodeDoes) {
  // Ties, and their neighbours.
  std::vector<float> x;
  for (uint64_t bits = 0; bits < 1ULL << 32; bits += 3 << 12) {
    for (const int step : {-1, 0, 1}) x.push_back(bit_cast<float>(static_cast<uint32_t>(bits + step)));
  }
  x.pop_back();
  std::vector<uint16_t> y(x.size());
  on_every_target([&] {
    narrow_to_halves(x.data(), y.data(), static_cast<int64_t>(x.size()));
    for (size_t i = 0; i < x.size(); ++i) {
      if (!identical(bit_cast<Float16>(y[i]), Float16(x[i]))) FAIL() << x[i];
    }
  });
}

}  // namespace
}  // namespace rushlight::compute
