#include "runtime/compute/calibrated/byte_winograd.h"

#include <array>
#include <cmath>
#include <utility>

#include "runtime/compute/calibrated/padded_images.h"

#define HWY_TARGET_INCLUDE "runtime/compute/calibrated/byte_winograd.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/calibrated/bytes.h"
#include "runtime/compute/gemm/tile.h"

#ifndef RUSHLIGHT_COMPUTE_BYTE_WINOGRAD_ONCE
#define RUSHLIGHT_COMPUTE_BYTE_WINOGRAD_ONCE
namespace rushlight::compute {
namespace {

constexpr int64_t kTile = 4;
constexpr int64_t kPoints = 36;
// Channels are taken a chunk at a time. A transformed chunk is pairs of 16 bits: those of the even bytes of each word,
// and then those of the odd ones, which takes no shuffle.
constexpr int64_t kChunk = 64;
constexpr int64_t kChunkWords = kChunk / 4;
constexpr int64_t kChunkBytes = 2 * kChunk;
constexpr int64_t kStripFeatures = 2 * kPanel;
// Between the matrices of two points, so that they do not compete for one set of the cache.
constexpr int64_t kGap = 64;

// A block of tiles, and a thread's scratch for it.
struct Block {
  static int64_t image_bytes(int64_t tiles) { return (tiles * kChunkBytes) | kGap; }
  static int64_t sum_bytes(int64_t tiles) { return (tiles * kStripFeatures * 4) | kGap; }
  static constexpr int64_t kWeightBytes = kChunkBytes * kStripFeatures + kGap;

  const ByteLayer& layer;
  const PaddedImages& padded;
  Range tiles;
  uint8_t* weights;  // [points, pairs of a chunk, features]
  uint8_t* sums;     // [points, tiles, features]
  uint8_t* images;   // [chunks, points, tiles, pairs of a chunk]

  struct Corner {
    int64_t image, y, x;
  };
  Corner first_corner() const {
    const int64_t across = divide_up(layer.geometry.width.out, kTile);
    const int64_t down = divide_up(layer.geometry.height.out, kTile);
    return {tiles.begin / across / down, tiles.begin / across % down * kTile, tiles.begin % across * kTile};
  }
  Corner after(Corner corner) const {
    if (corner.x + kTile < layer.geometry.width.out) return {corner.image, corner.y, corner.x + kTile};
    if (corner.y + kTile < layer.geometry.height.out) return {corner.image, corner.y + kTile, 0};
    return {corner.image + 1, 0, 0};
  }
};

}  // namespace
}  // namespace rushlight::compute
#endif

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

using Pairs = hn::Vec<decltype(kPairTag)>;
constexpr int kVectors = 2;
constexpr int64_t kColumns = kVectors * kLanes;

template <class V>
HWY_INLINE void store_words(V v, uint8_t* to) {
  hn::Store(hn::BitCast(kByteTag, v), kByteTag, to);
}

HWY_INLINE void transform_image_line(const Pairs (&d)[6], Pairs (&out)[6]) {
  const Pairs even = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
  const Pairs odd = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
  const Pairs near = hn::Sub(d[4], d[2]);
  const Pairs far = hn::Sub(d[3], d[1]);
  out[0] = hn::Add(hn::ShiftLeft<2>(hn::Sub(d[0], d[2])), near);
  out[1] = hn::Add(even, odd);
  out[2] = hn::Sub(even, odd);
  out[3] = hn::Add(near, hn::Add(far, far));
  out[4] = hn::Sub(near, hn::Add(far, far));
  out[5] = hn::Sub(hn::Sub(d[5], d[3]), hn::ShiftLeft<2>(far));
}

HWY_INLINE void transform_weight_line(Pairs a, Pairs b, Pairs c, Pairs (&out)[6]) {
  const Pairs ends = hn::Add(a, c);
  const Pairs slanted = hn::Add(a, hn::ShiftLeft<2>(c));
  out[0] = a;
  out[1] = hn::Add(ends, b);
  out[2] = hn::Sub(ends, b);
  out[3] = hn::Add(slanted, hn::Add(b, b));
  out[4] = hn::Sub(slanted, hn::Add(b, b));
  out[5] = c;
}

