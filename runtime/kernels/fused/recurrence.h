#pragma once

#include "runtime/compute/recurrent/recurrence.h"
#include "runtime/kernels/fused/layer.h"

// What the float and the quantized recurrence share. exir/backends/native/recurrent.py says what they compute.
namespace rushlight::kernels {

struct RecurrenceArguments : NamedArguments {
  const Tensor& input = read.tensor();
  const Tensor& panels = read.tensor();
  std::string_view cell = read.string();
  const Tensor& hidden = read.tensor();
  const Tensor* memory = read.optional_tensor();
  const Tensor* bias = read.optional_tensor();
};

// All of the layer but its weight. Sizes the output.
Result<compute::Recurrence> read_recurrence(const Job& job, const RecurrenceArguments& args);

// fetch(column, out) writes a column of the weight as floats. Columns are counted through all the panels.
Status run_recurrence(Job& job, const RecurrenceArguments& args, compute::Recurrence layer,
                      const compute::HiddenProduct& weight, FunctionRef<void(int64_t, float*)> fetch);

}  // namespace rushlight::kernels
