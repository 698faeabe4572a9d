#include "runtime/compute/recurrent/recurrence.h"

#include <algorithm>

namespace rushlight::compute {
namespace {

// Threads that share a step meet after it, and then fetch the state from each other's caches. By estimate, that pays
// if each has this many multiply-adds, where reading a weight counts as two.
constexpr double kLeastShareOfStep = 300'000;
// With fewer sequences than this, a thread waits on the weights, and is better off with a part of those.
constexpr int64_t kFewestRows = 6;
// Weights that fit a core's own cache.
constexpr int64_t kCachedWeights = int64_t{160} * 1024;

// A part of one step.
struct Tile {
  int64_t direction;
  Range rows;
  Range columns;
};

// An odd number of cache lines, so that rows do not compete for one set of the cache.
int64_t sums_stride(const Recurrence& layer) { return gates_of(layer.cell) * layer.padded_units() | kPanel; }

uint64_t sums_bytes(const Recurrence& layer) {
  return float_bytes(std::min(layer.batch, Recurrence::kMostRows) * sums_stride(layer));
}

class Sweep {
 public:
  Sweep(const Recurrence& layer, const HiddenProduct& weight, float* unprojected)
      : layer_(layer), weight_(weight), unprojected_(unprojected), gates_(gates_of(layer.cell)) {}

  // The tile's columns are units, and start at a panel.
  void advance(int64_t step, const Tile& tile, Worker& worker) const {
    const int64_t units = layer_.units;
    const int64_t first = tile.columns.begin;
    const int64_t state = tile.direction * layer_.batch + tile.rows.begin;
    const float* input = layer_.input + place(step, tile) * gates_ * units + first;
    if (tile.rows.size() == 1) prefetch_gates(input, tile.columns.size());
    const Matrices previous = step == 0 ? Matrices{layer_.hidden + state * layer_.width, layer_.width}
                                        : Matrices{layer_.out + place(step - 1, tile) * layer_.width, out_stride()};
    multiply_gates(step, tile, previous, worker);

    float* out = layer_.projects() ? unprojected_ + state * units : layer_.out + place(step, tile) * units;
    for (int64_t row = 0; row < tile.rows.size(); ++row) {
      apply_cell(layer_.cell, {tile.columns.size(), input + row * layer_.directions * gates_ * units, units,
                               worker.floats() + row * sums_stride(layer_) + first, layer_.padded_units(),
                               layer_.bias != nullptr ? layer_.bias + tile.direction * units + first : nullptr,
                               layer_.cell == Cell::Gru ? previous.at(0, row, first) : nullptr,
                               layer_.cell == Cell::Lstm ? layer_.memory + (state + row) * units + first : nullptr,
                               out + row * (layer_.projects() ? units : out_stride()) + first});
    }
  }

  // The tile's columns are those of the hidden state.
  void project(int64_t step, const Tile& tile) const {
    Gemm product;
    product.rows = tile.rows.size();
    product.depth = layer_.units;
    product.columns = tile.columns.size();
    product.left = {unprojected_ + (tile.direction * layer_.batch + tile.rows.begin) * layer_.units, layer_.units};
    product.out = layer_.out + place(step, tile) * layer_.width + tile.columns.begin;
    product.out_row_stride = out_stride();
    multiply_hidden(layer_.projection + tile.direction * packed_size(layer_.units, layer_.width), product,
                    tile.columns.begin / kPanel, step % 2 == 1);
  }

 private:
  // Of the tile's first row, in [steps, batch, directions].
  int64_t place(int64_t step, const Tile& tile) const {
    const int64_t time = tile.direction == 0 ? step : layer_.steps - 1 - step;
    return (time * layer_.batch + tile.rows.begin) * layer_.directions + tile.direction;
  }
  int64_t out_stride() const { return layer_.directions * layer_.width; }

  Workspace alone(const Worker& worker) const {
    std::byte* rest = worker.scratch + sums_bytes(layer_);
    return {nullptr, 1, weight_.scratch, rest, rest + weight_.scratch.shared};
  }

  void prefetch_gates(const float* input, int64_t units) const {
    for (int64_t gate = 0; gate < gates_; ++gate) {
      for (int64_t unit = 0; unit < units; unit += kPanel) __builtin_prefetch(input + gate * layer_.units + unit, 0, 2);
    }
  }

  // Every other step reads the weights backwards, and so starts with those that are still in the cache.
  void multiply_gates(int64_t step, const Tile& tile, const Matrices& previous, Worker& worker) const {
    const bool backwards = step % 2 == 1;
    const bool is_whole = tile.columns.size() == layer_.units;
    const int64_t padded = layer_.padded_units();
    const int64_t parts = is_whole ? 1 : gates_;
    Gemm product;
    product.rows = tile.rows.size();
    product.depth = layer_.width;
    product.columns = is_whole ? gates_ * padded : tile.columns.size();
    product.left = previous;
    product.out_row_stride = sums_stride(layer_);
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t column = (backwards ? parts - 1 - part : part) * padded + tile.columns.begin;
      product.out = worker.floats() + column;
      weight_.multiply(product, (tile.direction * layer_.matrices() * padded + column) / kPanel, backwards,
                       alone(worker));
    }
  }

