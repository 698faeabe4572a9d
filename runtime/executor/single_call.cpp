#include "runtime/executor/single_call.h"

#include <algorithm>

namespace rushlight {
namespace {

class Once final : public Preparation {
 public:
  explicit Once(Allocator& allocator) : allocator_(allocator) {}
  Allocator& allocator() override { return allocator_; }
  bool is_constant(const Tensor& /*tensor*/) const override { return false; }
  void release(const Tensor& /*constant*/) override {}
  void reserve(Scratch need) override { scratch = scratch.max(need); }

  Scratch scratch;

 private:
  Allocator& allocator_;
};

Status give_memory(const Value& value, size_t least_numel, Allocator& allocator) {
  if (value.kind() == Value::Kind::TensorList) {
    for (const Value* item : value.items()) RL_TRY(give_memory(*item, least_numel, allocator));
  }
  if (!value.is_tensor() || !value.tensor().is_unsized()) return {};
  Tensor& tensor = value.tensor();
  const size_t bytes = std::max(tensor.nbytes(), least_numel * element_size(tensor.dtype()));
  RL_ASSIGN(std::byte * data, allocator.allocate(bytes, Allocator::kAlignment));
  tensor.set_data(data, bytes);
  return {};
}

// No result whose size follows the data has more elements than the coordinates of all that its inputs broadcast to.
size_t room_for_any_result(Span<Value* const> args) {
  size_t room = 1;
  for (const Value* arg : args) {
    if (arg->is_tensor()) room = std::max<size_t>(room, arg->tensor().numel() * std::max(arg->tensor().rank(), 1));
  }
  return room;
}

}  // namespace

Status call_once(const Operator& op, Span<Value* const> args, Allocator& allocator, TaskRunner* runner, int workers) {
  RL_TRY(check_signature(op, args));
  Workspace workspace;
  Call call(args, &workspace);
  if (op.infer != nullptr) RL_TRY(op.infer(call));
  const size_t least_numel = op.sizes_follow_data ? room_for_any_result(args) : 0;
  for (const Value* arg : args) RL_TRY(give_memory(*arg, least_numel, allocator));
  Once preparation(allocator);
  if (op.prepare != nullptr) RL_TRY(op.prepare(call, preparation));
  RL_ASSIGN(workspace, make_workspace(preparation.scratch, runner, workers, allocator));
  return op.run(call);
}

}  // namespace rushlight
