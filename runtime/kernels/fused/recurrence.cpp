// LSTM, GRU and plain recurrent layers.

#include "runtime/kernels/fused/recurrence.h"

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

using compute::Cell;
using compute::kPanel;
using compute::Recurrence;

Result<Cell> read_cell(std::string_view wanted) {
  constexpr std::pair<std::string_view, Cell> kCells[] = {
      {"rnn_tanh", Cell::Tanh}, {"rnn_relu", Cell::Relu}, {"gru", Cell::Gru}, {"lstm", Cell::Lstm}};
  for (const auto& [name, cell] : kCells) {
    if (name == wanted) return cell;
  }
  return fail(Error::NotSupported, "there is no recurrent cell called '{}'", wanted);
}

// How many rows at the start of the output hold the final memory.
int64_t memory_rows(const Recurrence& layer) {
  return layer.cell == Cell::Lstm ? divide_up(layer.units, layer.width) : 0;
}

void write_memory(const Recurrence& layer, float* out) {
  for (int64_t first = 0; first < layer.units; first += layer.width) {
    const int64_t count = std::min(layer.width, layer.units - first);
    for (int64_t row = 0; row < layer.batch; ++row) {
      for (int64_t direction = 0; direction < layer.directions; ++direction, out += layer.width) {
        std::copy_n(layer.memory + (direction * layer.batch + row) * layer.units + first, count, out);
        std::fill(out + count, out + layer.width, 0.0F);
      }
    }
  }
}

// The file has the projection's transpose, so that it has the gates' depth and the layer has one weight to quantize.
Result<const float*> projection_panels(Job& job, const Tensor& source, const Recurrence& layer,
                                       FunctionRef<void(int64_t, float*)> fetch) {
  const int64_t size = compute::packed_size(layer.units, layer.width);
  const auto pack = [&](const Job& own, const Tensor& panels) {
    fill_zeros(own, panels);
    float* row = panels.data<float>() + layer.directions * size;
    for (int64_t direction = 0; direction < layer.directions; ++direction) {
      for (int64_t unit = 0; unit < layer.units; ++unit) {
        fetch(((direction + 1) * layer.matrices() - 1) * layer.padded_units() + unit, row);
        float* out = panels.data<float>() + direction * size + unit * kPanel;
        for (int64_t i = 0; i < layer.width; ++i) out[i / kPanel * layer.units * kPanel + i % kPanel] = row[i];
      }
    }
  };
  RL_ASSIGN(const Tensor panels, job.derived(source, {layer.directions * size + layer.width}, pack));
  return panels.data<const float>();
}

Status recurrence(Job& job, const RecurrenceArguments& args) {
  RL_ASSIGN(const Recurrence layer, read_recurrence(job, args));
  RL_ASSIGN(const compute::Weights panels,
            read_panels(job, args.panels, layer.directions * layer.matrices(), layer.width, layer.units));
  const auto multiply = [&](const compute::Gemm& product, int64_t panel, bool backwards, const Workspace&) {
    compute::multiply_hidden(panels, product, panel, backwards);
  };
  return run_recurrence(job, args, layer, {multiply, {}}, [&](int64_t column, float* out) {
    const compute::Weights first = panels + (column / kPanel * layer.width * kPanel + column % kPanel);
    convert({out, DType::Float32, 0, 1}, {const_cast<std::byte*>(first.bytes()), first.dtype(), 0, kPanel},
            {1, layer.width});
  });
}

constexpr Operator kOps[] = {fused_op<recurrence>("rushlight::recurrence.out", kPanelDTypes)};

}  // namespace

Result<Recurrence> read_recurrence(const Job& job, const RecurrenceArguments& args) {
  Recurrence layer;
  RL_ASSIGN(layer.cell, read_cell(args.cell));
  RL_TRY(check_floats(job, "the input", args.input, row_major(3)));
  RL_TRY(check_floats(job, "the hidden state", args.hidden, row_major(3)));
  RL_CHECK((args.memory != nullptr) == (layer.cell == Cell::Lstm), "an LSTM has a memory, and no other cell does");
  if (args.memory != nullptr) RL_TRY(check_floats(job, "the memory", *args.memory, row_major(3)));
  layer.steps = args.input.size(0);
  layer.batch = args.input.size(1);
  layer.directions = args.hidden.size(0);
  layer.width = args.hidden.size(2);
  layer.units = args.memory != nullptr ? args.memory->size(2) : layer.width;
  RL_TRY(check_range("the number of directions", {layer.directions}, 1, 2));
  RL_TRY(check_range("the sizes of the state", {layer.width, layer.units}, 1));
  RL_TRY(check_range("the length and the batch", {layer.steps, layer.batch}, 0));
  const int64_t gates = layer.directions * compute::gates_of(layer.cell) * layer.units;
  RL_CHECK(args.input.size(2) == gates, "expected {} gates at each step, got {}", gates, args.input);
  for (const Tensor* state : {&args.hidden, args.memory}) {
    if (state == nullptr || job.is_loading()) continue;
    RL_CHECK(state->size(0) == layer.directions && state->size(1) == layer.batch,
             "expected a state for {} directions of {} sequences, got {}", layer.directions, layer.batch, *state);
  }
  RL_CHECK(args.bias == nullptr || layer.cell == Cell::Gru, "only a GRU has a bias of its own");
  RL_ASSIGN(layer.bias, optional_vector(job, "the bias", args.bias, layer.directions * layer.units));
  RL_TRY(size_float_output(job, {memory_rows(layer) + layer.steps, layer.batch, layer.directions * layer.width},
                           row_major(3)));
  layer.input = args.input.data<float>();
  layer.hidden = args.hidden.data<float>();
  return layer;
}

Status run_recurrence(Job& job, const RecurrenceArguments& args, Recurrence layer, const compute::HiddenProduct& weight,
                      FunctionRef<void(int64_t, float*)> fetch) {
  if (layer.projects()) {
    RL_ASSIGN(layer.projection, projection_panels(job, args.panels, layer, fetch));
  }
  if (args.memory != nullptr) {
    RL_ASSIGN(const Tensor memory, job.temporary(DType::Float32, args.memory->sizes()));
    copy(job, memory, *args.memory);
    layer.memory = memory.data<float>();
  }
  return job.with_threads(compute::recurrence_scratch(layer, weight), [&](const Workspace& threads) {
    float* out = job.out().data<float>();
    layer.out = out + memory_rows(layer) * layer.batch * layer.directions * layer.width;
    compute::recur(layer, weight, threads);
    if (layer.cell == Cell::Lstm) write_memory(layer, out);
  });
}

extern constexpr Span<const Operator> kRecurrenceOps = selected<kOps>();

}  // namespace rushlight::kernels
