#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <variant>

#include "runtime/core/result.h"
#include "runtime/training/updates.h"

namespace rushlight {

// torch.optim's arguments, under its names. Each kind reads only its own.
struct Optimizer {
  enum class Kind : uint8_t { Sgd, AdamW };
  static constexpr size_t kMaxSlots = 3;
  // What an optimizer remembers of a run of weights: one float for each, in each of its slots. The rest are null.
  using Slots = std::array<float*, kMaxSlots>;

  // Fails with InvalidArgument, and names the setting.
  Status check() const;
  // Such as "SGD with momentum". Optimizers with the same description have the same slots.
  const char* description() const;
  // The keys of the optimizer's state in PyTorch.
  Span<const char* const> slot_names() const;

  Kind kind = Kind::Sgd;
  double lr = 1e-3;
  double weight_decay = 0;
  bool maximize = false;
  // As in torch.nn.utils.clip_grad_norm_.
  double max_grad_norm = std::numeric_limits<double>::infinity();

  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;

  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool amsgrad = false;
};

// No weight, and no number in a slot, is larger than these.
struct Magnitudes {
  double weights = std::numeric_limits<double>::infinity();
  double slots = std::numeric_limits<double>::infinity();
};

// One step of an optimizer, to be applied to each run of weights.
class Update {
 public:
  // `step` counts from 1, and `gradient_norm` is that of all gradients together.
  Update(const Optimizer& optimizer, int64_t step, double gradient_norm);
  void apply(const float* gradient, float* weight, const Optimizer::Slots& slots, int64_t n) const;
  // What the magnitudes can become. They also cover every number that arises on the way.
  Magnitudes grow(Magnitudes before) const;

 private:
  double gradient_norm_;
  std::variant<compute::SgdUpdate, compute::AdamUpdate> factors_;
};

}  // namespace rushlight
