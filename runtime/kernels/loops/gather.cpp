#include "runtime/kernels/loops/gather.h"

#include <algorithm>
#include <cstring>

#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/vectorized.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kTileElements = 4096;

// Calls body(plain element, indexed element) over a tile whose planes are: plain, indexed, offsets.
template <class T, class Body>
void for_each_pair(const Tile& tile, const Body& body) {
  const int64_t plain_stride = tile.planes[0].stride;
  const int64_t indexed_stride = tile.planes[1].stride;
  const int64_t offset_stride = tile.planes[2].stride;
  const int64_t columns = tile.extent.columns;
  for (int64_t row = 0; row < tile.extent.rows; ++row) {
    T* plain = tile.planes[0].row<T>(row);
    T* indexed = tile.planes[1].row<T>(row);
    const int64_t* offsets = tile.planes[2].row<int64_t>(row);
    for (int64_t i = 0; i < columns; ++i) {
      body(plain[i * plain_stride], indexed[i * indexed_stride + offsets[i * offset_stride]]);
    }
  }
}

template <bool kGathers>
void move(const Tile& tile) {
  dispatch_by_size(tile.planes[0].dtype, [&](auto zero) {
    using T = decltype(zero);
    if (tile.planes[0].stride != 1 || tile.planes[1].stride != 1 || tile.planes[2].stride != 0) {
      for_each_pair<T>(tile, [](T& plain, T& indexed) { (kGathers ? plain : indexed) = kGathers ? indexed : plain; });
      return;
    }
    for (int64_t row = 0; row < tile.extent.rows; ++row) {
      T* plain = tile.planes[0].row<T>(row);
      T* indexed = tile.planes[1].row<T>(row) + *tile.planes[2].row<int64_t>(row);
      std::memmove(kGathers ? plain : indexed, kGathers ? indexed : plain, tile.extent.columns * sizeof(T));
    }
  });
}

template <class T>
void combine_into(const Tile& tile, Combine combine) {
  using C = Computed<T>;
  const auto with = [&](auto function) {
    for_each_pair<T>(tile, [&](T& value, T& target) { target = cast<T>(function(cast<C>(target), cast<C>(value))); });
  };
  if (combine == Combine::Add) with([](C a, C b) { return plus(a, b); });
  if (combine == Combine::Multiply) with([](C a, C b) { return times(a, b); });
  if constexpr (!kIsComplex<T>) {
    if (combine == Combine::Max) with([](C a, C b) { return larger(a, b); });
    if (combine == Combine::Min) with([](C a, C b) { return smaller(a, b); });
  }
}

}  // namespace

Result<Tensor> start_offsets(const Job& job, const Dims& sizes) {
  RL_ASSIGN(const Tensor offsets, job.temporary(DType::Int64, sizes));
  std::fill_n(offsets.data<int64_t>(), offsets.numel(), 0);
  return offsets;
}

Status add_offsets(const Tensor& offsets, const Tensor& index, const Tensor& x, int axis, Negative negative) {
  const int64_t size = x.size(axis);
  const int64_t stride = x.stride(axis);
  const int64_t least = negative == Negative::FromTheEnd ? -size : 0;
  std::optional<int64_t> outside;
  const Walk walk(offsets.sizes(), {&offsets, &index}, Walk::Order::Logical);
  walk.visit(walk.tile_size(kBlockBytes / sizeof(int64_t)), [&](const Tile& tile) {
    if (outside) return;
    int64_t positions[kBlockBytes / sizeof(int64_t)];
    convert(Plane::packed(positions, DType::Int64, tile.extent), tile.planes[1], tile.extent);
    int64_t* sums = tile.planes[0].row<int64_t>(0);
    const int64_t count = tile.extent.count();
    const auto is_outside = [=](int64_t position) { return int64_t{position < least} | int64_t{position >= size}; };
    int64_t faults = 0;
    vectorized([=, &faults, from = &positions[0]] {
      int64_t found = 0;
#pragma omp simd reduction(| : found)
      for (int64_t i = 0; i < count; ++i) {
        found |= is_outside(from[i]);
        sums[i] = plus(sums[i], times(plus(from[i], -int64_t{from[i] < 0} & size), stride));
      }
      faults = found;
    });
    if (faults != 0) outside = *std::find_if(positions, positions + count, is_outside);
  });
  RL_CHECK(!outside, "index {} is outside [{}, {}) for dimension {} of {}", outside.value_or(0), least, size, axis, x);
  return {};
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
  for_each_true(mask, mask, [&](const int64_t* /*offsets*/, int64_t n) { count += n; });
  return count;
}

void gather(const Job& job, const Tensor& out, const Tensor& indexed, const Tensor& offsets) {
  const Walk walk(out.sizes(), {&out, &indexed, &offsets}, Walk::Order::Memory);
  walk.visit(job, walk.tile_size(kTileElements), 2, [](const Tile& tile, Worker&) { move<true>(tile); });
}

void scatter(const Job& job, const Tensor& indexed, const Tensor& offsets, const Tensor& values, Combine combine) {
  const Walk walk(indexed.sizes(), {&values, &indexed, &offsets}, Walk::Order::Logical);
  const auto write = [&](const Tile& tile) {
    if (combine == Combine::Replace) {
      move<false>(tile);
    } else {
      dispatch<kAllDTypes>(values.dtype(), [&](auto zero) { combine_into<decltype(zero)>(tile, combine); });
    }
  };
  const Extent size = walk.tile_size(kTileElements);
  job.in_steps(0, walk.tile_count(size), kTileElements,
               [&](int64_t begin, int64_t end) { walk.visit(size, begin, end, write); });
}

}  // namespace rushlight::kernels
