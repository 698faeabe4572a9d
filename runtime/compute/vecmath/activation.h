#pragma once

#include <cstdint>
#include <limits>

namespace rushlight::compute {

struct Expression;

// A function that a kernel applies to its results before it stores them. NaN passes through each, as in PyTorch.
struct Activation {
  enum class Kind : uint8_t {
    None,
    Relu,
    Clamp,      // To [alpha, beta]; beta wins if they cross. Neither may be NaN.
    LeakyRelu,  // With slope alpha.
    Gelu,
    GeluTanh,
    QuickGelu,  // x * sigmoid(1.702 x)
    Silu,
    Sigmoid,
    Tanh,
    Hardswish,
    Hardsigmoid,
    Expression,  // Of the result, and perhaps of `operand`.
  };

  Kind kind = Kind::None;
  float alpha = 0;
  float beta = 0;
  const Expression* expression = nullptr;
  const float* operand = nullptr;  // Laid out as the output is, unless it has one number for each channel.
  bool is_by_channel = false;

  // For the part of the output that starts at that channel, and that many floats in.
  Activation at(int64_t channel, int64_t offset) const {
    Activation part = *this;
    if (operand != nullptr) part.operand += is_by_channel ? channel : offset;
    return part;
  }

  // The kinds that only clamp are cheap enough to apply in registers. The others have infinite bounds.
  struct Bounds {
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();
  };
  bool only_clamps() const { return kind <= Kind::Clamp; }
  bool has_bounds() const { return kind == Kind::Relu || kind == Kind::Clamp; }
  Bounds bounds() const {
    if (kind == Kind::Relu) return {0};
    return kind == Kind::Clamp ? Bounds{alpha, beta} : Bounds{};
  }
};

// Turns a kernel's sums into activation(sum + bias + residual) while they are still in the cache.
struct Epilogue {
  const float* bias = nullptr;      // One for each output channel.
  const float* residual = nullptr;  // Laid out as the output is.
  Activation activation;

  Epilogue at(int64_t channel, int64_t offset) const {
    return {bias != nullptr ? bias + channel : nullptr, residual != nullptr ? residual + offset : nullptr,
            activation.at(channel, offset)};
  }
};

}  // namespace rushlight::compute
