#pragma once

#include "runtime/backends/xnnpack/graph.h"
#include "runtime/backends/xnnpack/schedule.h"

namespace rushlight::xnnpack {

// Turns nodes into kernel calls. Between them a value is its real numbers in float32, whatever its datatype.
class Expander {
 public:
  // If the method is only being checked, weights are not read.
  static Result<Expander> make(const Graph& graph, ScheduleBuilder& builder, const Program& program,
                               bool reads_weights);

  // Gives an input its contents, from a tensor of the dtype that its datatype is stored as.
  Status define_input(const Operand& operand, Slot* stored);
  Status expand(const Node& node);
  // The reverse, for an output.
  Result<Slot*> stored_output(const Operand& operand);

 private:
  // A filter as the integer kernels take it.
  struct IntegerFilter {
    int bits = 0;
    int64_t group = 0;
    Slot* panels = nullptr;
    Slot* scales = nullptr;
    Slot* sums = nullptr;  // Of each feature's real weights.
  };

  // Their arguments for a layer whose input has a fixed scale.
  struct StaticLayer {
    IntegerFilter filter;
    int zero_point = 0;
    Slot* scales = nullptr;
    Slot* multipliers = nullptr;
    Slot* bias = nullptr;
  };

  // What has been made of an operand so far.
  struct Forms {
    Slot* real = nullptr;
    Slot* contiguous = nullptr;
    // For a filter: one of these two, as the last node that read it needed, and how that was made.
    Slot* panels = nullptr;
    IntegerFilter integers;
    Dims recipe;
    // For rows that are quantized in each run.
    Slot* stored = nullptr;
    Slot* row_scales = nullptr;
    Slot* row_zero_points = nullptr;
  };

  Expander(const Graph& graph, ScheduleBuilder& builder, const Program& program, bool reads_weights, Span<Forms> forms)
      : graph_(graph), builder_(builder), program_(program), reads_weights_(reads_weights), forms_(forms) {}

  Forms& forms_of(const Operand& operand) const { return forms_[&operand - graph_.operands.data()]; }
  // Both give null for null.
  Result<Slot*> real(const Operand* operand);
  Result<Slot*> contiguous(const Operand* operand);
  // Adds the sizes of the axes from `begin` up to `end`, as they are in each run.
  Status append_sizes(Slots& sizes, Slot* tensor, int begin, int end);

  Result<Slot*> expand_kind(const Node& node);
  Result<Slot*> clamp(const Node& node, const Result<Slot*>& result);
  Result<Slot*> prelu(const Node& node);

  // In shapes.cpp.
  Result<Slot*> transpose(const Node& node);
  Result<Slot*> reshape(const Node& node);
  Result<Slot*> slice(const Node& node);
  Result<Slot*> pad(const Node& node);
  Result<Slot*> concatenate(const Node& node);

  // In products.cpp.
  Result<Slot*> fully_connected(const Node& node);
  Result<Slot*> linear(const Node& node);  // The same with a constant filter.
  Result<Slot*> batch_multiply(const Node& node);
  Result<Slot*> bias(const Node& node);
  Result<Slot*> swap_last_axes(const Result<Slot*>& x);
  // Makes one axis of all but the last `kept`.
  Result<Slot*> merge_leading_axes(const Result<Slot*>& x, int kept);

  // In images.cpp. Nodes take NHWC, and kernels NCHW in channels-last order.
  Result<Slot*> images(const Result<Slot*>& pixels);
  Result<Slot*> compute_images(const char* name, Arguments args);
  Result<Slot*> convolution(const Node& node);
  Result<Slot*> separable_convolution(const Node& last);
  Result<Slot*> pointwise_panels(const Node* node);  // Null for null.
  Result<Slot*> transposed_convolution(const Node& node);
  Result<Slot*> max_pooling(const Node& node);
  Result<Slot*> average_pooling(const Node& node);
  Result<Slot*> resize(const Node& node);

  // In weights.cpp.
  Result<Slot*> constant(const Operand& operand);
  // `groups` matrices of [depth, columns] as panels: `block` and those that follow it `group_stride` apart.
  Result<Slot*> panels(const Operand& filter, Block block, int64_t groups = 1, int64_t group_stride = 0);
  // Of zeros.
  Result<Slot*> new_constant(DType dtype, const Dims& sizes);
  // A new float32 constant, of which fill(elements) writes those that are not zero.
  Result<Slot*> derive(const Operand& source, const Dims& sizes, FunctionRef<void(float*)> fill);

  // In integers.cpp. The filter is `groups` matrices like `matrix`, one after another.
  bool suits_integers(const Node& node, const Block& matrix, int64_t groups) const;
  Result<IntegerFilter> integer_filter(const Operand& filter, const Block& matrix, int64_t groups);
  Result<StaticLayer> static_layer(const Node& node, const Block& matrix, int64_t groups);
  Result<Slot*> dynamic_linear(const Node& node, const Block& matrix);
  Result<Slot*> filled(int64_t size, float value);

  // In quantization.cpp.
  // Gives the node's output the nearest values that it can hold.
  Status define_output(const Node& node, Slot* result);
  Result<Slot*> round_to_output(const Node& node, Slot* result);
  Result<Slot*> quantize(const Operand& operand, const Result<Slot*>& real);
  Result<Slot*> dequantize(const Operand& operand, const Result<Slot*>& stored);
  Status quantize_rows(Slot* rows, Forms& forms);
  Result<Slot*> dequantize_rows(const Forms& forms);
  Result<Slot*> round_slices(Slot* real, int axes);

  const Graph& graph_;
  ScheduleBuilder& builder_;
  const Program& program_;
  bool reads_weights_;
  Span<Forms> forms_;
};

// The dtype of a tensor that holds the operand, outside the graph.
Result<DType> stored_dtype(const Operand& operand);

}  // namespace rushlight::xnnpack
