#include "runtime/executor/single_call.h"

namespace rushlight {
namespace {

Status give_memory(const Value& value, Allocator& allocator) {
  if (value.kind() == Value::Kind::TensorList) {
    for (const Value* item : value.items()) RL_TRY(give_memory(*item, allocator));
  }
  if (!value.is_tensor() || !value.tensor().is_unsized()) return {};
  Tensor& tensor = value.tensor();
  RL_ASSIGN(std::byte * data, allocator.allocate(tensor.nbytes(), Allocator::kAlignment));
  tensor.set_data(data, tensor.nbytes());
  return {};
}

}  // namespace

Status call_once(const Operator& op, Span<Value* const> args, const Environment& environment, Allocator& allocator,
                 Watchdog* watchdog) {
  RL_TRY(check_signature(op, args));
  Workspace workspace;
  Call call(args, &workspace);
  call.state = op.context;
  if (op.infer != nullptr) RL_TRY(op.infer(call));
  for (const Value* arg : args) RL_TRY(give_memory(*arg, allocator));
  Preparation preparation(allocator);
  if (op.prepare != nullptr) RL_TRY(op.prepare(call, preparation));
  RL_ASSIGN(workspace, make_workspace(preparation.reserved(), environment.runner, environment.workers, allocator));
  workspace.generator = environment.generator;
  workspace.watchdog = watchdog;
  const Status status = op.run(call);
  if (watchdog != nullptr) RL_TRY(watchdog->poll());
  return status;
}

}  // namespace rushlight