// With the weights' fractions, 24 times over: 6, -4, -4, 1, 1 and 24.
HWY_INLINE void transform_sum_line(const Ints (&m)[6], Ints (&out)[4]) {
  const Ints near_sum = hn::ShiftLeft<2>(hn::Add(m[1], m[2]));
  const Ints near_gap = hn::ShiftLeft<2>(hn::Sub(m[1], m[2]));
  const Ints far_sum = hn::Add(m[3], m[4]);
  const Ints far_gap = hn::Sub(m[3], m[4]);
  const Ints first = hn::Add(hn::ShiftLeft<2>(m[0]), hn::Add(m[0], m[0]));
  const Ints last = hn::Add(hn::Add(m[5], m[5]), hn::Add(m[5], far_gap));
  out[0] = hn::Add(first, hn::Sub(far_sum, near_sum));
  out[1] = hn::Sub(hn::Add(far_gap, far_gap), near_gap);
  out[2] = hn::Sub(hn::ShiftLeft<2>(far_sum), near_sum);
  out[3] = hn::Sub(hn::ShiftLeft<3>(last), near_gap);
}

template <bool IsOdd>
HWY_INLINE void transform_patch(const uint8_t* in, int64_t line_bytes, int64_t pixel_bytes, uint8_t* out,
                                int64_t point_bytes) {
  const hn::RebindToUnsigned<decltype(kPairTag)> tag;
  Pairs lines[6][6];
  RL_UNROLL for (int y = 0; y < 6; ++y, in += line_bytes) {
    Pairs d[6];
    RL_UNROLL for (int x = 0; x < 6; ++x) {
      const auto both = hn::BitCast(tag, load_words(in + x * pixel_bytes));
      d[x] = hn::BitCast(kPairTag, IsOdd ? hn::ShiftRight<8>(both) : hn::And(both, hn::Set(tag, 255)));
    }
    transform_image_line(d, lines[y]);
  }
  RL_UNROLL for (int x = 0; x < 6; ++x) {
    Pairs points[6];
    transform_image_line({lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]}, points);
    RL_UNROLL for (const Pairs point : points) store_words(point, std::exchange(out, out + point_bytes));
  }
}

void transform_images(const Block& block) {
  const int64_t channels = block.layer.geometry.in_channels;
  const int64_t point_bytes = Block::image_bytes(block.tiles.size());
  const int64_t line_bytes = block.padded.line_bytes();
  Block::Corner corner = block.first_corner();
  for (int64_t tile = 0; tile < block.tiles.size(); ++tile, corner = block.after(corner)) {
    const uint8_t* in = block.padded.data() + block.padded.offset_of(corner.image, corner.y, corner.x);
    for (int64_t channel = 0; channel < channels; channel += kByteLanes) {
      uint8_t* out = block.images + channel / kChunk * kPoints * point_bytes + tile * kChunkBytes + channel % kChunk;
      transform_patch<false>(in + channel, line_bytes, channels, out, point_bytes);
      transform_patch<true>(in + channel, line_bytes, channels, out + kChunk, point_bytes);
    }
  }
}

template <bool IsOdd>
HWY_INLINE void transform_kernel(const int8_t* in, int64_t tap_bytes, uint8_t* out) {
  const auto tap = [&](int index) RL_SIMD {
    const Pairs both = hn::BitCast(kPairTag, load_words(in + index * tap_bytes));
    return hn::ShiftRight<8>(IsOdd ? both : hn::ShiftLeft<8>(both));
  };
  Pairs lines[3][6];
  RL_UNROLL for (int y = 0; y < 3; ++y) transform_weight_line(tap(3 * y), tap(3 * y + 1), tap(3 * y + 2), lines[y]);
  RL_UNROLL for (int x = 0; x < 6; ++x) {
    Pairs points[6];
    transform_weight_line(lines[0][x], lines[1][x], lines[2][x], points);
    RL_UNROLL for (int y = 0; y < 6; ++y) store_words(points[y], out + (6 * x + y) * Block::kWeightBytes);
  }
}

