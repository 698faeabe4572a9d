#pragma once

#include <memory>
#include <vector>

#include "runtime/training/joint_method.h"
#include "runtime/training/optimizer.h"

namespace rushlight {

// Trains the parameters of an instance in place, so that its other methods use what was learned at once. The instance
// must outlast the trainer, and a caller holds the instance's lock through each call.
class Trainer {
 public:
  static Result<std::unique_ptr<Trainer>> create(Instance& instance, std::string_view method,
                                                 const Optimizer& optimizer);

  // Has `run()` execute the joint method on a batch, updates the parameters, and returns the loss from before that.
  // A step that fails changes nothing. One does if its loss or a gradient is not finite, or if it would leave a weight,
  // a buffer or the optimizer's state so.
  template <class Run>
  Result<double> step(const Run& run) {
    RL_TRY(require_whole(instance_.condition()));
    remember_state();
    const Status status = run();
    const Result<double> loss = status.ok() ? measure() : status;
    instance_.condition() = StateCondition::HalfTrained;
    loss.ok() ? update() : roll_back();
    instance_.condition() = StateCondition::Whole;
    return loss;
  }

  Status set_lr(double lr);
  const Optimizer& optimizer() const { return optimizer_; }
  int64_t steps() const { return steps_; }
  // Of all the last step's gradients together, before clipping.
  double gradient_norm() const { return gradient_norm_; }
  const JointMethod& joint() const { return joint_; }

 private:
  friend class Checkpoint;

  // Pieces have a fixed size, so that sums over them do not depend on the number of threads.
  struct Piece {
    size_t parameter;
    int64_t offset;
    int64_t size;
    double squares;  // Of its gradient.
  };

  Trainer(Instance& instance, JointMethod joint, const Optimizer& optimizer);
  Status allocate();
  void remember_state();
  void roll_back();
  Result<double> measure();
  Status check_finite(Span<const Weight> weights, size_t first) const;
  Status try_update(const Update& update);
  Optimizer::Slots slots_of(const Piece& piece) const;
  void update();

  Instance& instance_;
  JointMethod joint_;
  Optimizer optimizer_;
  int64_t steps_ = 0;
  double gradient_norm_ = 0;
  Magnitudes magnitudes_;
  // For each weight, the non_finite_kinds() that it starts with, as a mask or a running maximum may. It gets no others.
  std::vector<uint8_t> allowed_;

  HeapAllocator heap_;
  Workspace threads_;
  std::vector<Optimizer::Slots> slots_;  // For each parameter.
  std::vector<const float*> gradients_;  // Likewise.
  std::vector<Piece> pieces_;
  std::vector<std::byte*> earlier_buffers_;
  Generator earlier_generator_;
};

}  // namespace rushlight
