#include "runtime/backends/xnnpack/payload.h"

#include <cmath>

#include "runtime/core/tensor.h"
#include "runtime/loader/flatbuffer.h"

namespace rushlight::xnnpack {
namespace {

namespace fbx = fb::xnnpack;

constexpr size_t kHeaderSize = 30;

Result<Bytes> region(Bytes whole, uint64_t offset, uint64_t size, const char* what) {
  RL_REQUIRE(fits(offset, size, whole.size()), InvalidProgram, "{} takes {} bytes from {} on, but there are only {}",
             what, size, offset, whole.size());
  return whole.subspan(offset, size);
}

Result<Bytes> constant_bytes(const Payload& payload, size_t index) {
  const Tables<fbx::ConstantData> places = items(payload.root.constant_data());
  const Tables<fbx::Buffer> buffers = items(payload.root.constant_buffer());
  if (places.size() == 0 && index < buffers.size()) return bytes_of(buffers[index].storage());
  RL_REQUIRE(index < places.size(), InvalidProgram, "there is no constant {}", index);
  const fbx::ConstantData& place = places[index];
  if (place.named_key() != nullptr) return payload.program.named_data(text(place.named_key()));
  return region(payload.constant_region, place.offset(), place.size(), "the constant");
}

// For the two kinds of parameters that have a table of scales.
template <class Parameters>
Status find_table(const Payload& payload, const Parameters& parameters, Scales& scales) {
  if (parameters.scale_buffer_idx() != 0) {
    RL_ASSIGN(scales.table, constant_bytes(payload, parameters.scale_buffer_idx()));
    scales.table_is_bfloat16 = std::is_same_v<Parameters, fbx::PerChannelGroupQuant>;
  } else {
    const Span<const float> listed = items(parameters.scale());
    scales.table = {reinterpret_cast<const std::byte*>(listed.data()), listed.size() * sizeof(float)};
  }
  const size_t count = scales.table.size() / (scales.table_is_bfloat16 ? 2 : 4);
  RL_REQUIRE(count >= static_cast<uint64_t>(scales.count), InvalidProgram, "it needs {} scales, but has {}",
             scales.count, count);
  return {};
}

Status read_single_scale(const fbx::PerTensorQuant& parameters, Operand& operand) {
  const float scale = parameters.scale();
  RL_REQUIRE(std::isfinite(scale) && scale > 0, InvalidProgram, "a scale must be positive and finite, got {}", scale);
  const int least = operand.datatype == Datatype::QUINT8 ? 0 : -128;
  RL_REQUIRE(least <= parameters.zero_point() && parameters.zero_point() <= least + 255, InvalidProgram,
             "the zero point {} does not fit a byte", parameters.zero_point());
  operand.scales.only = scale;
  operand.scales.zero_point = parameters.zero_point();
  return {};
}

Status read_channel_scales(const Payload& payload, const fbx::PerChannelQuant& parameters, Operand& operand) {
  const int axis = parameters.channel_dim();
  RL_REQUIRE(0 <= axis && axis < operand.sizes.size(), InvalidProgram, "sizes {} have no axis {} for the channels",
             operand.sizes, axis);
  operand.scales.count = operand.sizes[axis];
  for (int inner = axis + 1; inner < operand.sizes.size(); ++inner) operand.scales.run *= operand.sizes[inner];
  return find_table(payload, parameters, operand.scales);
}

Status read_group_scales(const Payload& payload, const fbx::PerChannelGroupQuant& parameters, Operand& operand) {
  const Dims& sizes = operand.sizes;
  const int64_t group = parameters.group_size();
  RL_REQUIRE(sizes.size() == 2 && parameters.channel_dim() == 0 && group > 0 && sizes[1] % group == 0, InvalidProgram,
             "sizes {} are not rows of whole groups of {}", sizes, group);
  operand.scales.run = group;
  operand.scales.count = sizes[0] * sizes[1] / group;
  return find_table(payload, parameters, operand.scales);
}

Status read_quantization(const Payload& payload, const fbx::QuantizedTensorValue* source, Operand& operand) {
  const Datatype datatype = operand.datatype;
  const auto is_one_of = [&](auto... allowed) { return ((datatype == allowed) || ...); };
  RL_REQUIRE(Datatype::FP32 <= datatype && datatype <= Datatype::BF16 &&
                 !is_one_of(Datatype::QPINT8, Datatype::INT32, Datatype::PFP32),
             NotSupported, "its datatype, number {}, is not one that rushlight reads", static_cast<int>(datatype));
  if (source == nullptr) {
    RL_REQUIRE(operand.is_float(), InvalidProgram, "it is {}, but has no scale", EnumNameDatatype(datatype));
    return {};
  }
  if (const auto* single = source->quant_params_as_PerTensorQuant();
      single != nullptr && is_one_of(Datatype::QINT8, Datatype::QUINT8, Datatype::QINT32)) {
    return read_single_scale(*single, operand);
  }
  if (const auto* channels = source->quant_params_as_PerChannelQuant();
      channels != nullptr && is_one_of(Datatype::QCINT8, Datatype::QCINT32, Datatype::QCINT4)) {
    return read_channel_scales(payload, *channels, operand);
  }
  if (const auto* groups = source->quant_params_as_PerChannelGroupQuant();
      groups != nullptr && datatype == Datatype::QBINT4) {
    return read_group_scales(payload, *groups, operand);
  }
  const auto* dynamic = source->quant_params_as_PerTokenDynamicQuant();
  RL_REQUIRE(dynamic != nullptr && datatype == Datatype::QDINT8, InvalidProgram,
             "its quantization parameters do not go with {}", EnumNameDatatype(datatype));
  operand.dynamic_axes = dynamic->num_nonbatch_dims();
  return {};
}

Status read_role(const fbx::TensorValue& source, Operand& operand) {
  RL_REQUIRE(source.flags() <= 2, InvalidProgram, "its flags must be 0, 1 or 2, got {}", source.flags());
  operand.role = static_cast<Operand::Role>(source.flags());
  operand.argument = source.external_id();
  RL_REQUIRE(operand.role == Operand::Role::Internal || source.constant_buffer_idx() == 0, InvalidProgram,
             "it is both a constant and an argument");
  return {};
}

}  // namespace

Result<Payload> Payload::open(Bytes bytes, const Program& program) {
  Bytes tables = bytes;
  Bytes constants;
  if (bytes.size() >= kHeaderSize && tag_at(bytes, 4) == "XH00") {
    RL_ASSIGN(tables, region(bytes, number_at<uint32_t>(bytes, 10), number_at<uint32_t>(bytes, 14), "the graph"));
    // A writer may leave out the padding before an empty region.
    if (const auto size = number_at<uint64_t>(bytes, 22); size != 0) {
      RL_ASSIGN(constants, region(bytes, number_at<uint32_t>(bytes, 18), size, "the constant region"));
    }
  }
  const bool is_old = tables.size() >= 8 && tag_at(tables, 4) == "XN00";
  const auto* root = verified_root<fbx::Graph>(tables, is_old ? "XN00" : fbx::GraphIdentifier());
  RL_REQUIRE(root != nullptr, InvalidProgram,
             "the XNNPACK payload is damaged, or of a version other than XN00 and XN01");
  return Payload{program, *root, constants};
}

Result<Operand> Payload::read_operand(const fbx::Value& source) const {
  const fbx::QuantizedTensorValue* quantized = source.kind_as_QuantizedTensorValue();
  const fbx::TensorValue* tensor = quantized != nullptr ? quantized->tensor_value() : source.kind_as_TensorValue();
  RL_REQUIRE(tensor != nullptr, InvalidProgram, "it is not a tensor");
  Operand operand;
  operand.id = tensor->id_out();
  operand.datatype = tensor->datatype();
  const Span<const uint32_t> sizes = items(tensor->dims());
  RL_REQUIRE(sizes.size() <= kMaxAxes && sizes.size() == tensor->num_dims(), InvalidProgram,
             "it has {} sizes for {} axes; the most is {}", sizes.size(), tensor->num_dims(), kMaxAxes);
  for (const uint32_t size : sizes) operand.sizes.push_back(size);
  RL_ASSIGN(const int64_t numel, checked_numel(operand.sizes));
  RL_TRY(read_role(*tensor, operand));
  RL_TRY(read_quantization(*this, quantized, operand));
  if (tensor->constant_buffer_idx() != 0) {
    RL_REQUIRE(numel > 0, InvalidProgram, "a constant cannot be empty");
    RL_ASSIGN(const Bytes bytes, constant_bytes(*this, tensor->constant_buffer_idx()));
    RL_ASSIGN(operand.constant, Constant::of(operand.datatype, operand.sizes, bytes, operand.scales));
  }
  return operand;
}

}  // namespace rushlight::xnnpack