// Of `words` words of each tap. Without a second panel, the first stands in for it.
HWY_NOINLINE void transform_weights(const int8_t* first, const int8_t* second, int64_t tap_bytes, int64_t words,
                                    uint8_t* out) {
  for (int64_t word = 0; word < words; ++word, out += 2 * kVectors * kByteLanes) {
    for (int v = 0; v < kVectors; ++v) {
      const int8_t* in = (v == 0 ? first : second) + word * ByteLayer::kStepBytes;
      transform_kernel<false>(in, tap_bytes, out + v * kByteLanes);
      transform_kernel<true>(in, tap_bytes, out + (kVectors + v) * kByteLanes);
    }
  }
}

template <Accumulation How, int Rows>
HWY_NOINLINE void multiply_tile(const uint8_t* left, const uint8_t* right, int64_t words, bool adds, uint8_t* out) {
  Ints sums[Rows][kVectors];
  const auto for_each_sum = [&](const auto& body) RL_SIMD {
    RL_UNROLL for (int r = 0; r < Rows; ++r) {
      RL_UNROLL for (int v = 0; v < kVectors; ++v) body(sums[r][v], out + (r * kVectors + v) * kByteLanes);
    }
  };
  for_each_sum([&](Ints& sum, const uint8_t* at) RL_SIMD { sum = adds ? load_words(at) : hn::Zero(kIntTag); });
  const uint8_t* const end = left + 4 * words;
  do {
    RL_UNROLL for (int half = 0; half < 2; ++half, right += kVectors * kByteLanes) {
      Ints weights[kVectors];
      RL_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = pinned(load_words(right + v * kByteLanes));
      RL_UNROLL for (int r = 0; r < Rows; ++r) {
        const Ints x = splat_word(left + r * kChunkBytes + half * kChunk);
        RL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
            Step<16, How>::add_products(sums[r][v], weights[v], x);
      }
    }
  } while ((left += 4) != end);
  for_each_sum([&](Ints sum, uint8_t* at) RL_SIMD { store_words(pinned(sum), at); });
}

constexpr int kMostRows = HWY_MIN((kUsableRegisters - 4) / 2, 10);
using Tile = void (*)(const uint8_t*, const uint8_t*, int64_t, bool, uint8_t*);

template <bool Dot, int... I>
constexpr std::array<Tile, kMostRows> list_tiles(std::integer_sequence<int, I...> /*heights*/) {
  return {multiply_tile < Dot && kMayHaveDot && RL_X86 ? Accumulation::Dot : Accumulation::Wide, I + 1 > ...};
}
constexpr std::array<Tile, kMostRows> kTiles[] = {list_tiles<false>(std::make_integer_sequence<int, kMostRows>()),
                                                  list_tiles<true>(std::make_integer_sequence<int, kMostRows>())};

