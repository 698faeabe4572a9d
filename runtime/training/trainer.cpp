#include "runtime/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/platform/thread_pool.h"
#include "runtime/training/finite.h"

namespace rushlight {
namespace {

// Enough to outweigh the cost of a task, and few enough for a float32 sum.
constexpr int64_t kPieceSize = 8192;
// So far below the largest float32 that no rounding reaches it.
constexpr double kSafeMagnitude = 1e30;

}  // namespace

Result<std::unique_ptr<Trainer>> Trainer::create(Instance& instance, std::string_view method,
                                                 const Optimizer& optimizer) {
  RL_TRY(optimizer.check());
  RL_ASSIGN(JointMethod joint, JointMethod::find(instance, method));
  std::unique_ptr<Trainer> trainer(new Trainer(instance, std::move(joint), optimizer));
  RL_TRY(with_context(trainer->allocate(), "the optimizer's state"));
  for (const Weight& weight : trainer->joint_.weights()) trainer->allowed_.push_back(non_finite_kinds(weight.tensor));
  instance.keep_on_reset(trainer->joint_.learned());
  return trainer;
}

Trainer::Trainer(Instance& instance, JointMethod joint, const Optimizer& optimizer)
    : instance_(instance),
      joint_(std::move(joint)),
      optimizer_(optimizer),
      heap_(instance.memory_left()),
      slots_(joint_.parameters.size()),
      gradients_(joint_.parameters.size()) {}

Status Trainer::allocate() {
  int64_t total = 0;
  for (size_t i = 0; i < joint_.parameters.size(); ++i) {
    const Tensor& weight = joint_.parameters[i].tensor;
    for (size_t slot = 0; slot < optimizer_.slot_names().size(); ++slot) {
      RL_ASSIGN(std::byte * zeros, heap_.allocate(weight.nbytes(), Allocator::kAlignment));
      slots_[i][slot] = reinterpret_cast<float*>(zeros);
    }
    for (int64_t offset = 0; offset < weight.numel(); offset += kPieceSize)
      pieces_.push_back({i, offset, std::min(kPieceSize, weight.numel() - offset), 0});
    total += weight.numel();
  }
  for (const Weight& buffer : joint_.buffers) {
    RL_ASSIGN(earlier_buffers_.emplace_back(), heap_.allocate(buffer.tensor.nbytes(), 1));
  }
  threads_.runner = &process_pool();
  threads_.workers = static_cast<int>(std::clamp<int64_t>(total / (2 * kPieceSize), 1, instance_.threads()));
  return {};
}

void Trainer::remember_state() {
  earlier_generator_ = instance_.generator();
  for (size_t i = 0; i < joint_.buffers.size(); ++i)
    std::copy_n(joint_.buffers[i].tensor.data(), joint_.buffers[i].tensor.nbytes(), earlier_buffers_[i]);
}

void Trainer::roll_back() {
  instance_.generator() = earlier_generator_;
  for (size_t i = 0; i < joint_.buffers.size(); ++i)
    std::copy_n(earlier_buffers_[i], joint_.buffers[i].tensor.nbytes(), joint_.buffers[i].tensor.data());
}

// Checks the run's results, and returns its loss.
Result<double> Trainer::measure() {
  RL_ASSIGN(const double loss, joint_.loss());
  RL_REQUIRE(std::isfinite(loss), NotFinite, "the loss is not finite ({}), so the weights were left as they were",
             loss);

  for (size_t i = 0; i < gradients_.size(); ++i) {
    RL_ASSIGN(gradients_[i], joint_.gradient(i));
  }
  threads_.parallel_for(static_cast<int64_t>(pieces_.size()), [&](int64_t index, Worker&) {
    Piece& piece = pieces_[index];
    piece.squares = compute::sum_of_squares(gradients_[piece.parameter] + piece.offset, piece.size);
  });
  double squares = 0;
  for (const Piece& piece : pieces_) {
    RL_REQUIRE(std::isfinite(piece.squares), NotFinite,
               "the gradient of {} is not finite, so the weights were left as they were",
               std::string_view(joint_.parameters[piece.parameter].name));
    squares += piece.squares;
  }
  RL_TRY(with_context(check_finite(joint_.buffers, joint_.parameters.size()), "the step was undone"));

  const Update update(optimizer_, steps_ + 1, std::sqrt(squares));
  const Magnitudes bounds = update.grow(magnitudes_);
  if (bounds.weights < kSafeMagnitude && bounds.slots < kSafeMagnitude) {
    magnitudes_ = bounds;
  } else {
    RL_TRY(try_update(update));
  }
  gradient_norm_ = std::sqrt(squares);
  return loss;
}

// `first` is the position of the first among all the weights.
Status Trainer::check_finite(Span<const Weight> weights, size_t first) const {
  for (size_t i = 0; i < weights.size(); ++i) {
    RL_REQUIRE((non_finite_kinds(weights[i].tensor) & ~allowed_[first + i]) == 0, NotFinite, "{} is not finite",
               std::string_view(weights[i].name));
  }
  return {};
}

// An update can't be undone, so one that might overflow is first made on copies. That also measures the magnitudes.
Status Trainer::try_update(const Update& update) {
  std::vector<float> copies((1 + Optimizer::kMaxSlots) * kPieceSize);
  Magnitudes found = {0, 0};
  for (const Piece& piece : pieces_) {
    const Weight& weight = joint_.parameters[piece.parameter];
    float* next = copies.data();
    const auto copy = [&](const float* source) { return std::exchange(next, std::copy_n(source, piece.size, next)); };
    float* const weights = copy(weight.tensor.data<float>() + piece.offset);
    Optimizer::Slots slots = slots_of(piece);
    for (float*& slot : slots) slot = slot == nullptr ? nullptr : copy(slot);
    update.apply(gradients_[piece.parameter] + piece.offset, weights, slots, piece.size);
    const double of_weights = std::sqrt(compute::sum_of_squares(weights, piece.size));
    const double of_slots = std::sqrt(compute::sum_of_squares(weights + piece.size, next - weights - piece.size));
    const uint8_t kinds =
        std::isfinite(of_weights) ? 0 : non_finite_kinds(Tensor::contiguous(DType::Float32, {piece.size}, weights));
    RL_REQUIRE((kinds & ~allowed_[piece.parameter]) == 0 && std::isfinite(of_slots), NotFinite,
               "the update of {} is not finite, so the weights were left as they were", std::string_view(weight.name));
    if (kinds != 0) found.weights = INFINITY;
    found = {std::max(found.weights, of_weights), std::max(found.slots, of_slots)};
  }
  magnitudes_ = found;
  return {};
}

Optimizer::Slots Trainer::slots_of(const Piece& piece) const {
  Optimizer::Slots slots = slots_[piece.parameter];
  for (float*& slot : slots) slot = slot == nullptr ? nullptr : slot + piece.offset;
  return slots;
}

void Trainer::update() {
  const Update update(optimizer_, ++steps_, gradient_norm_);
  threads_.parallel_for(static_cast<int64_t>(pieces_.size()), [&](int64_t index, Worker&) {
    const Piece& piece = pieces_[index];
    update.apply(gradients_[piece.parameter] + piece.offset,
                 joint_.parameters[piece.parameter].tensor.data<float>() + piece.offset, slots_of(piece), piece.size);
  });
}

Status Trainer::set_lr(double lr) {
  Optimizer changed = optimizer_;
  changed.lr = lr;
  RL_TRY(changed.check());
  optimizer_ = changed;
  return {};
}

}  // namespace rushlight
