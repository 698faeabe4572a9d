// The nodes that slide a window over images.

#include <limits>

#include "runtime/backends/xnnpack/expander.h"

namespace rushlight::xnnpack {
namespace {

namespace fbx = fb::xnnpack;

// The options that convolution and pooling share, as kernels take them.
struct Windows {
  template <class Table>
  explicit Windows(const Table& table)
      : stride{table.stride_height(), table.stride_width()},
        dilation{table.dilation_height(), table.dilation_width()},
        before{table.padding_top(), table.padding_left()},
        after{table.padding_bottom(), table.padding_right()} {}

  Status require_even_padding() const {
    RL_REQUIRE(before == after, NotSupported, "it needs the same padding on both sides, got {} and {}", before, after);
    return {};
  }

  Dims padding() const { return {before[0], before[1], after[0], after[1]}; }

  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;
};

// The sizes of a convolution's filter, which they have been checked against.
struct Filter {
  int64_t groups;
  int64_t inputs;  // These two count one group.
  int64_t outputs;
  Dims kernel;

  int64_t taps() const { return kernel[0] * kernel[1]; }
};

Result<Filter> filter_of(const Node& node) {
  const auto& table = node.table<fbx::Convolution>();
  const Operand& weights = *node.inputs[1];
  RL_REQUIRE(weights.constant, InvalidProgram, "its filter must be a constant");
  const Filter filter{table.groups(),
                      table.group_input_channels(),
                      table.group_output_channels(),
                      {table.kernel_height(), table.kernel_width()}};
  RL_ASSIGN(const int64_t features, checked_numel({filter.groups, filter.outputs}));
  const bool is_depthwise = node.kind == NodeKind::DepthwiseConv2d;
  const Dims expected{is_depthwise ? filter.inputs : features, filter.kernel[0], filter.kernel[1],
                      is_depthwise ? features : filter.inputs};
  RL_REQUIRE(weights.sizes == expected, InvalidProgram, "its filter must have sizes {}, got {}", expected,
             weights.sizes);
  RL_REQUIRE(!is_depthwise || filter.inputs == 1, InvalidProgram, "it has {} channels in a group", filter.inputs);
  return filter;
}

}  // namespace

Result<Slot*> Expander::images(const Result<Slot*>& pixels) {
  RL_TRY(pixels);
  if (*pixels == nullptr) return pixels;
  RL_REQUIRE((*pixels)->tensor.rank() == 4, InvalidProgram, "it takes four axes, got {}", (*pixels)->tensor);
  return builder_.view("aten::permute", {pixels, Dims{0, 3, 1, 2}});
}

Result<Slot*> Expander::compute_images(const char* name, Arguments args) {
  const Dims pixel_order{0, 2, 3, 1};
  return builder_.view("aten::permute",
                       {builder_.compute(name, args, builder_.result(DType::Float32, pixel_order)), pixel_order});
}

Result<Slot*> Expander::convolution(const Node& node) {
  const auto& table = node.table<fbx::Convolution>();
  RL_REQUIRE(table.adjustment_height() == 0 && table.adjustment_width() == 0, InvalidProgram,
             "only a transposed convolution takes output padding");
  RL_ASSIGN(const Filter filter, filter_of(node));
  const Windows windows(table);
  const Dims padding = windows.padding();
  const auto& [activation, alpha, beta] = node.activation;
  const Operand& weights = *node.inputs[1];
  const int64_t features = filter.groups * filter.outputs;
  RL_ASSIGN(Slot * x, images(contiguous(node.inputs[0])));
  RL_ASSIGN(Slot * residual, images(contiguous(node.residual)));

  const bool is_depthwise = node.kind == NodeKind::DepthwiseConv2d;
  if (is_depthwise && filter.outputs == 1) {
    const Result<Slot*> taps = builder_.view("aten::view", {real(&weights), Dims{filter.kernel[0], -1, features}});
    return compute_images("rushlight::depthwise_conv2d.out", {x, taps, windows.stride, padding, windows.dilation,
                                                              bias(node), residual, activation, alpha, beta});
  }
  const int64_t depth = filter.taps() * filter.inputs;
  const Block matrix{0, depth, 1, filter.outputs, depth};
  if (!is_depthwise && suits_integers(node, matrix, filter.groups)) {
    RL_ASSIGN(const StaticLayer layer, static_layer(node, matrix, filter.groups));
    return compute_images("rushlight::quantized_conv2d.out",
                          {x, layer.filter.panels, features, filter.kernel, windows.stride, padding, windows.dilation,
                           layer.scales, layer.filter.bits, layer.filter.group, "static", layer.multipliers,
                           layer.zero_point, layer.bias, residual, activation, alpha, beta});
  }
  const Result<Slot*> packed =
      is_depthwise ? panels(weights, {0, depth, features, filter.outputs, 1}, filter.groups, filter.outputs)
                   : panels(weights, matrix, filter.groups, filter.outputs * depth);
  return compute_images("rushlight::conv2d.out", {x, packed, features, filter.kernel, windows.stride, padding,
                                                  windows.dilation, bias(node), residual, activation, alpha, beta});
}

Result<Slot*> Expander::pointwise_panels(const Node* node) {
  if (node == nullptr) return static_cast<Slot*>(nullptr);
  RL_ASSIGN(const Filter filter, filter_of(*node));
  return panels(*node->inputs[1], {0, filter.inputs, 1, filter.outputs, filter.inputs});
}

Result<Slot*> Expander::separable_convolution(const Node& last) {
  const Node* projection = last.kind == NodeKind::Conv2d ? &last : nullptr;
  const Node& depthwise = projection != nullptr ? *last.joined_before : last;
  const Node* expansion = depthwise.joined_before;
  RL_ASSIGN(const Filter filter, filter_of(depthwise));
  RL_ASSIGN(const Filter last_filter, filter_of(last));
  const Windows windows(depthwise.table<fbx::Convolution>());
  const auto bias_of = [&](const Node* node) { return node != nullptr ? bias(*node) : static_cast<Slot*>(nullptr); };
  const Activation first = expansion != nullptr ? expansion->activation : Activation();
  const Activation middle = depthwise.activation;
  const Activation end = projection != nullptr ? projection->activation : Activation();
  RL_ASSIGN(Slot * x, images(contiguous((expansion != nullptr ? *expansion : depthwise).inputs[0])));
  RL_ASSIGN(Slot * taps,
            builder_.view("aten::view", {real(depthwise.inputs[1]), Dims{filter.kernel[0], -1, filter.groups}}));
  // clang-format off
  return compute_images("rushlight::separable_conv2d.out", {
      x, pointwise_panels(expansion), bias_of(expansion), first.name, first.alpha, first.beta,
      taps, windows.stride, windows.padding(), bias(depthwise), middle.name, middle.alpha, middle.beta,
      pointwise_panels(projection), last_filter.groups * last_filter.outputs, bias_of(projection),
      images(contiguous(last.residual)), end.name, end.alpha, end.beta});
  // clang-format on
}

Result<Slot*> Expander::transposed_convolution(const Node& node) {
  const auto& table = node.table<fbx::Convolution>();
  RL_ASSIGN(const Filter filter, filter_of(node));
  const Windows windows(table);
  RL_TRY(windows.require_even_padding());
  // PyTorch's weight, with the inputs outermost, in channels-last order.
  const Operand& weights = *node.inputs[1];
  const int64_t channels = filter.groups * filter.inputs;
  const int64_t depth = filter.taps() * filter.inputs;
  const auto regroup = [&](float* out) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t first = channel / filter.inputs * filter.outputs * depth + channel % filter.inputs;
      weights.constant->read({first, filter.taps(), filter.inputs, filter.outputs, depth},
                             out + channel * filter.taps() * filter.outputs, filter.outputs);
    }
  };
  const Dims output_padding{table.adjustment_height(), table.adjustment_width()};
  return compute_images(
      "aten::convolution.out",
      {images(real(node.inputs[0])),
       images(derive(weights, {channels, filter.kernel[0], filter.kernel[1], filter.outputs}, regroup)), bias(node),
       windows.stride, windows.before, windows.dilation, true, output_padding, filter.groups});
}