template <int Vectors>
HWY_NOINLINE void write_tiles(const Block& block, Range features) {
  const Geometry& geometry = block.layer.geometry;
  const TileWriter<Vectors> writer(block.layer.requantization, features);
  // The sums for an image of 128s.
  HWY_ALIGN uint32_t middles[Vectors * kLanes] = {};
  for (int64_t i = 0; i < features.size(); ++i)
    middles[i] = static_cast<uint32_t>(block.layer.weight_sums[features.begin + i]) * 128;
  const Ints ninth = hn::Set(kIntTag, 0x38E38E39);
  const int64_t point_bytes = Block::sum_bytes(block.tiles.size());
  Block::Corner corner = block.first_corner();
  for (int64_t tile = 0; tile < block.tiles.size(); ++tile, corner = block.after(corner)) {
    Ints sums[kTile][kTile][Vectors];
    for (int v = 0; v < Vectors; ++v) {
      const uint8_t* in = block.sums + (tile * kVectors + v) * kByteLanes;
      Ints columns[6][kTile];
      RL_UNROLL for (auto& column : columns) {
        Ints points[6];
        RL_UNROLL for (Ints& point : points) point = load_words(std::exchange(in, in + point_bytes));
        transform_sum_line(points, column);
      }
      const Ints middle = load_words(middles + v * kLanes);
      RL_UNROLL for (int y = 0; y < kTile; ++y) {
        Ints line[kTile];
        transform_sum_line({columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y], columns[5][y]},
                           line);
        RL_UNROLL for (int x = 0; x < kTile; ++x) sums[y][x][v] =
            hn::Add(hn::ShiftRight<6>(hn::Sub(hn::Mul(line[x], ninth), hn::ShiftLeft<6>(middle))), middle);
      }
    }
    const int64_t first = (corner.image * geometry.height.out + corner.y) * geometry.width.out + corner.x;
    for (int64_t y = 0; y < HWY_MIN(kTile, geometry.height.out - corner.y); ++y)
      writer.write(sums[y], first + y * geometry.width.out, HWY_MIN(kTile, geometry.width.out - corner.x));
  }
}

