#include "runtime/kernels/loops/gather.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/vectorized.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kTileElements = 4096;

// How the numbers in a tile's third plane become offsets. As made by default, it takes them as they are.
struct Scale {
  int64_t stride = 1;
  uint64_t last = UINT64_MAX;
};

// Calls body(plain element, indexed element) over a tile whose planes are: plain, indexed, numbers.
template <class T, class Body>
bool for_each_pair(const Tile& tile, Scale scale, const Body& body) {
  const int64_t columns = tile.extent.columns;
  const auto pair_up = [&](auto plain_stride, auto indexed_stride, auto number_stride, auto stride) {
    for (int64_t row = 0; row < tile.extent.rows; ++row) {
      T* plain = tile.planes[0].row<T>(row);
      T* indexed = tile.planes[1].row<T>(row);
      const int64_t* numbers = tile.planes[2].row<int64_t>(row);
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) {
        const int64_t number = numbers[i * number_stride];
        if (static_cast<uint64_t>(number) > scale.last) return false;
        body(plain[i * plain_stride], indexed[i * indexed_stride + number * stride]);
      }
    }
    return true;
  };
  constexpr std::integral_constant<int64_t, 1> kOne;
  if (tile.planes[0].stride == 1 && tile.planes[1].stride == 0 && tile.planes[2].stride == 1 && scale.stride == 1) {
    return pair_up(kOne, std::integral_constant<int64_t, 0>(), kOne, kOne);
  }
  return pair_up(tile.planes[0].stride, tile.planes[1].stride, tile.planes[2].stride, scale.stride);
}

template <bool kGathers, class T>
bool move_elements(const Tile& tile, Scale scale) {
  if (tile.planes[0].stride != 1 || tile.planes[1].stride != 1 || tile.planes[2].stride != 0) {
    return for_each_pair<T>(tile, scale,
                            [](T& plain, T& indexed) { (kGathers ? plain : indexed) = kGathers ? indexed : plain; });
  }
  for (int64_t row = 0; row < tile.extent.rows; ++row) {
    const int64_t number = *tile.planes[2].row<int64_t>(row);
    if (static_cast<uint64_t>(number) > scale.last) return false;
    T* plain = tile.planes[0].row<T>(row);
    T* indexed = tile.planes[1].row<T>(row) + number * scale.stride;
    std::memmove(kGathers ? plain : indexed, kGathers ? indexed : plain, tile.extent.columns * sizeof(T));
  }
  return true;
}

template <bool kGathers>
bool move(const Tile& tile, Scale scale) {
  bool fits = true;
  dispatch_by_size(tile.planes[0].dtype,
                   [&](auto zero) { fits = move_elements<kGathers, decltype(zero)>(tile, scale); });
  return fits;
}

template <class T>
bool combine_into(const Tile& tile, Scale scale, Combine combine) {
  using C = Computed<T>;
  const auto with = [&](auto function) {
    return for_each_pair<T>(tile, scale,
                            [&](T& value, T& target) { target = cast<T>(function(cast<C>(target), cast<C>(value))); });
  };
  if constexpr (!kIsComplex<T>) {
    if (combine == Combine::Max) return with([](C a, C b) { return larger(a, b); });
    if (combine == Combine::Min) return with([](C a, C b) { return smaller(a, b); });
  }
  if (combine == Combine::Multiply) return with([](C a, C b) { return times(a, b); });
  return with([](C a, C b) { return plus(a, b); });
}

bool gather(const Job& job, const Tensor& out, const Tensor& indexed, const Tensor& numbers, Scale scale) {
  std::atomic<bool> fits{true};
  const Walk walk(out.sizes(), {&out, &indexed, &numbers}, Walk::Order::Memory);
  walk.visit(job, walk.tile_size(kTileElements), 2, [&](const Tile& tile, Worker&) {
    if (fits.load(std::memory_order_relaxed) && !move<true>(tile, scale)) fits = false;
  });
  return fits;
}

bool scatter(const Job& job, const Tensor& indexed, const Tensor& numbers, Scale scale, const Tensor& values,
             Combine combine) {
  bool fits = true;
  const Walk walk(indexed.sizes(), {&values, &indexed, &numbers}, Walk::Order::Logical);
  const auto write = [&](const Tile& tile) {
    if (combine == Combine::Replace) {
      fits = fits && move<false>(tile, scale);
    } else {
      dispatch<kAllDTypes>(values.dtype(),
                           [&](auto zero) { fits = fits && combine_into<decltype(zero)>(tile, scale, combine); });
    }
  };
  const Extent size = walk.tile_size(kTileElements);
  job.in_steps(0, walk.tile_count(size), kTileElements,
               [&](int64_t begin, int64_t end) { walk.visit(size, begin, end, write); });
  return fits;
}

constexpr int64_t kTileIndices = kBlockBytes / sizeof(int64_t);

// The indices in a tile's second plane.
class Positions {
 public:
  explicit Positions(const Tile& tile) : count_(tile.extent.count()) {
    convert(Plane::packed(numbers_, DType::Int64, tile.extent), tile.planes[1], tile.extent);
  }

  const int64_t* data() const { return numbers_; }

  std::optional<int64_t> first_outside(int64_t least, int64_t size) const {
    const auto is_outside = [=](int64_t position) { return int64_t{position < least} | int64_t{position >= size}; };
    int64_t faults = 0;
    vectorized([=, &faults, from = data(), count = count_] {
      int64_t found = 0;
#pragma omp simd reduction(| : found)
      for (int64_t i = 0; i < count; ++i) found |= is_outside(from[i]);
      faults = found;
    });
    if (faults == 0) return std::nullopt;
    return *std::find_if(numbers_, numbers_ + count_, is_outside);
  }

