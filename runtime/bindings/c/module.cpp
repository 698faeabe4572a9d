#include "runtime/bindings/c/module.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "runtime/bindings/c/loading.h"
#include "runtime/bindings/c/run.h"
#include "runtime/executor/inputs.h"

struct rushlight_outputs {
  rushlight::HeapAllocator memory;
  rushlight::Span<rushlight_value> values;
};

namespace rushlight::c {
namespace {

Status load(Source source, const rushlight_options* options, rushlight_module** module) {
  return hand_over(module, [&](rushlight_module& made) -> Status {
    RL_ASSIGN(made, load_module(source, options));
    return {};
  });
}

// Calls `use` with the instance, once it is this thread's turn.
template <class Use>
Status with_turn(rushlight_module* module, Deadline& deadline, const Use& use) {
  RL_NOT_NULL(module);
  RL_ASSIGN(const Turn turn, Turn::take(*module->instance, deadline));
  return use(*module->instance);
}

template <class Use>
rushlight_status with_turn(rushlight_module* module, const Use& use) {
  Deadline never(INFINITY);
  return to_c(with_turn(module, never, use));
}

Result<rushlight_value> copy_out(const Value& value, HeapAllocator& memory) {
  RL_ASSIGN(rushlight_value copy, to_c(value));
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    RL_ASSIGN(copy.data, memory.sparse().allocate(tensor.nbytes(), Allocator::kAlignment));
    copy.strides = nullptr;
    copy_elements(Tensor::contiguous(tensor.dtype(), tensor.sizes(), copy.data), tensor);
  } else if (copy.kind == RUSHLIGHT_STRING) {
    const size_t size = value.string().size() + 1;
    RL_ASSIGN(std::byte * text, memory.allocate(size, 1));
    copy.data = std::memcpy(text, copy.data, size);
  }
  return copy;
}

Status run_method(Instance& instance, const char* name, Span<const rushlight_value> inputs, Deadline& deadline,
                  rushlight_outputs& outputs) {
  RL_REQUIRE(name != nullptr, InvalidArgument, "`method` is NULL");
  RL_ASSIGN(Method * method, instance.method(name));
  RL_TRY(run(*method, inputs, &deadline));
  RL_TRY(instance.check_outputs(*method, method->meta().num_outputs()));
  RL_ASSIGN(outputs.values, outputs.memory.make_array<rushlight_value>(num_results(*method)));
  for (size_t i = 0; i < outputs.values.size(); ++i) {
    RL_ASSIGN(outputs.values[i], copy_out(result(*method, i), outputs.memory));
  }
  return write_back(*method, inputs);
}

Status describe_input(const rushlight_module* module, const char* method, size_t index, rushlight_value* input) {
  RL_NOT_NULL(module);
  RL_NOT_NULL(method);
  RL_NOT_NULL(input);
  RL_ASSIGN(const MethodMeta meta, module->instance->program().method_meta(method));
  RL_ASSIGN(const Value::Kind kind, meta.input_kind(index));
  *input = {};
  RL_ASSIGN(input->kind, to_c(kind));
  if (kind != Value::Kind::Tensor) return {};
  RL_ASSIGN(const TensorInfo info, meta.input_tensor(index));
  Tensor largest = Tensor::contiguous(info.dtype, info.sizes, nullptr);
  RL_ASSIGN(*input, to_c(Value::of_tensor(&largest)));
  return {};
}

const char* name_in(const rushlight_module* module, const char* method, size_t index,
                    std::string_view (MethodMeta::*name_at)(size_t) const) {
  if (module == nullptr || method == nullptr) return nullptr;
  const Result<MethodMeta> meta = module->instance->program().method_meta(method);
  const std::string_view name = meta.ok() ? ((*meta).*name_at)(index) : "";
  return name.empty() ? nullptr : name.data();
}

Result<std::vector<rushlight_value>> in_order(const rushlight_module* module, const char* method,
                                              const char* const* names, Span<const rushlight_value> inputs) {
  RL_NOT_NULL(module);
  RL_NOT_NULL(method);
  RL_ASSIGN(const MethodMeta meta, module->instance->program().method_meta(method));
  RL_TRY(check_input_count(meta, inputs.size()));
  RL_REQUIRE(inputs.empty() || (names != nullptr && inputs.data() != nullptr), InvalidArgument,
             "`names` or `inputs` is NULL");
  std::vector<rushlight_value> ordered;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string_view wanted = meta.input_name(i);
    RL_REQUIRE(!wanted.empty(), InvalidArgument,
               "{}: the file was stripped, or is another exporter's, so it lacks names", method);
    const auto* found =
        std::find_if(names, names + inputs.size(), [&](const char* name) { return name != nullptr && name == wanted; });
    RL_REQUIRE(found != names + inputs.size(), InvalidArgument, "{}: no input is named '{}'", method, wanted);
    ordered.push_back(inputs[found - names]);
  }
  return ordered;
}

}  // namespace

