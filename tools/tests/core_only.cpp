// Links all that loading and running a method takes, and no kernel, so that the core's size can be measured.
#include <cstdio>

#include "runtime/executor/method.h"

namespace rushlight {
namespace {

alignas(64) std::byte file[1 << 16];
alignas(64) std::byte memory[1 << 16];

Status run_standard_input() {
  BufferLoader loader({file, std::fread(file, 1, sizeof(file), stdin)});
  BufferAllocator allocator({memory, sizeof(memory)});
  RL_ASSIGN(const Program program, Program::load(loader));
  RL_ASSIGN(Method method, Method::load(program, "forward", {}, {allocator}));
  RL_TRY(method.set_inputs({}));
  return method.execute();
}

}  // namespace
}  // namespace rushlight

int main() {
  const rushlight::Status status = rushlight::run_standard_input();
  if (!status.ok()) std::puts(status.message());
}
