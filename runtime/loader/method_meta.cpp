#include "runtime/loader/method_meta.h"

#include "runtime/loader/flatbuffer.h"
#include "schema/debug_generated.h"
#include "schema/metadata_generated.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

Result<const fb::EValue*> listed_value(const fb::ExecutionPlan& plan, Span<const int32_t> list, size_t index,
                                       const char* role) {
  RL_REQUIRE(index < list.size(), InvalidArgument, "{} has no {} {}: it has {}", text(plan.name()), role, index,
             list.size());
  return &items(plan.values())[list[index]];
}

Result<Value::Kind> kind_of(Result<const fb::EValue*> value) {
  using Kind = Value::Kind;
  // By the union's tag.
  constexpr Kind kKinds[] = {Kind::None,       Kind::None,     Kind::Int,        Kind::Bool,
                             Kind::Double,     Kind::Tensor,   Kind::String,     Kind::IntList,
                             Kind::DoubleList, Kind::BoolList, Kind::TensorList, Kind::TensorList};
  RL_TRY(value);
  return kKinds[static_cast<int>((*value)->val_type())];
}

Result<TensorInfo> tensor_of(Result<const fb::EValue*> value) {
  RL_ASSIGN(const Value::Kind kind, kind_of(value));
  RL_REQUIRE(kind == Value::Kind::Tensor, InvalidArgument, "expected a tensor there, but it is {}", kind_name(kind));
  return describe(*(*value)->val_as_Tensor());
}

std::string_view name_at(Tables<flatbuffers::String> names, size_t index) {
  return index < names.size() ? text(&names[index]) : std::string_view();
}

}  // namespace

Result<TensorInfo> describe(const fb::Tensor& tensor) {
  const auto code = static_cast<int>(tensor.scalar_type());
  RL_REQUIRE(kAllDTypes.has_code(code), NotSupported, "tensors of scalar type {} {} are not supported", code,
             fb::EnumNameScalarType(tensor.scalar_type()));
  RL_REQUIRE(tensor.storage_offset() == 0 && tensor.layout() == 0, NotSupported,
             "expected storage offset 0 and layout 0, got {} and {}", tensor.storage_offset(), tensor.layout());
  const Span<const int32_t> sizes = items(tensor.sizes());
  const Span<const uint8_t> order = items(tensor.dim_order());
  RL_REQUIRE(sizes.size() <= kMaxRank, NotSupported, "a tensor has {} axes; the limit is {}", sizes.size(), kMaxRank);
  RL_REQUIRE(order.size() == sizes.size(), InvalidProgram, "a tensor has {} axes, but {} in its dim order",
             sizes.size(), order.size());

  TensorInfo info;
  info.dtype = static_cast<DType>(code);
  uint32_t seen = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    info.sizes.push_back(sizes[i]);
    info.dim_order.push_back(order[i]);
    if (order[i] < sizes.size()) seen |= 1U << order[i];
  }
  RL_REQUIRE(seen + 1 == 1U << sizes.size(), InvalidProgram, "dim order {} is not a permutation", info.dim_order);
  const Result<int64_t> numel = checked_numel(info.sizes);
  RL_REQUIRE(numel.ok(), InvalidProgram, "{}", numel.status().message());
  RL_ASSIGN(info.nbytes, checked_nbytes(info.dtype, info.sizes));
  info.is_dynamic = tensor.shape_dynamism() == fb::TensorShapeDynamism::DYNAMIC_BOUND;
  RL_REQUIRE(info.is_dynamic || tensor.shape_dynamism() == fb::TensorShapeDynamism::STATIC, NotSupported,
             "a tensor's sizes have no upper bound; export the model with bounds");
  info.is_planned = tensor.allocation_info() != nullptr;
  return info;
}

std::string_view MethodMeta::name() const { return text(plan_->name()); }

size_t MethodMeta::num_inputs() const { return items(plan_->inputs()).size(); }

