#pragma once

#include <cstdint>

// The element-wise part of a recurrent layer's step. The gates are in PyTorch's order.
namespace rushlight::compute {

enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

constexpr int64_t gates_of(Cell cell) { return cell == Cell::Lstm ? 4 : (cell == Cell::Gru ? 3 : 1); }

// Consecutive units of one sequence, at one step.
struct CellRow {
  int64_t units;
  const float* from_input;  // The input's share of each gate, `input_stride` apart.
  int64_t input_stride;
  const float* from_hidden;  // And the hidden state's.
  int64_t hidden_stride;
  const float* bias;      // For a GRU, whose reset gate scales it: the candidate's, or null.
  const float* previous;  // For a GRU: the hidden state.
  float* memory;          // For an LSTM, which updates it.
  float* out;
};

void apply_cell(Cell cell, const CellRow& row);

}  // namespace rushlight::compute
