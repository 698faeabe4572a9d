#include "runtime/compute/calibrated/requantization.h"

#include "runtime/compute/vecmath/rows.h"

#define HWY_TARGET_INCLUDE "runtime/compute/calibrated/requantization.cpp"
#include "runtime/compute/simd/foreach_target.h"
// This must follow foreach_target.h.
#include "runtime/compute/calibrated/bytes.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

// Calls body(place, row) for each vector of each row, with whatever `prepare` made for that place.
template <class Prepare>
HWY_INLINE void for_each_column(int64_t rows, int64_t columns, const Prepare& prepare) {
  for_each_vector(columns, [&](auto place) RL_SIMD {
    const auto body = prepare(place);
    for (int64_t row = 0; row < rows; ++row) body(row);
  });
}

void scale_and_shift(const float* scales, const float* shifts, float* values, int64_t stride, int64_t rows,
                     int64_t columns) {
  for_each_column(rows, columns, [=](auto place) RL_SIMD {
    return [=, scale = place.read(scales), shift = place.read(shifts)](int64_t row) RL_SIMD {
      float* at = values + row * stride + place.offset;
      store(hn::MulAdd(load(at), scale, shift), at);
    };
  });
}

template <class T, class Place>
HWY_INLINE Vector read_pixel(const T* row, Place place) {
  if constexpr (std::is_same_v<T, float>) {
    return place.read(row);
  } else {
    return to_floats(widen(row, place));
  }
}

template <class T>
void add_scaled(const T* x, int64_t x_stride, const float* scales, float* values, int64_t stride, int64_t rows,
                int64_t columns) {
  for_each_column(rows, columns, [=](auto place) RL_SIMD {
    return [=, scale = place.read(scales)](int64_t row) RL_SIMD {
      float* at = values + row * stride + place.offset;
      store(hn::MulAdd(read_pixel(x + row * x_stride, place), scale, load(at)), at);
    };
  });
}

template <int Vectors>
HWY_INLINE void round_columns(const float* values, int64_t stride, int64_t rows, int64_t columns, uint8_t* out,
                              int64_t out_stride) {
  for (int64_t row = 0; row < rows; ++row, values += stride, out += out_stride) {
    Ints levels[Vectors];
    RL_UNROLL for (int v = 0; v < Vectors; ++v) levels[v] = to_levels(load(values + v * kLanes));
    hn::StoreN(narrowed(levels), kByteTag, out, columns);
  }
}

void round_to_bytes(const float* values, int64_t stride, int64_t rows, int64_t columns, uint8_t* out,
                    int64_t out_stride) {
  int64_t done = 0;
  for (; done + 4 * kLanes <= columns; done += 4 * kLanes)
    round_columns<4>(values + done, stride, rows, 4 * kLanes, out + done, out_stride);
  for (; done + 2 * kLanes <= columns; done += 2 * kLanes)
    round_columns<2>(values + done, stride, rows, 2 * kLanes, out + done, out_stride);
  for (; done < columns; done += kLanes)
    round_columns<1>(values + done, stride, rows, HWY_MIN(kLanes, columns - done), out + done, out_stride);
}

void requantize(const Requantization& how, float* values, int64_t stride, Range pixels, Range channels) {
  const int64_t rows = pixels.size();
  const int64_t columns = channels.size();
  const int64_t first = channels.begin;
  const int64_t offset = pixels.begin * how.channels + first;
  scale_and_shift(how.scales + first, how.bias + first, values, stride, rows, columns);
  if (how.residual.bytes != nullptr)
    add_scaled(how.residual.bytes + offset, how.channels, how.residual_scales + first, values, stride, rows, columns);
  if (how.residual.floats != nullptr)
    add_scaled(how.residual.floats + offset, how.channels, how.residual_scales + first, values, stride, rows, columns);
  if (how.activation.kind != Activation::Kind::None) {
    const bool is_dense = stride == round_up(columns, kLanes);
    activate_rows(how.activation, values, stride, is_dense ? 1 : rows, is_dense ? rows * stride : columns);
  }
  if (how.multipliers != nullptr)
    scale_and_shift(how.multipliers + first, how.offsets + first, values, stride, rows, columns);
  if (how.out.bytes != nullptr)
    return round_to_bytes(values, stride, rows, columns, how.out.bytes + offset, how.channels);
  copy_rows(values, stride, how.out.floats + offset, how.channels, rows, columns);
}