 private:
  int64_t numbers_[kTileIndices];
  int64_t count_;
};

int64_t least_index(int64_t size, Negative negative) { return negative == Negative::FromTheEnd ? -size : 0; }

}  // namespace

Result<Tensor> start_offsets(const Job& job, const Dims& sizes) {
  RL_ASSIGN(const Tensor offsets, job.temporary(DType::Int64, sizes));
  std::fill_n(offsets.data<int64_t>(), offsets.numel(), 0);
  return offsets;
}

Status check_indices(const Tensor& index, const Tensor& x, int axis, Negative negative) {
  const int64_t size = x.size(axis);
  const int64_t least = least_index(size, negative);
  std::optional<int64_t> outside;
  const Walk walk(index.sizes(), {&index, &index}, Walk::Order::Logical);
  walk.visit(walk.tile_size(kTileIndices), [&](const Tile& tile) {
    if (!outside) outside = Positions(tile).first_outside(least, size);
  });
  RL_CHECK(!outside, "index {} is outside [{}, {}) for dimension {} of {}", outside.value_or(0), least, size, axis, x);
  return {};
}

Status add_offsets(const Job& job, const Tensor& offsets, const Tensor& index, const Tensor& x, int axis,
                   Negative negative) {
  const int64_t size = x.size(axis);
  const int64_t stride = x.stride(axis);
  std::atomic<bool> fits{true};
  const Walk walk(offsets.sizes(), {&offsets, &index}, Walk::Order::Logical);
  walk.visit(job, walk.tile_size(kTileIndices), 4, [&](const Tile& tile, Worker&) {
    const Positions positions(tile);
    if (positions.first_outside(least_index(size, negative), size)) {
      fits = false;
      return;
    }
    vectorized([=, from = positions.data(), sums = tile.planes[0].row<int64_t>(0), count = tile.extent.count()] {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) sums[i] += (from[i] + (-int64_t{from[i] < 0} & size)) * stride;
    });
  });
  // The message names the first, whichever thread met one.
  return fits ? Status() : check_indices(index, x, axis, negative);
}

void for_each_true(const Tensor& mask, const Tensor& x, FunctionRef<void(const int64_t*, int64_t)> body) {
  constexpr int64_t kBatch = kBlockBytes / sizeof(int64_t);
  const Walk walk(mask.sizes(), {&mask, &x}, Walk::Order::Logical);
  walk.visit(walk.tile_size(kBatch), [&](const Tile& tile) {
    const Plane flags = tile.planes[0];
    const Plane places = tile.planes[1];
    const int64_t corner =
        (static_cast<std::byte*>(places.data) - x.data()) / static_cast<int64_t>(element_size(x.dtype()));
    int64_t offsets[kBatch];
    int64_t found = 0;
    for (int64_t row = 0; row < tile.extent.rows; ++row) {
      for (int64_t i = 0; i < tile.extent.columns; ++i) {
        offsets[found] = corner + row * places.row_stride + i * places.stride;
        found += flags.row<Bool>(row)[i * flags.stride] ? 1 : 0;
      }
    }
    body(offsets, found);
  });
}

int64_t count_true(const Tensor& mask) {
  int64_t count = 0;
  const Walk walk(mask.sizes(), {&mask}, Walk::Order::Memory);
  walk.visit(walk.tile_size(kBlockBytes), [&](const Tile& tile) {
    Block flags;
    convert(Plane::packed(flags.bytes, mask.dtype(), tile.extent), tile.planes[0], tile.extent);
    vectorized([&count, bytes = &flags.bytes[0], n = tile.extent.count()] {
      uint16_t found = 0;
#pragma omp simd reduction(+ : found)
      for (int64_t i = 0; i < n; ++i) found += bytes[i] != std::byte{0} ? 1 : 0;
      count += found;
    });
  });
  return count;
}

void gather(const Job& job, const Tensor& out, const Tensor& indexed, const Tensor& offsets) {
  gather(job, out, indexed, offsets, Scale());
}

bool gather(const Job& job, const Tensor& out, const Tensor& indexed, const Picks& picks) {
  if (picks.size == 0 || out.numel() == 0) return picks.index.numel() == 0;
  return gather(job, out, indexed, picks.index, {picks.stride, static_cast<uint64_t>(picks.size - 1)});
}

void scatter(const Job& job, const Tensor& indexed, const Tensor& offsets, const Tensor& values, Combine combine) {
  scatter(job, indexed, offsets, Scale(), values, combine);
}

bool scatter(const Job& job, const Tensor& indexed, int axis, const Picks& picks, const Tensor& values,
             Combine combine) {
  if (picks.size == 0 || indexed.numel() == 0) return picks.index.numel() == 0;
  const Scale scale{picks.stride, static_cast<uint64_t>(picks.size - 1)};
  int shared = 0;
  while (shared < indexed.rank() && (shared == axis || indexed.size(shared) == 1)) ++shared;
  if (shared == indexed.rank()) return scatter(job, indexed, picks.index, scale, values, combine);
  // Neighbours in memory stay with one thread.
  const int64_t together = divide_up(64, std::max<int64_t>(indexed.stride(shared), 1));
  const int64_t length = indexed.size(shared);
  const Tensor spread = expand(values, indexed.sizes());
  std::atomic<bool> fits{true};
  job.parallel_for(divide_up(length, together), times(indexed.numel() / length, 2 * together),
                   [&](int64_t begin, int64_t end, Worker&) {
                     const int64_t first = begin * together;
                     const auto part = [&](const Tensor& x) {
                       return narrow(x, shared, first, std::min(end * together, length) - first);
                     };
                     if (!scatter(job, part(indexed), part(picks.index), scale, part(spread), combine)) fits = false;
                   });
  return fits;
}

}  // namespace rushlight::kernels
