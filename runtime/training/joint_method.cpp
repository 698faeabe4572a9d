#include "runtime/training/joint_method.h"

#include <algorithm>
#include <functional>
#include <set>

#include "runtime/loader/flatbuffer.h"
#include "runtime/platform/crc32.h"
#include "schema/metadata_generated.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

Result<const Method*> run_getter(Instance& instance, const char* fact, std::string_view method) {
  const Result<Method*> getter = instance.method(std::string("__et_training_").append(fact).append("_").append(method));
  RL_REQUIRE(getter.ok(), InvalidProgram, "{} computes no gradients: export the model with export_training", method);
  RL_REQUIRE((*getter)->instructions().empty(), InvalidProgram, "{} is not a constant", (*getter)->meta().name());
  RL_TRY((*getter)->execute());
  return *getter;
}

// Where `count` outputs of `method` start.
Result<size_t> read_position(Instance& instance, const char* fact, const MethodMeta& method, size_t count) {
  RL_ASSIGN(const Method* getter, run_getter(instance, fact, method.name()));
  RL_REQUIRE(getter->meta().num_outputs() == 1 && getter->output(0).kind() == Value::Kind::Int, InvalidProgram,
             "{} does not return one integer", getter->meta().name());
  const int64_t position = getter->output(0).to_int();
  RL_REQUIRE(position >= 0 && fits(position, count, method.num_outputs()), InvalidProgram,
             "{} puts {} outputs at position {}, but there are {} in all", getter->meta().name(), count, position,
             method.num_outputs());
  return static_cast<size_t>(position);
}

bool is_state(const TensorInfo& info, const Tensor& tensor) {
  return info.is_planned && !info.is_dynamic && !tensor.is_read_only() && tensor.is_dense_in(tensor.dim_order());
}

Result<Weight> read_parameter(const Method& method, size_t output, const Value& name) {
  RL_REQUIRE(name.kind() == Value::Kind::String, InvalidProgram, "expected a parameter's name, got {}", name);
  const Result<TensorInfo> info = method.meta().output_tensor(output);
  RL_REQUIRE(info.ok() && is_state(*info, method.output(output).tensor()), InvalidProgram,
             "the parameter {} is not a tensor that can change", name.string());
  const Tensor& tensor = method.output(output).tensor();
  RL_REQUIRE(tensor.dtype() == DType::Float32, NotSupported, "the parameter {} is {}, but only float32 can be trained",
             name.string(), tensor.dtype());
  return Weight{std::string(name.string()), tensor};
}

// Our files name all their state. ExecuTorch's may not, but write to it with copy_.
Result<std::vector<Weight>> find_buffers(const Method& method, size_t first_parameter, size_t num_parameters) {
  std::vector<Weight> buffers;
  std::set<const Value*> written;
  for (const Instruction& instruction : method.instructions()) {
    if (method.meta().record() == nullptr && std::string_view(instruction.name) == "aten::copy_")
      written.insert(&instruction.call[0]);
  }
  std::set<const Value*> others;
  for (size_t i = 0; i < method.meta().num_inputs(); ++i) others.insert(&method.input(i));
  for (size_t i = 0; i < num_parameters; ++i) others.insert(&method.output(first_parameter + i));

  const Tables<fb::EValue> sources = items(method.meta().plan().values());
  for (size_t i = 0; i < sources.size(); ++i) {
    const fb::Tensor* source = sources[i].val_as_Tensor();
    const Value& value = method.value(i);
    if (source == nullptr || others.count(&value) != 0) continue;
    const fb::ExtraTensorInfo* extra = source->extra_tensor_info();
    const std::string name(extra == nullptr ? "" : text(extra->fully_qualified_name()));
    RL_ASSIGN(const TensorInfo info, describe(*source));
    if (!is_state(info, value.tensor()) || (name.empty() && written.count(&value) == 0)) continue;
    buffers.push_back({name.empty() ? "rushlight/value/" + std::to_string(i) : name, value.tensor()});
  }
  return buffers;
}

// The state that only the other methods of our files use, such as an average of the weights.
Status find_other_state(Instance& instance, JointMethod& joint) {
  std::set<std::string> known;
  for (const Weight& weight : joint.weights()) known.insert(weight.name);
  for (const Method& method : instance.methods()) {
    if (method.meta().record() == nullptr) continue;
    RL_ASSIGN(const std::vector<Weight> state, find_buffers(method, 0, 0));
    for (const Weight& buffer : state) {
      if (known.insert(buffer.name).second) joint.other_state.push_back(buffer);
    }
  }
  return {};
}

Status check_distinct(std::vector<Weight> weights) {
  const std::less<> is_before;
  std::sort(weights.begin(), weights.end(),
            [&](const Weight& a, const Weight& b) { return is_before(a.tensor.data(), b.tensor.data()); });
  std::set<std::string_view> names;
  const std::byte* end = nullptr;
  for (const auto& [name, tensor] : weights) {
    RL_REQUIRE(names.insert(name).second, InvalidProgram, "two weights are named {}", std::string_view(name));
    if (tensor.numel() == 0) continue;
    RL_REQUIRE(!is_before(tensor.data(), end), InvalidProgram, "{} overlaps another weight", std::string_view(name));
    end = tensor.data() + tensor.nbytes();
  }
  return {};
}

}  // namespace