void read_pixels(Pixels in, int64_t offset, int64_t in_stride, float* values, int64_t stride, int64_t rows,
                 int64_t columns) {
  const auto read = [=](const auto* x) RL_SIMD {
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(columns, [=](auto place) RL_SIMD {
        store(read_pixel(x + offset + row * in_stride, place), values + row * stride + place.offset);
      });
    }
  };
  in.bytes != nullptr ? read(in.bytes) : read(in.floats);
}

bool are_finite(const float* x, int64_t n) {
  // Only a finite number less itself is 0.
  Vector differences = splat(0);
  for_each_vector(n, [&](auto place) RL_SIMD {
    const Vector values = place.read(x);
    differences = hn::Or(differences, hn::Sub(values, values));
  });
  return hn::AllTrue(kFloatTag, hn::Eq(differences, splat(0)));
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {
namespace {

constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockFloats = 2048;
constexpr int64_t kTaskFloats = 16 * kBlockFloats;

// Some channels of one image. Few channels would fill no vector, so several pixels then count as one.
class Block {
 public:
  Block(const Requantization& how, Range channels, int64_t repeats, const float* gates) : how_(how) {
    const float** arrays[] = {&how_.scales, &how_.bias, &how_.residual_scales, &how_.multipliers, &how_.offsets};
    for (int i = 0; i < 5; ++i) {
      if (*arrays[i] == nullptr) continue;
      std::copy_n(*arrays[i] + channels.begin, channels.size(), copies_[i]);
      if (gates != nullptr && i < 2)
        binary_row(Binary::Mul, copies_[i], gates + channels.begin, copies_[i], channels.size());
      for (int64_t pixel = 1; pixel < repeats; ++pixel)
        std::copy_n(copies_[i], channels.size(), copies_[i] + pixel * channels.size());
      *arrays[i] = copies_[i];
    }
    how_.channels *= repeats;
  }

  // That many rows, which start `offset` elements into the images.
  void run(Pixels in, int64_t offset, int64_t rows, int64_t columns) const {
    Requantization how = how_;
    const auto move = [offset](auto*& pointer) { pointer += pointer != nullptr ? offset : 0; };
    move(how.residual.bytes), move(how.residual.floats), move(how.out.bytes), move(how.out.floats);
    alignas(64) float values[kBlockFloats];
    const int64_t stride = round_up(columns, 16);
    for (int64_t row = 0; row < rows; row += kBlockFloats / stride) {
      const Range some{row, std::min(row + kBlockFloats / stride, rows)};
      RL_DISPATCH(read_pixels)(in, offset + row * how.channels, how.channels, values, stride, some.size(), columns);
      requantize(how, values, stride, some, {0, columns});
    }
  }

 private:
  Requantization how_;
  float copies_[5][kBlockColumns];
};

}  // namespace

void requantize(const Requantization& how, float* values, int64_t stride, Range pixels, Range channels) {
  RL_DISPATCH(requantize)(how, values, stride, pixels, channels);
}

void requantize_images(const Requantization& how, Pixels in, const float* gates, int64_t images, int64_t pixels,
                       const Workspace& workspace) {
  const int64_t channels = how.channels;
  if (images * pixels * channels == 0) return;
  const int64_t repeats = std::max<int64_t>(kBlockColumns / channels, 1);
  const int64_t strips = divide_up(channels, kBlockColumns);
  const int64_t parts = divide_up(pixels * std::min(channels, kBlockColumns), kTaskFloats);
  const double work = 16 * static_cast<double>(images * pixels * channels);
  workspace.parallel_for(images * parts * strips, work, [&](int64_t task, Worker&) {
    const int64_t image = task / strips / parts;
    const Range part = part_of(pixels, parts, task / strips % parts).shifted(image * pixels);
    const Range strip{task % strips * kBlockColumns, std::min((task % strips + 1) * kBlockColumns, channels)};
    const Block block(how, strip, repeats, gates != nullptr ? gates + image * channels : nullptr);
    block.run(in, part.begin * channels + strip.begin, part.size() / repeats, strip.size() * repeats);
    if (const int64_t rest = part.size() % repeats) block.run(in, (part.end - rest) * channels, 1, rest * channels);
  });
}

bool are_finite(const float* x, int64_t n) { return RL_DISPATCH(are_finite)(x, n); }

}  // namespace rushlight::compute
#endif
