#include "runtime/kernels/aten/shared/byte_filter.h"

#include <algorithm>

#include "runtime/kernels/loops/plane.h"
#include "runtime/kernels/loops/vectorized.h"

namespace rushlight::kernels {
namespace {

// So many lines are filtered side by side, whichever way they run in memory.
constexpr int64_t kLines = 64;
constexpr int kMostPlaces = 22;

// Calls body(tap, weight) for each tap of a result. Those beyond an edge are folded into one: `weight` adds up.
template <class Body>
void for_each_tap(const compute::Taps<double>& taps, int64_t result, const Body& body) {
  int64_t first = 0;
  double weight = 0;
  for (int64_t tap = 0; tap < taps.width; ++tap) {
    if (taps.position(tap, result) != taps.position(first, result)) {
      first = tap;
      weight = 0;
    }
    body(first, weight += taps.weight(tap, result));
  }
}

// Fills in the weights of one result after another, and returns their binary places.
int round_weights(const compute::Taps<double>& taps, int64_t results, int16_t* weights) {
  double largest = 0;
  for (int64_t i = 0; i < results; ++i) {
    for_each_tap(taps, i, [&](int64_t, double weight) { largest = std::max(largest, weight); });
  }
  int places = 0;
  while (places < kMostPlaces && 0.5 + largest * (2 << places) < (1 << 15)) ++places;
  std::fill_n(weights, results * taps.width, 0);
  for (int64_t i = 0; i < results; ++i) {
    for_each_tap(taps, i, [&](int64_t tap, double weight) {
      weights[i * taps.width + tap] = cast<int16_t>(weight * (1 << places) + (weight < 0 ? -0.5 : 0.5));
    });
  }
  return places;
}

void filter_lines(const compute::Taps<double>& taps, const int16_t* weights, int places, int64_t results,
                  const uint8_t* in, uint8_t* out) {
  vectorized([=] {
    for (int64_t i = 0; i < results; ++i) {
      uint32_t sums[kLines];
      std::fill_n(sums, kLines, (1U << places) / 2);
      for (int64_t tap = 0; tap < taps.width; ++tap) {
        const int16_t weight = weights[i * taps.width + tap];
        const uint8_t* bytes = in + taps.position(tap, i) * kLines;
#pragma omp simd
        for (int64_t line = 0; line < kLines; ++line) sums[line] += static_cast<uint32_t>(weight * bytes[line]);
      }
#pragma omp simd
      for (int64_t line = 0; line < kLines; ++line) {
        out[i * kLines + line] =
            static_cast<uint8_t>(std::clamp<int32_t>(static_cast<int32_t>(sums[line]) >> places, 0, 255));
      }
    }
  });
}

}  // namespace

Scratch byte_filter_scratch(int64_t weights, int64_t positions) {
  return {scratch_bytes(weights, sizeof(int16_t)), scratch_bytes(positions, kLines)};
}

Status filter_bytes(const Job& job, const compute::Taps<double>& taps, int axis, const Tensor& x, const Tensor& out) {
  const int other = axis == 2 ? 3 : 2;
  const int64_t results = out.size(axis);
  RL_ASSIGN(const Tensor weights, job.temporary(DType::Int16, {results, taps.width}));
  RL_TRY(job.reserve(byte_filter_scratch(0, x.size(axis) + results)));
  const int places = round_weights(taps, results, weights.data<int16_t>());
  const int64_t channels = x.size(1);
  const int64_t blocks = divide_up(x.size(other), kLines);
  const int64_t weight = kLines * (x.size(axis) + results);
  job.parallel_for(x.size(0) * blocks * channels, weight, [&](int64_t begin, int64_t end, Worker& worker) {
    auto* before = reinterpret_cast<uint8_t*>(worker.scratch);
    uint8_t* after = before + x.size(axis) * kLines;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / channels % blocks * kLines;
      const int64_t lines = std::min(kLines, x.size(other) - first);
      const auto block_of = [&](const Tensor& images) {
        const int64_t start = task / channels / blocks * images.stride(0) + task % channels * images.stride(1);
        return Plane{images.data() + start + first * images.stride(other), DType::UInt8, images.stride(axis),
                     images.stride(other)};
      };
      convert({before, DType::UInt8, kLines, 1}, block_of(x), {x.size(axis), lines});
      filter_lines(taps, weights.data<int16_t>(), places, results, before, after);
      convert(block_of(out), {after, DType::UInt8, kLines, 1}, {results, lines});
    }
  });
  return {};
}

}  // namespace rushlight::kernels