  const Recurrence& layer_;
  const HiddenProduct& weight_;
  float* unprojected_;  // [directions, batch, units]
  int64_t gates_;
};

// How a step is cut. Tiles of different directions or rows never need each other's results.
struct Cut {
  int64_t row_parts;
  int64_t column_parts;

  int64_t tiles(const Recurrence& layer) const { return layer.directions * row_parts * column_parts; }

  Tile tile(const Recurrence& layer, int64_t index, int64_t columns) const {
    const Range panels = part_of(divide_up(columns, kPanel), column_parts, index / row_parts % column_parts);
    return {index / row_parts / column_parts,
            part_of(layer.batch, row_parts, index % row_parts),
            {std::min(panels.begin * kPanel, columns), std::min(panels.end * kPanel, columns)}};
  }
};

Cut choose_cut(const Recurrence& layer, int64_t workers) {
  const int64_t threads = divide_up(workers, layer.directions);  // For each direction.
  const int64_t weights = gates_of(layer.cell) * layer.units * layer.width;
  const int64_t least_parts = divide_up(layer.batch, Recurrence::kMostRows);
  const int64_t most_parts = weights <= kCachedWeights ? layer.batch : layer.batch / kFewestRows;
  if (most_parts >= threads) return {std::min(round_up(least_parts, threads), layer.batch), 1};
  const int64_t row_parts = std::max(least_parts, most_parts);
  const int64_t rows = layer.batch / row_parts;
  const double work = static_cast<double>(weights) * static_cast<double>(rows + 2);
  const int64_t most_columns = std::clamp<int64_t>(threads / row_parts, 1, divide_up(layer.units, kPanel));
  return {row_parts, static_cast<int64_t>(std::clamp<double>(work / kLeastShareOfStep, 1, most_columns))};
}

}  // namespace

void multiply_hidden(const Weights& panels, const Gemm& product, int64_t panel, bool backwards) {
  constexpr int64_t kColumns = kStripPanels * kPanel;
  Strip strip;
  strip.rows = product.rows;
  strip.depth = product.depth;
  strip.left = product.left.data;
  strip.left_stride = product.left.row_stride;
  strip.out_stride = product.out_row_stride;
  strip.is_cached = product.depth * product.columns <= kCachedWeights;
  const int64_t strips = divide_up(product.columns, kColumns);
  const auto column_of = [&](int64_t i) { return (backwards ? strips - 1 - i : i) * kColumns; };
  const auto panels_of = [&](int64_t i) {
    return Panels{panels + (panel * kPanel + column_of(i)) * product.depth, product.depth * kPanel,
                  std::min(kColumns, product.columns - column_of(i))};
  };
  for (int64_t i = 0; i < strips; ++i) {
    strip.right = panels_of(i);
    strip.upcoming = product.rows > 1 && !strip.is_cached && i + 1 < strips ? panels_of(i + 1) : Panels();
    strip.out = product.out + column_of(i);
    run_microkernel(strip);
  }
}

Scratch recurrence_scratch(const Recurrence& layer, const HiddenProduct& weight) {
  return {layer.projects() ? float_bytes(layer.directions * layer.batch * layer.units) : 0,
          sums_bytes(layer) + weight.scratch.shared + weight.scratch.per_worker};
}

void recur(const Recurrence& layer, const HiddenProduct& weight, const Workspace& workspace) {
  if (layer.batch == 0) return;
  const Sweep sweep(layer, weight, reinterpret_cast<float*>(workspace.shared));
  const double work = static_cast<double>(layer.steps * layer.directions * (layer.batch + 2)) *
                      static_cast<double>(gates_of(layer.cell) * layer.units * layer.width);
  const Cut cut = choose_cut(layer, workspace.useful_workers(work));
  if (cut.column_parts == 1) {
    return workspace.parallel_for(cut.tiles(layer), work, [&](int64_t index, Worker& worker) {
      const Tile units = cut.tile(layer, index, layer.units);
      const Tile state = cut.tile(layer, index, layer.width);
      for (int64_t step = 0; step < layer.steps && !workspace.must_stop(); ++step) {
        sweep.advance(step, units, worker);
        if (layer.projects()) sweep.project(step, state);
      }
    });
  }
  for (int64_t step = 0; step < layer.steps && !workspace.must_stop(); ++step) {
    workspace.parallel_for(cut.tiles(layer), [&](int64_t index, Worker& worker) {
      sweep.advance(step, cut.tile(layer, index, layer.units), worker);
    });
    workspace.parallel_for(layer.projects() ? cut.tiles(layer) : 0,
                           [&](int64_t index, Worker&) { sweep.project(step, cut.tile(layer, index, layer.width)); });
  }
}

}  // namespace rushlight::compute
