// Times each kernel on layers of common models. Usage: kernels [THREADS [TARGET [PART OF A NAME]]]
//
// A share of the peak is of a tile that runs from L1, and counts a convolution's plain arithmetic, so Winograd's can
// pass 100%. Weights come from memory, as they do in a large model.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <memory>
#include <string>

#include "runtime/compute/attention/attention.h"
#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/conv/pooling.h"
#include "runtime/compute/conv/transposed.h"
#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/quant/integer_gemm.h"
#include "runtime/compute/quant/speed.h"
#include "runtime/compute/simd/target.h"
#include "runtime/compute/vecmath/rows.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight::compute {
namespace {

constexpr int64_t kActivationFloats = 4 << 20;
constexpr int64_t kWeightFloats = 32 << 20;
constexpr size_t kWorkerBytes = 8 << 20;

using Buffer = std::unique_ptr<float, decltype(&std::free)>;

Buffer filled(int64_t count) {
  Buffer buffer(static_cast<float*>(std::aligned_alloc(64, float_bytes(count))), &std::free);
  for (int64_t i = 0; i < count; ++i) buffer.get()[i] = static_cast<float>(i % 17 - 8) / 16;
  return buffer;
}

// One thread is timed by the processor time that it takes, which other programs disturb less.
int64_t nanoseconds_now(int threads) {
  timespec now{};
  clock_gettime(threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// The least, since anything else on the machine can only add to it.
double best_nanoseconds(int threads, int64_t budget, const std::function<void()>& body) {
  int64_t best = INT64_MAX;
  for (int64_t start = nanoseconds_now(threads), end = start + budget; start < end;) {
    body();
    const int64_t stop = nanoseconds_now(threads);
    best = std::min(best, stop - start);
    start = stop;
  }
  return static_cast<double>(best);
}

class Benchmark {
 public:
  Benchmark(int threads, std::string filter)
      : filter_(std::move(filter)),
        scratch_(filled(static_cast<int64_t>(threads * kWorkerBytes / sizeof(float)))),
        workspace_{&process_pool(),
                   threads,
                   {kWorkerBytes, kWorkerBytes},
                   reinterpret_cast<std::byte*>(shared_.get()),
                   reinterpret_cast<std::byte*>(scratch_.get())} {
    std::printf("%s, %d threads, peak %.0f GFLOP/s\n", target_name(active_target()), threads, peak());
  }

  void linear(int64_t rows, int64_t depth, int64_t columns, Activation::Kind kind = Activation::Kind::None) {
    const Geometry geometry{rows, {}, {}, {}, 1, depth, columns};
    const char* name = kind == Activation::Kind::None ? "linear" : "linear+gelu";
    time(label(name, {rows, depth, columns}), rows * depth * columns, rows * (depth + columns) + depth * columns, [&] {
      convolve(geometry, in_.get(), cold(packed_size(depth, columns)), {in_.get(), nullptr, {kind}}, out_.get(),
               workspace_);
    });
  }

  void integer_linear(int bits, int64_t group, int64_t rows, int64_t depth, int64_t columns) {
    const Geometry geometry{rows, {}, {}, {}, 1, depth, columns};
    QuantizedLayer layer{{weight_format(bits), depth, group}, {}};
    layer.weights.scales = reinterpret_cast<const std::byte*>(in_.get());
    layer.weights.is_bounded = needs_bounds(layer.weights, columns);
    const int64_t words = depth * columns * bits / 32;
    time(label("linear int" + std::to_string(bits), {rows, depth, columns}), rows * depth * columns,
         rows * (depth + columns) + words, [&] {
           layer.weights.panels = reinterpret_cast<const std::byte*>(cold(words));
           convolve(geometry, in_.get(), layer, {in_.get(), nullptr, {}}, out_.get(), workspace_);
         });
  }

  void convolution(int64_t side, int64_t kernel, int64_t stride, int64_t channels, int64_t features,
                   int64_t groups = 1) {
    const Geometry g = square(side, kernel, stride, groups, channels / groups, features / groups);
    const int64_t weights = groups * packed_size(g.patch_size(), g.out_channels);
    time(label(groups == 1 ? "convolution" : "32 groups", {side, kernel, stride, channels, features}),
         g.out_pixels() * g.patch_size() * features, g.in_pixels() * channels + g.out_pixels() * features + weights,
         [&] { convolve(g, in_.get(), cold(weights), {in_.get(), nullptr, {}}, out_.get(), workspace_); });
  }

  void transposed(int64_t side, int64_t kernel, int64_t channels, int64_t features) {
    const Geometry g = square(2 * side, kernel, 2, 1, channels, features);
    const int64_t weights = packed_size(g.patch_size(), features);
    time(label("transposed", {side, kernel, channels, features}), g.out_pixels() * g.patch_size() * features,
         g.out_pixels() * channels + g.in_pixels() * features + weights,
         [&] { convolve_onto(g, in_.get(), cold(weights), {in_.get(), nullptr, {}}, out_.get(), workspace_); });
  }

  void signal(int64_t length, int64_t kernel, int64_t stride, int64_t channels, int64_t groups) {
    Geometry g = square(length, kernel, stride, groups, channels / groups, channels / groups);
    g.height = {};
    const int64_t weights = groups * packed_size(g.patch_size(), g.out_channels);
    time(label("1-D", {length, kernel, stride, channels, groups}), g.out_pixels() * g.patch_size() * channels,
         (g.in_pixels() + g.out_pixels()) * channels + weights,
         [&] { convolve(g, in_.get(), cold(weights), {in_.get(), nullptr, {}}, out_.get(), workspace_); });
  }

  void depthwise(int64_t side, int64_t kernel, int64_t stride, int64_t channels, bool is_volume = false) {
    Geometry g = square(side, kernel, stride, channels, 1, 1);
    if (is_volume) g.depth = g.height;
    time(label(is_volume ? "depthwise 3-D" : "depthwise", {side, kernel, stride, channels}),
         g.out_pixels() * g.taps() * channels, (g.in_pixels() + g.out_pixels()) * channels,
         [&] { convolve_depthwise(g, in_.get(), weights_.get(), {in_.get(), nullptr, {}}, out_.get(), workspace_); });
  }

  void pooling(int64_t side, int64_t channels) {
    const Geometry g = square(side, 3, 2, channels, 1, 1);
    time(label("max pool", {side, channels}), 0, (g.in_pixels() + g.out_pixels()) * channels,
         [&] { max_pool(g, in_.get(), out_.get(), workspace_); });
  }

  void attention(int64_t heads, int64_t queries, int64_t keys, int64_t size, bool may_round = false) {
    const auto input = [&](int64_t i) {
      return Heads<const float>{in_.get() + i * kActivationFloats / 4, 0, size, heads * size};
    };
    Attention a{1,
                heads,
                heads,
                queries,
                keys,
                size,
                size,
                input(0),
                input(1),
                input(2),
                {out_.get(), 0, size, heads * size},
                0.125F,
                {},
                {}};
    a.may_round = may_round;
    time(label(may_round ? "attention int16" : "attention", {heads, queries, keys, size}),
         2 * heads * queries * keys * size, 2 * heads * (queries + keys) * size, [&] { attend(a, workspace_); });
  }

  void layer_norm(int64_t rows, int64_t n) {
    time(label("layer norm, one thread", {rows, n}), 0, 2 * rows * n,
         [&] { layer_norm_rows(in_.get(), in_.get(), in_.get(), 1e-5F, out_.get(), rows, n); });
  }

  void activation(const char* name, Activation::Kind kind) {
    constexpr int64_t kFloats = 4096;
    time(label(name, {16, kFloats}), 0, 32 * kFloats, [&] {
      for (int i = 0; i < 16; ++i) activate_row({kind}, in_.get(), out_.get(), kFloats);
    });
  }

 private:
  static Geometry square(int64_t side, int64_t kernel, int64_t stride, int64_t groups, int64_t in, int64_t out) {
    const Axis axis{side, side / stride, kernel, stride, (kernel - stride + 1) / 2};
    return {1, {}, axis, axis, groups, in, out};
  }

  static std::string label(std::string name, std::initializer_list<int64_t> sizes) {
    for (const int64_t size : sizes) name += " " + std::to_string(size);
    return name;
  }

  // Measured beside each kernel, because the clock drifts.
  double peak() const {
    const Strip strip{480, 256, in_.get(), 0, {weights_.get(), 0, 64}, out_.get(), 0, {}, {}};
    return workspace_.workers * 2.0 * 480 * 256 * 64 / best_nanoseconds(1, 10'000'000, [&] { run_microkernel(strip); });
  }

  const float* cold(int64_t count) {
    next_weight_ = (next_weight_ + count <= kWeightFloats ? next_weight_ : 0) + count;
    return weights_.get() + next_weight_ - count;
  }

  void time(const std::string& name, int64_t multiply_adds, int64_t floats, const std::function<void()>& body) const {
    if (name.find(filter_) == std::string::npos) return;
    const double nanoseconds = best_nanoseconds(workspace_.workers, 100'000'000, body);
    std::printf("%-36s %9.1f us %5.0f%% of peak %5.0f GB/s\n", name.c_str(), nanoseconds / 1000,
                200 * static_cast<double>(multiply_adds) / nanoseconds / peak(),
                4 * static_cast<double>(floats) / nanoseconds);
  }

  std::string filter_;
  Buffer in_ = filled(kActivationFloats);
  Buffer out_ = filled(kActivationFloats);
  Buffer weights_ = filled(kWeightFloats);
  Buffer shared_ = filled(kWorkerBytes / sizeof(float));
  Buffer scratch_;
  Workspace workspace_;
  int64_t next_weight_ = 0;
};

void run_transformer_layers(Benchmark& benchmark) {
  for (const auto& [tokens, width, heads] : {std::tuple{128, 384, 12}, {197, 768, 12}, {1500, 384, 6}}) {
    benchmark.linear(tokens, width, width);
    benchmark.linear(tokens, width, int64_t{4} * width, Activation::Kind::Gelu);
    benchmark.linear(tokens, int64_t{4} * width, width);
    benchmark.attention(heads, tokens, tokens, width / heads);
    benchmark.attention(heads, tokens, tokens, width / heads, true);
    benchmark.layer_norm(tokens, width);
  }
  benchmark.activation("activation: gelu", Activation::Kind::Gelu);
  benchmark.activation("activation: silu", Activation::Kind::Silu);
  benchmark.linear(1, 2048, 2048);
  for (const auto& [bits, group] : {std::pair{16, 128}, {8, 64}, {4, 32}}) {
    for (const int64_t rows : {1, 8, 197}) benchmark.integer_linear(bits, group, rows, 768, 3072);
  }
  benchmark.attention(16, 1, 1024, 64);
}

void run_image_layers(Benchmark& benchmark) {
  benchmark.convolution(224, 7, 2, 3, 64);
  benchmark.convolution(224, 3, 2, 3, 32);
  benchmark.pooling(112, 64);
  for (int64_t side = 56, channels = 64; side >= 7; side /= 2, channels *= 2) {
    benchmark.convolution(side, 3, 1, channels, channels);
    if (side > 7) benchmark.convolution(side, 3, 2, channels, 2 * channels);
    benchmark.convolution(side, 1, 1, channels, 4 * channels);
    benchmark.convolution(side, 1, 1, 4 * channels, channels);
  }
  for (const auto& [side, channels] : {std::pair<int64_t, int64_t>{112, 16}, {56, 24}, {28, 32}, {14, 96}, {7, 160}}) {
    benchmark.convolution(side, 1, 1, channels, 6 * channels);
    benchmark.depthwise(side, 3, side == 112 ? 2 : 1, 6 * channels);
    benchmark.convolution(side, 1, 1, 6 * channels, channels);
  }
  benchmark.convolution(56, 3, 1, 128, 128, 32);
  benchmark.convolution(14, 3, 1, 512, 512, 32);
  benchmark.convolution(28, 3, 2, 512, 512, 32);
  benchmark.depthwise(28, 5, 1, 240);
  benchmark.depthwise(56, 7, 1, 96);
  benchmark.depthwise(32, 3, 1, 32, true);
  benchmark.convolution(256, 3, 1, 32, 32);
  benchmark.transposed(128, 2, 64, 32);
  benchmark.transposed(16, 4, 512, 256);
  benchmark.signal(3200, 3, 2, 512, 1);
  benchmark.signal(100, 128, 1, 768, 16);
}

}  // namespace
}  // namespace rushlight::compute

int main(int argc, char** argv) {
  using namespace rushlight;
  for (int i = 0; argc > 2 && i <= static_cast<int>(widest_instruction_set()); ++i) {
    const auto target = static_cast<InstructionSet>(i);
    if (argv[2] == std::string(compute::target_name(target))) compute::force_target(target);
  }
  const long threads = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1;
  compute::Benchmark benchmark(static_cast<int>(std::clamp<long>(threads, 1, kMaxWorkers)), argc > 3 ? argv[3] : "");
  compute::run_transformer_layers(benchmark);
  compute::run_image_layers(benchmark);
}
