#include "runtime/backends/registry.h"
#include "runtime/bindings/c/custom_kernels.h"
#include "runtime/bindings/c/run.h"
#include "runtime/bindings/c/values.h"
#include "runtime/platform/entropy.h"
#include "runtime/platform/processor.h"

struct rushlight_bare {
  explicit rushlight_bare(rushlight::Bytes bytes) : loader(bytes) {}

  rushlight::BufferLoader loader;
  rushlight::Generator generator = rushlight::keyed_generator(rushlight::random_key());
  std::optional<rushlight::Method> method;
};

namespace rushlight::c {
namespace {

Status load_bare(const void* bytes, size_t size, const char* method, const rushlight_options* given, void* memory,
                 size_t* memory_size, rushlight_bare** bare) {
  RL_NOT_NULL(bare);
  *bare = nullptr;
  RL_NOT_NULL(bytes);
  RL_NOT_NULL(method);
  RL_NOT_NULL(memory);
  RL_NOT_NULL(memory_size);
  RL_ASSIGN(const rushlight_options options, read_options(given));
  BufferAllocator allocator({static_cast<std::byte*>(memory), *memory_size});
  RL_ASSIGN(rushlight_bare * made, allocator.make<rushlight_bare>(Bytes(static_cast<const std::byte*>(bytes), size)));
  RL_TRY(check_instruction_limit());
  RL_ASSIGN(const OperatorTables operators, operator_tables(options, allocator));
  RL_ASSIGN(const Program program, Program::load(made->loader));
  const Environment environment = {operators, builtin_backends(), nullptr, 1, &made->generator};
  RL_ASSIGN(Method loaded, Method::load(program, method, environment, {allocator}));
  made->method.emplace(std::move(loaded));
  *memory_size = allocator.used();
  *bare = made;
  return {};
}

Status run_bare(rushlight_bare* bare, Span<const rushlight_value> inputs, rushlight_value* outputs,
                size_t num_outputs) {
  RL_NOT_NULL(bare);
  Method& method = *bare->method;
  RL_REQUIRE(num_outputs == num_results(method), InvalidArgument, "{} has {} outputs, got room for {}",
             method.meta().name(), num_results(method), num_outputs);
  if (num_outputs != 0) RL_NOT_NULL(outputs);
  RL_TRY(run(method, inputs, nullptr));
  for (size_t i = 0; i < num_outputs; ++i) {
    RL_ASSIGN(outputs[i], to_c(result(method, i)));
  }
  return write_back(method, inputs);
}

Status seed_bare(rushlight_bare* bare, uint64_t seed) {
  RL_NOT_NULL(bare);
  bare->generator = Generator(seed);
  return {};
}

}  // namespace
}  // namespace rushlight::c

rushlight_status rushlight_bare_load(const void* bytes, size_t size, const char* method,
                                     const rushlight_options* options, void* memory, size_t* memory_size,
                                     rushlight_bare** bare) {
  return rushlight::c::to_c(rushlight::c::load_bare(bytes, size, method, options, memory, memory_size, bare));
}

rushlight_status rushlight_bare_run(rushlight_bare* bare, const rushlight_value* inputs, size_t num_inputs,
                                    rushlight_value* outputs, size_t num_outputs) {
  return rushlight::c::to_c(rushlight::c::run_bare(bare, {inputs, num_inputs}, outputs, num_outputs));
}

rushlight_status rushlight_bare_seed(rushlight_bare* bare, uint64_t seed) {
  return rushlight::c::to_c(rushlight::c::seed_bare(bare, seed));
}
