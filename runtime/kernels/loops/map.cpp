#include "runtime/kernels/loops/map.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

static_assert(kMaxInputs + 1 == kMaxOperands);

// The dtype of a group of operands, given that of a group that counts for less.
std::optional<DType> prevail(std::optional<DType> strong, std::optional<DType> weak) {
  if (!strong || !weak) return strong ? strong : weak;
  if (can_cast(*weak, *strong)) return strong;
  return kFloats.has(*strong) ? complex_type(*strong) : *weak;
}

// The way from one operand's memory to a loop over consecutive elements. They become `via` first, and then `computed`.
class Feed {
 public:
  Feed() = default;
  Feed(DType via, DType computed) : via_(via), computed_(computed) {}

  bool reads_as_is(DType dtype) const { return dtype == computed_ && via_ == computed_; }

  // `room` is for elements that the loop can't read where they lie. It is the same in every call.
  const void* load(const Plane& plane, Extent extent, Block& room) {
    if (reads_as_is(plane.dtype) && plane.is_packed(extent)) return plane.data;
    // A broadcast operand shows the same elements to one tile after another.
    if (plane.data != held_ || extent.columns != held_extent_.columns || extent.rows > held_extent_.rows) {
      convert_via(via_, Plane::packed(room.bytes, computed_, extent), plane, extent);
      held_ = plane.data;
      held_extent_ = extent;
    }
    return room.bytes;
  }

 private:
  DType via_ = DType::Float32;
  DType computed_ = DType::Float32;
  const void* held_ = nullptr;
  Extent held_extent_{};
};

const MapRules::Variant* find_variant(const MapRules& rules, DType input) {
  for (const MapRules::Variant& variant : rules.variants) {
    if (variant.input == input && variant.row != nullptr) return &variant;
  }
  return nullptr;
}

DType result_dtype(const MapRules::Variant& variant, DType common) {
  if (variant.result == variant.input) return common;
  if (variant.result == DType::Bool) return DType::Bool;
  return kComplex.has(variant.result) ? complex_type(common) : real_type(common);
}

Result<Dims> broadcast_sizes(Span<const Operand> operands) {
  Dims sizes;
  for (const Operand& operand : operands) {
    if (operand.tensor() == nullptr || operand.tensor()->sizes() == sizes) continue;
    RL_ASSIGN(sizes, broadcast(sizes, operand.tensor()->sizes()));
  }
  return sizes;
}

using Feeds = std::array<Feed, kMaxInputs>;

// For operands that are promoted to `common`, and a loop that takes `input`.
Feeds plan_feeds(const MapRules& rules, Span<const Operand> operands, DType common, DType input) {
  Feeds feeds;
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_scalar = operands[i].tensor() == nullptr || operands[i].tensor()->rank() == 0;
    const bool precise = rules.precise_scalars && kHalves.has(common) && is_scalar;
    const bool rounds = static_cast<int>(i) < rules.promoted && !precise;
    feeds[i] = Feed(rounds ? common : input, input);
  }
  if (rules.masked) feeds[operands.size() - 1] = Feed(DType::Bool, DType::Bool);
  return feeds;
}

// `row` takes `input` and gives `result`, and costs about `weight` additions for each element.
Status run(const Job& job, const Tensor& out, Span<const Operand> operands, const Feeds& unused_feeds, DType input,
           DType result, FunctionRef<bool(void*, const void* const*, int64_t)> row, int64_t weight) {
  std::optional<Number> numbers[kMaxInputs];
  const Tensor* tensors[kMaxOperands] = {&out};
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor* tensor = operands[i].tensor();
    tensors[i + 1] = tensor != nullptr ? tensor : &numbers[i].emplace(operands[i].number()).tensor();
  }
  const Walk walk(out.sizes(), {tensors, operands.size() + 1}, Walk::Order::Memory);
  const size_t widest = std::max(element_size(input), element_size(result));
  const Extent size = walk.tile_size(static_cast<int64_t>(kBlockBytes / widest));

  // If all is one row, and each operand is one number or lies as the loop wants it, then the next tile is only a step
  // away. Finding it in the usual way would cost a cheap operator a third of its time.
  bool streams = walk.count() == walk.columns() && walk.column_stride(0) == 1 && out.dtype() == result;
  int64_t steps[kMaxInputs];
  for (size_t i = 0; i < operands.size(); ++i) {
    const int64_t stride = walk.column_stride(static_cast<int>(i) + 1);
    streams = streams && (stride == 0 || (stride == 1 && unused_feeds[i].reads_as_is(tensors[i + 1]->dtype())));
    steps[i] = stride * size.columns * static_cast<int64_t>(element_size(tensors[i + 1]->dtype()));
  }

  std::atomic<bool> divided_by_zero{false};
  job.parallel_for(walk.tile_count(size), size.count() * weight, [&](int64_t begin, int64_t end, Worker&) {
    Feeds feeds = unused_feeds;
    Block blocks[kMaxInputs];
    Block results;
    walk.visit(size, begin, streams ? begin + 1 : end, [&](const Tile& tile) {
      const void* in[kMaxInputs];
      for (size_t i = 0; i < operands.size(); ++i) in[i] = feeds[i].load(tile.planes[i + 1], tile.extent, blocks[i]);
      const Plane& target = tile.planes[0];
      const bool direct = target.dtype == result && target.is_packed(tile.extent);
      bool is_defined = row(direct ? target.data : results.bytes, in, tile.extent.count());
      if (is_defined && !direct) convert(target, Plane::packed(results.bytes, result, tile.extent), tile.extent);
      for (int64_t next = begin + 1; streams && next < end && is_defined; ++next) {
        for (size_t i = 0; i < operands.size(); ++i) in[i] = static_cast<const std::byte*>(in[i]) + steps[i];
        const int64_t first = next * size.columns;
        is_defined = row(out.data() + first * element_size(result), in, std::min(size.columns, walk.count() - first));
      }
      if (!is_defined) divided_by_zero = true;
    });
  });
  RL_CHECK(!divided_by_zero, "integer division by zero");
  return {};
}

}  // namespace

