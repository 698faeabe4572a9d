#include "runtime/kernels/loops/lane.h"

#include <algorithm>

#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

// Lanes are staged in groups of up to this many elements, so that those that run across memory share cache lines.
constexpr int64_t kGroupElements = 16384;

int64_t staged_elements(int64_t length, int64_t numel) { return std::max(length, std::min(numel, kGroupElements)); }

}  // namespace

void convert_lanes(const Job& job, Plane to, Plane from, Extent extent) {
  for (int64_t done = 0; done < extent.columns && (done == 0 || !job.must_stop()); done += Job::kIndicesInStep) {
    convert(to.from_column(done), from.from_column(done),
            {extent.rows, std::min(Job::kIndicesInStep, extent.columns - done)});
  }
}

int64_t longest_axis(const Call& call) {
  int64_t longest = 1;
  for (size_t i = 0; i < call.size(); ++i) {
    if (!call[i].is_tensor()) continue;
    for (const int64_t size : call.tensor(i).sizes()) longest = std::max(longest, size);
  }
  return longest;
}

uint64_t lane_scratch(const Call& call) {
  int64_t numel = 0;
  size_t tensors = 0;
  size_t width = sizeof(int64_t);
  for (size_t i = 0; i < call.size(); ++i) {
    if (!call[i].is_tensor()) continue;
    ++tensors;
    numel = std::max(numel, call.tensor(i).numel());
    width = std::max(width, element_size(computed_as(call.tensor(i).dtype())));
  }
  return tensors * scratch_bytes(staged_elements(longest_axis(call), numel), width);
}

Status for_each_lane(const Job& job, const Lanes& lanes, FunctionRef<void(const Lane&)> body) {
  if (job.is_shape_inference()) return {};
  const size_t count = lanes.operands.size();
  const LaneOperand* operands = lanes.operands.begin();
  Tensor starts[kMaxLaneOperands];
  const Tensor* pointers[kMaxLaneOperands];
  int64_t lengths[kMaxLaneOperands] = {};
  int64_t strides[kMaxLaneOperands];
  int64_t written = 0;
  for (size_t i = 0; i < count; ++i) {
    const Tensor tensor = at_least_1d(operands[i].tensor);
    starts[i] = select(tensor, lanes.axis, 0);
    pointers[i] = &starts[i];
    lengths[i] = tensor.size(lanes.axis);
    strides[i] = tensor.stride(lanes.axis);
    if (i > 0) written += tensor.numel();
  }
  if (written == 0) return {};

  const Walk walk(starts[0].sizes(), {pointers, count}, Walk::Order::Memory);
  const int64_t longest = *std::max_element(lengths, lengths + count);
  const int64_t group = std::clamp<int64_t>(kGroupElements / longest, 1, walk.columns());
  // Where each operand is staged in a worker's scratch, and then where the spare bytes start.
  uint64_t offsets[kMaxLaneOperands + 1] = {};
  const auto is_staged = [&](size_t i) { return operands[i].tensor.dtype() != operands[i].seen_as || strides[i] != 1; };
  for (size_t i = 0; i < count; ++i) {
    offsets[i + 1] =
        offsets[i] + scratch_bytes(is_staged(i) ? group * lengths[i] : 0, element_size(operands[i].seen_as));
  }
  RL_TRY(job.reserve({0, offsets[count] + lanes.spare_bytes}));

  walk.visit(job, {1, group}, times(longest, lanes.weight), [&](const Tile& tile, Worker& worker) {
    const auto extent = [&](size_t i) { return Extent{tile.extent.columns, lengths[i]}; };
    Plane actual[kMaxLaneOperands] = {};
    Plane seen[kMaxLaneOperands] = {};
    int64_t bytes_apart[kMaxLaneOperands] = {};
    Lane lane{{}, {lengths[0], lengths[1], lengths[2]}, worker.scratch + offsets[count]};
    for (size_t i = 0; i < count; ++i) {
      actual[i] = {tile.planes[i].data, tile.planes[i].dtype, tile.planes[i].stride, strides[i]};
      seen[i] = is_staged(i) ? Plane::packed(worker.scratch + offsets[i], operands[i].seen_as, extent(i)) : actual[i];
      bytes_apart[i] = seen[i].row_stride * static_cast<int64_t>(element_size(seen[i].dtype));
    }
    if (is_staged(0)) convert_lanes(job, seen[0], actual[0], extent(0));
    for (int64_t row = 0; row < tile.extent.columns; ++row) {
      for (size_t i = 0; i < count; ++i) lane.data[i] = static_cast<std::byte*>(seen[i].data) + row * bytes_apart[i];
      body(lane);
    }
    for (size_t i = 1; i < count; ++i) {
      if (is_staged(i)) convert_lanes(job, actual[i], seen[i], extent(i));
    }
  });
  return {};
}

}  // namespace rushlight::kernels
