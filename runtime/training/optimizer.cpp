#include "runtime/training/optimizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rushlight {
namespace {

constexpr const char* kSgdSlots[] = {"momentum_buffer"};
constexpr const char* kAdamSlots[] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};

compute::SgdUpdate sgd_factors(const Optimizer& sgd, int64_t step, float gradient_scale) {
  return {gradient_scale,
          static_cast<float>(sgd.weight_decay),
          static_cast<float>(sgd.momentum),
          static_cast<float>(step == 1 ? 1 : 1 - sgd.dampening),
          sgd.nesterov,
          static_cast<float>(sgd.lr)};
}

compute::AdamUpdate adam_factors(const Optimizer& adam, int64_t step, float gradient_scale) {
  return {gradient_scale,
          static_cast<float>(1 - adam.lr * adam.weight_decay),
          static_cast<float>(1 - adam.beta1),
          static_cast<float>(adam.beta2),
          static_cast<float>(1 - adam.beta2),
          static_cast<float>(1 / std::sqrt(1 - std::pow(adam.beta2, step))),
          static_cast<float>(adam.eps),
          static_cast<float>(adam.lr / (1 - std::pow(adam.beta1, step)))};
}

}  // namespace

Status Optimizer::check() const {
  const std::pair<const char*, double> amounts[] = {
      {"lr", lr}, {"weight_decay", weight_decay}, {"momentum", momentum}, {"dampening", dampening}, {"eps", eps}};
  for (const auto& [name, amount] : amounts) {
    RL_REQUIRE(amount >= 0 && amount <= std::numeric_limits<float>::max(), InvalidArgument,
               "expected {} to be finite and at least 0, got {}", name, amount);
  }
  RL_REQUIRE(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, InvalidArgument,
             "expected betas within [0, 1), got ({}, {})", beta1, beta2);
  RL_REQUIRE(!nesterov || (momentum > 0 && dampening == 0), InvalidArgument,
             "nesterov needs a momentum and no dampening, got {} and {}", momentum, dampening);
  // With none, a weight whose gradient is 0 would become 0 / 0.
  RL_REQUIRE(kind != Kind::AdamW || static_cast<float>(eps) > 0, InvalidArgument, "expected eps to be above 0, got {}",
             eps);
  RL_REQUIRE(max_grad_norm > 0, InvalidArgument, "expected max_grad_norm to be above 0, got {}", max_grad_norm);
  return {};
}

const char* Optimizer::description() const {
  if (kind == Kind::Sgd) return momentum == 0 ? "SGD" : "SGD with momentum";
  return amsgrad ? "AdamW with amsgrad" : "AdamW";
}

Span<const char* const> Optimizer::slot_names() const {
  if (kind == Kind::Sgd) return {kSgdSlots, momentum == 0 ? 0U : 1U};
  return {kAdamSlots, amsgrad ? 3U : 2U};
}

Update::Update(const Optimizer& optimizer, int64_t step, double gradient_norm) : gradient_norm_(gradient_norm) {
  const double clip = std::min(1.0, optimizer.max_grad_norm / (gradient_norm + 1e-6));
  const auto scale = static_cast<float>(optimizer.maximize ? -clip : clip);
  using Factors = decltype(factors_);
  factors_ = optimizer.kind == Optimizer::Kind::Sgd ? Factors(sgd_factors(optimizer, step, scale))
                                                    : Factors(adam_factors(optimizer, step, scale));
}

void Update::apply(const float* gradient, float* weight, const Optimizer::Slots& slots, int64_t n) const {
  if (const auto* sgd = std::get_if<compute::SgdUpdate>(&factors_)) {
    compute::update_row(*sgd, gradient, weight, slots[0], n);
  } else if (const auto* adam = std::get_if<compute::AdamUpdate>(&factors_)) {
    compute::update_row(*adam, gradient, weight, slots[0], slots[1], slots[2], n);
  }
}

Magnitudes Update::grow(Magnitudes before) const {
  if (const auto* sgd = std::get_if<compute::SgdUpdate>(&factors_)) {
    const double slope = gradient_norm_ + sgd->weight_decay * before.weights;
    const double speed = sgd->momentum * before.slots + std::abs(sgd->gradient_share) * slope;
    const double step = slope + (1.0 + sgd->momentum) * speed;
    return {std::max(step, before.weights + sgd->lr * step), speed};
  }
  const compute::AdamUpdate& adam = *std::get_if<compute::AdamUpdate>(&factors_);
  const double slots = std::max({before.slots, gradient_norm_, gradient_norm_ * gradient_norm_});
  const double step = slots / adam.eps;
  return {std::max(step, before.weights * std::abs(adam.weight_scale) + adam.step_size * step), slots};
}

}  // namespace rushlight