DType result_type(Span<const Operand> operands) {
  std::optional<DType> with_axes;
  std::optional<DType> without_axes;
  std::optional<DType> numbers;
  const auto join = [](std::optional<DType>& group, DType dtype) {
    group = promote_types(group.value_or(dtype), dtype);
  };
  for (const Operand& operand : operands) {
    if (const Tensor* tensor = operand.tensor()) {
      join(tensor->rank() > 0 ? with_axes : without_axes, tensor->dtype());
    } else if (operand.number().kind() == Value::Kind::Double) {
      join(numbers, DType::Float32);
    } else {
      join(numbers, operand.number().kind() == Value::Kind::Int ? DType::Int64 : DType::Bool);
    }
  }
  return prevail(with_axes, prevail(without_axes, numbers)).value_or(DType::Bool);
}

Status map(const Job& job, const MapRules& rules, Tensor& out, Span<const Operand> operands) {
  RL_ASSIGN(const Dims sizes, broadcast_sizes(operands));
  DType common = result_type(operands.subspan(0, std::min<size_t>(rules.promoted, operands.size())));
  RL_CHECK(rules.dtypes.has(common), "the operator does not take {}", common);
  const bool planned = !out.is_unsized();
  if (rules.to_float && kIntegrals.has(common))
    common = planned && out.dtype() == DType::Float64 ? out.dtype() : DType::Float32;

  const MapRules::Variant* variant = find_variant(rules, common);
  if (variant == nullptr) variant = find_variant(rules, computed_as(common));
  RL_REQUIRE(variant != nullptr, Internal, "the operator has no loop for {}", common);
  const DType result = result_dtype(*variant, common);
  RL_TRY(job.shape(out, planned && can_cast(result, out.dtype()) ? out.dtype() : result, sizes));
  const auto row = [&](void* results, const void* const* in, int64_t n) { return variant->row(results, in, n); };
  if (job.is_shape_inference()) return {};
  const Feeds feeds = plan_feeds(rules, operands, common, variant->input);
  return run(job, out, operands, feeds, variant->input, variant->result, row, rules.cost);
}

Status map_floats(const Job& job, Tensor& out, Span<const Operand> operands, int64_t weight,
                  FunctionRef<void(float* out, const float* const* in, int64_t n)> row) {
  RL_ASSIGN(const Dims sizes, broadcast_sizes(operands));
  RL_TRY(job.shape(out, DType::Float32, sizes));
  if (job.is_shape_inference()) return {};
  const auto untyped = [&](void* results, const void* const* in, int64_t n) {
    const float* floats[kMaxInputs];
    for (size_t i = 0; i < operands.size(); ++i) floats[i] = static_cast<const float*>(in[i]);
    row(static_cast<float*>(results), floats, n);
    return true;
  };
  return run(job, out, operands, Feeds(), DType::Float32, DType::Float32, untyped, weight);
}

Status map_arguments(const Job& job, const MapRules& rules) {
  Operand operands[kMaxInputs];
  const size_t count = job.size() - 1;
  for (size_t i = 0; i < count; ++i) operands[i] = job[i];
  return map(job, rules, job.out(), {operands, count});
}

}  // namespace rushlight::kernels
