#pragma once

#include "runtime/compute/gemm/gemm.h"
#include "runtime/compute/recurrent/cells.h"

// The part of a recurrent layer that must go step by step. The input's share of the gates is a linear layer before it.
namespace rushlight::compute {

struct Recurrence {
  // The most sequences that take a step together.
  static constexpr int64_t kMostRows = 48;

  Cell cell = Cell::Tanh;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t directions = 1;  // The second goes backwards.
  int64_t units = 0;
  int64_t width = 0;  // Of the hidden state. An LSTM projects its units to that, if the two differ.

  const float* input = nullptr;       // [steps, batch, directions, gates, units]
  const float* bias = nullptr;        // [directions, units], as CellRow has it.
  const float* projection = nullptr;  // For each direction, [units, width] in panels.
  const float* hidden = nullptr;      // [directions, batch, width], before the first step.
  float* memory = nullptr;            // [directions, batch, units], which an LSTM updates.
  float* out = nullptr;               // [steps, batch, directions, width]

  bool projects() const { return width != units; }
  // The weight is this many matrices of [width, units] for each direction, in whole panels: the gates', and then the
  // projection's transpose.
  int64_t matrices() const { return gates_of(cell) + (projects() ? 1 : 0); }
  int64_t padded_units() const { return round_up(units, kPanel); }
};

// The hidden state's product with the weight, in whatever format that has.
struct HiddenProduct {
  // `product` lacks only its right side, which starts at that panel. It has a workspace of one thread. The order in
  // which it reads the panels makes no difference to the result, but is better reversed if it is `backwards`.
  FunctionRef<void(const Gemm& product, int64_t panel, bool backwards, const Workspace& workspace)> multiply;
  Scratch scratch;
};

// That for panels of floats, which needs no scratch.
void multiply_hidden(const Weights& panels, const Gemm& product, int64_t panel, bool backwards);

Scratch recurrence_scratch(const Recurrence& layer, const HiddenProduct& weight);
void recur(const Recurrence& layer, const HiddenProduct& weight, const Workspace& workspace);

}  // namespace rushlight::compute
