#include "runtime/training/trainer.h"

#include <algorithm>
#include <cmath>

#include "runtime/compute/tasks.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight {
namespace {

// Enough to outweigh the cost of a task, and few enough for a float32 sum.
constexpr int64_t kPieceSize = 8192;

}  // namespace

Result<std::unique_ptr<Trainer>> Trainer::create(Instance& instance, std::string_view method,
                                                 const Optimizer& optimizer) {
  RL_TRY(optimizer.check());
  RL_ASSIGN(JointMethod joint, JointMethod::find(instance, method));
  std::unique_ptr<Trainer> trainer(new Trainer(instance, std::move(joint), optimizer));
  RL_TRY(with_context(trainer->allocate(), "the optimizer's state"));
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
  const auto sum = [&](int64_t index, float* /*scratch*/, int64_t /*memo*/) {
    Piece& piece = pieces_[index];
    piece.squares = compute::sum_of_squares(gradients_[piece.parameter] + piece.offset, piece.size);
  };
  compute::share_out(threads_, threads_.workers, static_cast<int64_t>(pieces_.size()), sum);
  double squares = 0;
  for (const Piece& piece : pieces_) {
    RL_REQUIRE(std::isfinite(piece.squares), NotFinite,
               "the gradient of {} is not finite, so the weights were left as they were",
               std::string_view(joint_.parameters[piece.parameter].name));
    squares += piece.squares;
  }
  gradient_norm_ = std::sqrt(squares);
  return loss;
}

void Trainer::update() {
  const Update update(optimizer_, ++steps_, gradient_norm_);
  const auto apply = [&](int64_t index, float* /*scratch*/, int64_t /*memo*/) {
    const Piece& piece = pieces_[index];
    Optimizer::Slots slots = slots_[piece.parameter];
    for (float*& slot : slots) slot = slot == nullptr ? nullptr : slot + piece.offset;
    update.apply(gradients_[piece.parameter] + piece.offset,
                 joint_.parameters[piece.parameter].tensor.data<float>() + piece.offset, slots, piece.size);
  };
  compute::share_out(threads_, threads_.workers, static_cast<int64_t>(pieces_.size()), apply);
}

Status Trainer::set_lr(double lr) {
  Optimizer changed = optimizer_;
  changed.lr = lr;
  RL_TRY(changed.check());
  optimizer_ = changed;
  return {};
}

}  // namespace rushlight