Result<JointMethod> JointMethod::find(Instance& instance, std::string_view name) {
  JointMethod joint;
  RL_ASSIGN(joint.method, instance.method(name));
  const MethodMeta& meta = joint.method->meta();
  RL_ASSIGN(const Method* names, run_getter(instance, "fqn", name));
  const size_t count = names->meta().num_outputs();
  RL_ASSIGN(joint.first_gradient, read_position(instance, "gradients_index", meta, count));
  RL_ASSIGN(const size_t first_parameter, read_position(instance, "parameters_index", meta, count));

  // The inputs that the model changes are listed ahead of its results.
  while (joint.loss_output < joint.first_gradient && meta.input_returned_as(joint.loss_output)) ++joint.loss_output;
  RL_REQUIRE(joint.loss_output < joint.first_gradient, InvalidProgram, "{} returns no loss", name);

  for (size_t i = 0; i < count; ++i) {
    RL_ASSIGN(joint.parameters.emplace_back(), read_parameter(*joint.method, first_parameter + i, names->output(i)));
  }
  RL_ASSIGN(joint.buffers, find_buffers(*joint.method, first_parameter, count));
  RL_TRY(find_other_state(instance, joint));
  RL_TRY(check_distinct(joint.weights()));
  return joint;
}

std::vector<Weight> JointMethod::weights() const {
  std::vector<Weight> all = parameters;
  all.insert(all.end(), buffers.begin(), buffers.end());
  all.insert(all.end(), other_state.begin(), other_state.end());
  return all;
}

std::optional<std::vector<Bytes>> JointMethod::learned() const {
  const fb::metadata::MethodRecord* record = method->meta().record();
  const Tables<fb::metadata::TrainingBuffer> listed = items(record == nullptr ? nullptr : record->training_buffers());
  if (listed.size() == 0 && !buffers.empty()) return std::nullopt;
  std::set<std::string_view> passing;
  for (const fb::metadata::TrainingBuffer& buffer : listed) {
    if (!buffer.is_learned()) passing.insert(text(buffer.name()));
  }
  std::vector<Bytes> kept;
  for (const auto& [name, tensor] : weights()) {
    if (passing.count(name) == 0) kept.emplace_back(tensor.data(), tensor.nbytes());
  }
  return kept;
}

std::optional<Span<const uint32_t>> JointMethod::frozen_weights() const {
  const fb::metadata::MethodRecord* record = method->meta().record();
  if (record == nullptr || record->frozen_weights() == nullptr) return std::nullopt;
  return items(record->frozen_weights());
}

uint32_t JointMethod::digest_constants() const {
  if (constants_digest) return *constants_digest;
  std::set<std::pair<const std::byte*, size_t>> constants;
  const Tables<fb::EValue> sources = items(method->meta().plan().values());
  for (size_t i = 0; i < sources.size(); ++i) {
    const fb::Tensor* source = sources[i].val_as_Tensor();
    if (source == nullptr || (source->data_buffer_idx() == 0 && source->extra_tensor_info() == nullptr)) continue;
    const Tensor& tensor = method->value(i).tensor();
    if (tensor.is_read_only() && tensor.is_dense_in(tensor.dim_order()))
      constants.emplace(tensor.data(), tensor.nbytes());
  }
  uint32_t digest = 0;
  for (const auto& [data, size] : constants) digest += crc32({data, size});
  return constants_digest.emplace(digest);
}

Result<double> JointMethod::loss() const {
  const Value& loss = method->output(loss_output);
  if (loss.is_tensor() && loss.tensor().numel() == 1 && loss.tensor().data() != nullptr) {
    if (loss.tensor().dtype() == DType::Float32) return *loss.tensor().data<float>();
    if (loss.tensor().dtype() == DType::Float64) return *loss.tensor().data<double>();
  }
  return fail(Error::InvalidProgram, "expected one float32 or float64 as the loss, got {}", loss);
}

Result<const float*> JointMethod::gradient(size_t parameter) const {
  const auto& [name, weight] = parameters[parameter];
  const Value& gradient = method->output(first_gradient + parameter);
  RL_REQUIRE(gradient.is_tensor() && gradient.tensor().dtype() == weight.dtype() &&
                 gradient.tensor().sizes() == weight.sizes() && gradient.tensor().is_dense_in(weight.dim_order()) &&
                 (gradient.tensor().data() != nullptr || weight.numel() == 0),
             InvalidProgram, "expected the gradient of {} to be a {} in dim order {}, got {}", std::string_view(name),
             weight, weight.dim_order(), gradient);
  return gradient.tensor().data<const float>();
}

}  // namespace rushlight
