#include "runtime/kernels/loops/reduce.h"

#include <algorithm>

#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

// How many results are worked on together. That many complex numbers fill a Block.
constexpr int64_t kGroup = kBlockBytes / sizeof(Complex);
// A reduction to one result is cut into at most this many parts, for threads to share.
constexpr int64_t kParts = 32;
// The longest piece of a row that an accumulator gets at once: it may read that twice, from the L1 cache.
constexpr int64_t kPiece = 4096;
// About as many elements as a group of rows has together.
constexpr int64_t kGroupElements = 32768;

struct States {
  alignas(64) std::byte bytes[kGroup * Reducer::kMaxStateBytes];
  void* at(int64_t part) { return bytes + part * Reducer::kMaxStateBytes; }
};

// `x` with only the axes that are in `axes`, or only those that are not.
Tensor part_of(const Tensor& x, Axes axes) {
  Dims order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes[axis]) order.push_back(axis);
  }
  return permute(x, order);
}

class Folder {
 public:
  Folder(const Reducer& reducer, const Reduction& reduction, const Walk& folded)
      : reducer_(reducer), reduction_(reduction), folded_(folded), folding_{folded.count(), reduction.parameter} {}

  // Adds tiles [begin, end) of the folded axes to the states of a group of results.
  void add(void* states, const Tile& group, Extent size, int64_t begin, int64_t end) const {
    const Plane& corner = group.planes[0];
    const std::ptrdiff_t shift = static_cast<std::byte*>(corner.data) - reduction_.input.data();
    folded_.visit(size, begin, end, [&](const Tile& piece) {
      Plane x = piece.planes[0];
      x.data = static_cast<std::byte*>(x.data) + shift;
      x.row_stride = corner.stride;
      add_plane(states, x, {group.extent.columns, piece.extent.columns}, piece.first);
    });
  }

  void merge(void* state, const void* later) const { reducer_.merge(state, later, folding_); }

  void finish(const void* states, const Tile& group) const {
    Block results[2];
    reducer_.finish(states, group.extent.columns, folding_, results[0].bytes, results[1].bytes);
    for (int i = 0; i < (reduction_.second_out != nullptr ? 2 : 1); ++i) {
      convert(group.planes[i + 1], Plane::packed(results[i].bytes, reducer_.results[i], group.extent), group.extent);
    }
  }

 private:
  void add_plane(void* states, Plane x, Extent extent, int64_t position) const {
    const bool across = x.stride != 1 && x.row_stride == 1 && extent.rows > 1;
    if (x.dtype == reducer_.input && reduction_.dtype == x.dtype && (x.stride == 1 || across)) {
      reducer_.add(states, x, extent, position, folding_);
      return;
    }
    Block block;
    const int64_t step = static_cast<int64_t>(kBlockBytes / element_size(reducer_.input)) / extent.rows;
    for (int64_t done = 0; done < extent.columns; done += step) {
      const Extent part{extent.rows, std::min(step, extent.columns - done)};
      const Plane staged{block.bytes, reducer_.input, across ? 1 : part.columns, across ? part.rows : 1};
      convert_via(reduction_.dtype, staged, x.from_column(done), part);
      reducer_.add(states, staged, part, position + done, folding_);
    }
  }

  const Reducer& reducer_;
  const Reduction& reduction_;
  const Walk& folded_;
  Folding folding_;
};

}  // namespace

Dims reduced_sizes(const Tensor& x, Axes axes, bool keepdim) {
  Dims sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis] || keepdim) sizes.push_back(axes[axis] ? 1 : x.size(axis));
  }
  return sizes;
}

void reduce(const Job& job, const Reducer& reducer, const Reduction& reduction) {
  if (job.is_shape_inference()) return;
  const auto kept_part = [&](const Tensor& x) {
    return x.rank() == reduction.input.rank() ? part_of(x, ~reduction.axes) : x;
  };
  const Tensor inner = part_of(reduction.input, reduction.axes);
  const Tensor outer = kept_part(reduction.input);
  const Tensor first = kept_part(reduction.out);
  const Tensor second = reduction.second_out != nullptr ? kept_part(*reduction.second_out) : first;
  const Walk folded(inner.sizes(), {&inner}, reducer.ordered ? Walk::Order::Logical : Walk::Order::Memory);
  const Walk kept(outer.sizes(), {&outer, &first, &second}, Walk::Order::Memory);
  const Folder folder(reducer, reduction, folded);
  const Extent piece{1, kPiece};
  const int64_t pieces = folded.tile_count(piece);
  const auto add = [&](void* states, const Tile& group, int64_t begin, int64_t end) {
    job.in_steps(begin, end, kPiece * group.extent.columns,
                 [&](int64_t from, int64_t to) { folder.add(states, group, piece, from, to); });
  };

  if (kept.count() == 1 && pieces > 1) {
    kept.visit({1, 1}, [&](const Tile& only) {
      States states;
      const int64_t share = divide_up(pieces, kParts);
      const int64_t parts = divide_up(pieces, share);
      for (int64_t part = 0; part < parts; ++part) reducer.start(states.at(part), 1);
      job.parallel_for(parts, folded.count() / parts, [&](int64_t begin, int64_t end, Worker&) {
        for (int64_t part = begin; part < end; ++part) {
          add(states.at(part), only, part * share, std::min(pieces, (part + 1) * share));
        }
      });
      for (int64_t part = 1; part < parts; ++part) folder.merge(states.at(0), states.at(part));
      folder.finish(states.at(0), only);
    });
    return;
  }

  // Neighbours in memory go together. Otherwise a group is only there to spread the cost of starting and finishing, and
  // is small if its rows must share a Block.
  const bool across = kept.column_stride(0) < folded.column_stride(0);
  const bool is_staged =
      inner.dtype() != reducer.input || reduction.dtype != reducer.input || folded.column_stride(0) != 1;
  const int64_t rows = is_staged ? kGroup / std::max<int64_t>(folded.columns(), 1)
                                 : kGroupElements / std::max<int64_t>(folded.count(), 1);
  const int64_t group = across ? kGroup : std::clamp<int64_t>(rows, 1, kGroup);
  kept.visit(job, {1, group}, folded.count(), [&](const Tile& tile, Worker&) {
    States states;
    reducer.start(states.bytes, tile.extent.columns);
    add(states.bytes, tile, 0, pieces);
    folder.finish(states.bytes, tile);
  });
}

}  // namespace rushlight::kernels
