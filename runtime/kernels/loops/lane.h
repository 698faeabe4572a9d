#pragma once

#include "runtime/kernels/loops/job.h"
#include "runtime/kernels/loops/plane.h"

// The loop for operators that need a whole line of elements at once: softmax, scans, sorts, transforms.
namespace rushlight::kernels {

inline constexpr int kMaxLaneOperands = 3;

// The elements of each operand along the axis, at one position of the other axes, one after another.
struct Lane {
  void* data[kMaxLaneOperands];
  int64_t lengths[kMaxLaneOperands];
  void* spare;  // Working memory that is the body's own.

  template <class T>
  T* of(int operand) const {
    return static_cast<T*>(data[operand]);
  }
};

struct LaneOperand {
  const Tensor& tensor;
  DType seen_as;
};

struct Lanes {
  int axis;
  // The first is read and the others are written. They have the same rank, and the same sizes off the axis.
  std::initializer_list<LaneOperand> operands;
  uint64_t spare_bytes = 0;
  int64_t weight = 4;  // What an element costs, in additions.
};

Status for_each_lane(const Job& job, const Lanes& lanes, FunctionRef<void(const Lane&)> body);

// convert(), for rows so long that the run may have to stop within one.
void convert_lanes(const Job& job, Plane to, Plane from, Extent extent);

// The longest axis of any tensor among the arguments.
int64_t longest_axis(const Call& call);
// The scratch for lanes of that length, in any compute type.
uint64_t lane_scratch(const Call& call);

// The `prepare` of an operator whose body needs this many spare bytes for each element of a lane.
template <size_t kSpareBytes = 0>
Status prepare_lanes(Call& call, Preparation& preparation) {
  const uint64_t spare = kSpareBytes == 0 ? 0 : scratch_bytes(longest_axis(call) + 1, kSpareBytes);
  preparation.reserve({0, lane_scratch(call) + spare});
  return {};
}

}  // namespace rushlight::kernels