size_t MethodMeta::num_outputs() const { return items(plan_->outputs()).size(); }

Result<Value::Kind> MethodMeta::input_kind(size_t index) const {
  return kind_of(listed_value(*plan_, items(plan_->inputs()), index, "input"));
}

Result<Value::Kind> MethodMeta::output_kind(size_t index) const {
  return kind_of(listed_value(*plan_, items(plan_->outputs()), index, "output"));
}

Result<TensorInfo> MethodMeta::input_tensor(size_t index) const {
  return tensor_of(listed_value(*plan_, items(plan_->inputs()), index, "input"));
}

Result<TensorInfo> MethodMeta::output_tensor(size_t index) const {
  return tensor_of(listed_value(*plan_, items(plan_->outputs()), index, "output"));
}

std::optional<DType> MethodMeta::input_dtype(size_t index) const {
  const fb::Tensor* tensor = items(plan_->values())[items(plan_->inputs())[index]].val_as_Tensor();
  return tensor == nullptr ? std::nullopt : std::optional(static_cast<DType>(tensor->scalar_type()));
}

Span<const int32_t> MethodMeta::changed_inputs() const {
  return items(record_ == nullptr ? nullptr : record_->changed_inputs());
}

std::optional<size_t> MethodMeta::input_returned_as(size_t output) const {
  const Span<const int32_t> inputs = items(plan_->inputs());
  const int32_t* found = std::find(inputs.begin(), inputs.end(), items(plan_->outputs())[output]);
  return found == inputs.end() ? std::nullopt : std::optional<size_t>(found - inputs.begin());
}

size_t MethodMeta::num_arenas() const { return std::max<size_t>(items(plan_->non_const_buffer_sizes()).size(), 1) - 1; }

Result<size_t> MethodMeta::arena_size(size_t index) const {
  RL_REQUIRE(index < num_arenas(), InvalidArgument, "{} has no arena {}: it has {}", name(), index, num_arenas());
  return static_cast<size_t>(items(plan_->non_const_buffer_sizes())[index + 1]);
}

bool MethodMeta::has_dynamic_shapes() const {
  for (const fb::EValue& value : items(plan_->values())) {
    const fb::Tensor* tensor = value.val_as_Tensor();
    if (tensor != nullptr && tensor->shape_dynamism() != fb::TensorShapeDynamism::STATIC) return true;
  }
  return false;
}

std::string_view MethodMeta::input_name(size_t index) const {
  return record_ == nullptr ? std::string_view() : name_at(items(record_->input_names()), index);
}

std::string_view MethodMeta::result_name(size_t index) const {
  return record_ == nullptr ? std::string_view() : name_at(items(record_->result_names()), index);
}

std::string_view MethodMeta::parameter_name(size_t index) const {
  return record_ == nullptr ? std::string_view() : name_at(items(record_->parameter_names()), index);
}

std::string_view MethodMeta::input_structure() const {
  return text(plan_->container_meta_type() == nullptr ? nullptr : plan_->container_meta_type()->encoded_inp_str());
}

std::string_view MethodMeta::output_structure() const {
  return text(plan_->container_meta_type() == nullptr ? nullptr : plan_->container_meta_type()->encoded_out_str());
}

Origin MethodMeta::origin(size_t instruction) const {
  if (debug_ == nullptr) return {};
  const Tables<fb::debug::Origin> origins = items(debug_->origins());
  for (const fb::debug::MethodDebug& method : items(debug_->methods())) {
    const Span<const int32_t> indices = items(method.instruction_origins());
    if (text(method.name()) != name() || instruction >= indices.size()) continue;
    if (static_cast<size_t>(indices[instruction]) >= origins.size()) break;
    const fb::debug::Origin& origin = origins[indices[instruction]];
    return {text(origin.module_()), text(origin.module_type()), text(origin.file()), origin.line()};
  }
  return {};
}

}  // namespace rushlight