Result<rushlight_module> load_module(Source source, const rushlight_options* options) {
  RL_ASSIGN(const Opened opened, open(source, options));
  RL_ASSIGN(std::shared_ptr<Instance> instance, Instance::load(opened.file, opened.options));
  return rushlight_module{opened.tables, std::move(instance)};
}

}  // namespace rushlight::c

using namespace rushlight;

rushlight_status rushlight_load(const char* path, const rushlight_options* options, rushlight_module** module) {
  return c::to_c(c::load(path, options, module));
}

rushlight_status rushlight_load_bytes(const void* bytes, size_t size, const rushlight_options* options,
                                      rushlight_module** module) {
  return c::to_c(c::load(c::to_bytes(bytes, size), options, module));
}

rushlight_status rushlight_load_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                           const rushlight_options* options, rushlight_module** module) {
  return c::to_c(c::load(FilePart{descriptor, offset, size}, options, module));
}

rushlight_status rushlight_spawn(const rushlight_module* module, rushlight_module** other) {
  return c::to_c(c::hand_over(other, [&](rushlight_module& made) -> Status {
    RL_NOT_NULL(module);
    made.tables = module->tables;
    RL_ASSIGN(made.instance, module->instance->spawn());
    return {};
  }));
}

void rushlight_free(rushlight_module* module) { delete module; }

const char* rushlight_method_name(const rushlight_module* module, size_t index) {
  if (module == nullptr || index >= module->instance->methods().size()) return nullptr;
  return module->instance->methods()[index].meta().name().data();
}

const char* rushlight_metadata(const rushlight_module* module, const char* key) {
  return module == nullptr ? nullptr : c::metadata(module->instance->program(), key);
}

rushlight_status rushlight_describe_input(const rushlight_module* module, const char* method, size_t index,
                                          rushlight_value* input) {
  return c::to_c(c::describe_input(module, method, index, input));
}

const char* rushlight_input_name(const rushlight_module* module, const char* method, size_t index) {
  return c::name_in(module, method, index, &MethodMeta::input_name);
}

const char* rushlight_output_name(const rushlight_module* module, const char* method, size_t index) {
  return c::name_in(module, method, index, &MethodMeta::result_name);
}

rushlight_status rushlight_run(rushlight_module* module, const char* method, const rushlight_value* inputs,
                               size_t num_inputs, double timeout, rushlight_outputs** outputs) {
  return c::to_c(c::hand_over(outputs, [&](rushlight_outputs& made) -> Status {
    RL_REQUIRE(timeout >= 0, InvalidArgument, "expected a timeout of at least 0 seconds, got {}", timeout);
    Deadline deadline(timeout == 0 ? INFINITY : timeout);
    return c::with_turn(module, deadline, [&](Instance& instance) {
      return c::run_method(instance, method, {inputs, num_inputs}, deadline, made);
    });
  }));
}

rushlight_status rushlight_run_named(rushlight_module* module, const char* method, const char* const* names,
                                     const rushlight_value* inputs, size_t num_inputs, double timeout,
                                     rushlight_outputs** outputs) {
  if (outputs != nullptr) *outputs = nullptr;
  const Result<std::vector<rushlight_value>> ordered = c::in_order(module, method, names, {inputs, num_inputs});
  return ordered.ok() ? rushlight_run(module, method, ordered->data(), num_inputs, timeout, outputs)
                      : c::to_c(ordered.status());
}

size_t rushlight_num_outputs(const rushlight_outputs* outputs) {
  return outputs == nullptr ? 0 : outputs->values.size();
}

const rushlight_value* rushlight_output(const rushlight_outputs* outputs, size_t index) {
  return index < rushlight_num_outputs(outputs) ? &outputs->values[index] : nullptr;
}

void rushlight_free_outputs(rushlight_outputs* outputs) { delete outputs; }

rushlight_status rushlight_reset(rushlight_module* module) {
  return c::with_turn(module, [](Instance& instance) { return instance.reset_state(); });
}

size_t rushlight_state_size(const rushlight_module* module) {
  return module == nullptr ? 0 : module->instance->snapshot_size();
}

rushlight_status rushlight_snapshot(rushlight_module* module, void* buffer, size_t size) {
  const Span<std::byte> room(static_cast<std::byte*>(buffer), buffer == nullptr ? 0 : size);
  return c::with_turn(module, [&](Instance& instance) { return instance.save_state(room); });
}

rushlight_status rushlight_restore(rushlight_module* module, const void* buffer, size_t size) {
  return c::with_turn(module, [&](Instance& instance) { return instance.restore_state(c::to_bytes(buffer, size)); });
}

rushlight_status rushlight_seed(rushlight_module* module, uint64_t seed) {
  return c::with_turn(module, [&](Instance& instance) {
    instance.seed(seed);
    return Status();
  });
}