void convolve_strip(const Block& block, Range strip) {
  const int64_t channels = block.layer.geometry.in_channels;
  const int64_t tap_bytes = channels / 4 * ByteLayer::kStepBytes;
  const int64_t panel_bytes = 9 * tap_bytes;
  const int64_t tiles = block.tiles.size();
  const int64_t bands = divide_up(tiles, kMostRows);
  const int64_t height = tiles / bands;
  const int64_t taller = tiles % bands;
  const auto& multiply = kTiles[uses_dot_product() ? 1 : 0];
  const auto panel_of = [&](int64_t feature) {
    return block.layer.panels + feature / kPanel * panel_bytes + feature % kPanel * 4;
  };
  for (int64_t first = strip.begin; first < strip.end; first += kColumns) {
    const Range features{first, HWY_MIN(first + kColumns, strip.end)};
    const bool is_wide = features.size() > kLanes;
    const uint8_t* left = block.images;
    for (int64_t channel = 0; channel < channels; channel += kChunk) {
      const int64_t words = HWY_MIN(channels - channel, kChunk) / 4;
      const int64_t offset = channel / 4 * ByteLayer::kStepBytes;
      transform_weights(panel_of(first) + offset, panel_of(is_wide ? first + kLanes : first) + offset, tap_bytes, words,
                        block.weights);
      // The next chunk's weights, or the next features' first, are fetched a tap of a panel at a time.
      const auto upcoming = reinterpret_cast<uintptr_t>(panel_of(first)) +
                            (channel + kChunk < channels ? offset + kChunkWords * ByteLayer::kStepBytes
                                                         : divide_up(kColumns, kPanel) * panel_bytes);
      for (int64_t point = 0; point < kPoints; ++point, left += Block::image_bytes(tiles)) {
        if (point < 18 * divide_up(kColumns, kPanel)) {
          const uintptr_t part = upcoming + point / 2 * tap_bytes + point % 2 * kChunkWords / 2 * ByteLayer::kStepBytes;
          RL_UNROLL for (int line = 0; line < kChunkWords / 2; ++line) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may pass the end of the weights.
            __builtin_prefetch(reinterpret_cast<const void*>(part + line * ByteLayer::kStepBytes), 0, 2);
          }
        }
        for (int64_t band = 0, row = 0; band < bands; ++band) {
          const int64_t rows = height + (band < taller ? 1 : 0);
          multiply[rows - 1](left + row * kChunkBytes, block.weights + point * Block::kWeightBytes, words, channel > 0,
                             block.sums + point * Block::sum_bytes(tiles) + row * kVectors * kByteLanes);
          row += rows;
        }
      }
    }
    is_wide ? write_tiles<2>(block, features) : write_tiles<1>(block, features);
  }
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {
namespace {

int64_t count_tiles(const Geometry& geometry) {
  return geometry.images * divide_up(geometry.height.out, kTile) * divide_up(geometry.width.out, kTile);
}

// The weights are transformed again for each block, so it should be as large as L2 allows.
int64_t most_tiles(const Geometry& geometry) {
  constexpr int64_t kBlockBytes = int64_t{640} * 1024;
  const int64_t tile_bytes = kPoints * (divide_up(geometry.in_channels, kChunk) * kChunkBytes + kStripFeatures * 4);
  return std::clamp<int64_t>(kBlockBytes / tile_bytes, 16, 50);
}

}  // namespace

bool fits_byte_winograd(const Geometry& geometry) {
  const auto fits = [](const Axis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  return fits(geometry.height) && fits(geometry.width) && geometry.groups == 1 && geometry.in_channels % 4 == 0 &&
         geometry.in_channels >= 16;
}

bool byte_winograd_pays(const ByteLayer& layer) {
  // Arm's dot product takes four times as many bytes as it has instructions for pairs of 16 bits.
  if (layer.largest_norm >= 1 << 18 || (uses_dot_product() && dot_product_is_signed())) return false;
  // In the time that the plain way takes for a pixel, as fitted on a Zen 5 with AVX-512 and VNNI. That halves the time
  // of the plain way's products, but not of these.
  const Geometry& geometry = layer.geometry;
  const auto tiles = static_cast<double>(count_tiles(geometry));
  const double transforms =
      85.0 / static_cast<double>(geometry.in_channels) + 85.0 / static_cast<double>(geometry.out_channels);
  const double time = tiles * (10 + transforms) + 30 * std::ceil(tiles / static_cast<double>(most_tiles(geometry)));
  return time / (uses_dot_product() ? 1 : 2.1) < static_cast<double>(geometry.out_pixels());
}

Scratch byte_winograd_scratch(const Geometry& geometry) {
  const int64_t tiles = std::min(most_tiles(geometry), count_tiles(geometry));
  const int64_t images = divide_up(geometry.in_channels, kChunk) * Block::image_bytes(tiles);
  return {padded_bytes(geometry, kTile),
          static_cast<uint64_t>(kPoints * (Block::kWeightBytes + Block::sum_bytes(tiles) + images))};
}

void convolve_by_winograd(const ByteLayer& layer, const Workspace& workspace) {
  const Geometry& geometry = layer.geometry;
  const PaddedImages padded(layer, kTile, workspace);
  const int64_t tiles = count_tiles(geometry);
  const double work =
      static_cast<double>(kPoints * (tiles + 4)) * static_cast<double>(geometry.in_channels * geometry.out_channels);
  int64_t blocks = divide_up(tiles, most_tiles(geometry));
  // Threads that share a block each transform its images, and those that split it each transform the weights.
  const int workers = workspace.useful_workers(work);
  if (tiles >= int64_t{24} * round_up(blocks, workers)) blocks = round_up(blocks, workers);
  const int64_t strips = divide_up(geometry.out_channels, kStripFeatures);
  workspace.parallel_for(blocks * strips, work, [&](int64_t task, Worker& worker) {
    const Range some = part_of(tiles, blocks, task / strips);
    auto* weights = reinterpret_cast<uint8_t*>(worker.scratch);
    uint8_t* sums = weights + kPoints * Block::kWeightBytes;
    const Block block{layer, padded, some, weights, sums, sums + kPoints * Block::sum_bytes(some.size())};
    if (worker.memo != task / strips) RL_DISPATCH(transform_images)(block);
    worker.memo = task / strips;
    const int64_t first = task % strips * kStripFeatures;
    RL_DISPATCH(convolve_strip)(block, {first, std::min(first + kStripFeatures, geometry.out_channels)});
  });
}

}  // namespace rushlight::compute
#endif