Result<Slot*> Expander::max_pooling(const Node& node) {
  const auto& table = node.table<fbx::Pooling>();
  const Dims kernel{table.pooling_height(), table.pooling_width()};
  Windows windows(table);
  RL_ASSIGN(Slot * x, contiguous(node.inputs[0]));
  // PyTorch's pooling pads both sides alike, by at most half a window.
  if (windows.before != windows.after || 2 * windows.before[0] > kernel[0] || 2 * windows.before[1] > kernel[1]) {
    const Dims amounts{0, 0, windows.before[1], windows.after[1], windows.before[0], windows.after[0]};
    RL_ASSIGN(x, builder_.compute("aten::constant_pad_nd.out", {x, amounts, -std::numeric_limits<double>::infinity()}));
    windows.before = {0, 0};
  }
  return compute_images("rushlight::max_pool2d.out",
                        {images(x), kernel, windows.stride, windows.before, windows.dilation, false});
}

Result<Slot*> Expander::average_pooling(const Node& node) {
  const auto& table = node.table<fbx::Pooling>();
  const Windows windows(table);
  RL_TRY(windows.require_even_padding());
  return compute_images("aten::avg_pool2d.out",
                        {images(real(node.inputs[0])), Dims{table.pooling_height(), table.pooling_width()},
                         windows.stride, windows.before, false, false, nullptr});
}

Result<Slot*> Expander::resize(const Node& node) {
  const auto& table = node.table<fbx::StaticResizeBilinear2D>();
  return compute_images("aten::upsample_bilinear2d.out",
                        {images(real(node.inputs[0])), Dims{table.new_height(), table.new_width()},
                         (node.flags & kAlignCorners) != 0, nullptr, nullptr});
}

}  // namespace rushlight::xnnpack
