#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/core/dims.h"
#include "runtime/core/dtype.h"
#include "runtime/core/result.h"
#include "runtime/core/span.h"
#include "runtime/core/value.h"

namespace rushlight {

namespace fb {
struct ExecutionPlan;
struct Tensor;
namespace metadata {
struct MethodRecord;
}
namespace debug {
struct DebugData;
}
}  // namespace fb

// A tensor as the file declares it.
struct TensorInfo {
  DType dtype = DType::Float32;
  Dims sizes;  // The upper bounds, if it is dynamic.
  Dims dim_order;
  size_t nbytes = 0;
  bool is_dynamic = false;
  bool is_planned = false;
};

// Fails if the dtype, sizes or layout are unsound, or not supported.
Result<TensorInfo> describe(const fb::Tensor& tensor);

// Where an instruction came from. The strings are empty if the file does not say.
struct Origin {
  std::string_view module;
  std::string_view module_type;
  std::string_view file;
  int line = 0;
};

// What can be known of a method without loading it. It lasts as long as its program's loader.
class MethodMeta {
 public:
  MethodMeta() = default;
  MethodMeta(const fb::ExecutionPlan& plan, const fb::metadata::MethodRecord* record, const fb::debug::DebugData* debug)
      : plan_(&plan), record_(record), debug_(debug) {}

  std::string_view name() const;
  size_t num_inputs() const;
  size_t num_outputs() const;
  // These fail with InvalidArgument if the index is out of range, or a tensor's is that of another kind of value.
  Result<Value::Kind> input_kind(size_t index) const;
  Result<Value::Kind> output_kind(size_t index) const;
  Result<TensorInfo> input_tensor(size_t index) const;
  Result<TensorInfo> output_tensor(size_t index) const;
  // Nothing if the input is not a tensor. Trusts the index.
  std::optional<DType> input_dtype(size_t index) const;

  // In our files, the first outputs are not the model's results but the new values of these inputs.
  Span<const int32_t> changed_inputs() const;
  // The input that an output is, if it is one. Another exporter lists changed inputs in this way.
  std::optional<size_t> input_returned_as(size_t output) const;

  // The blocks of planned memory that the caller supplies. Arena 0 is the file's memory id 1.
  size_t num_arenas() const;
  Result<size_t> arena_size(size_t index) const;
  bool has_dynamic_shapes() const;

  // The name of a flat input, of a result, and of a positional parameter; empty if the file has none.
  std::string_view input_name(size_t index) const;
  std::string_view result_name(size_t index) const;
  std::string_view parameter_name(size_t index) const;
  // How the flat inputs and outputs nest, in either syntax of the format.
  std::string_view input_structure() const;
  std::string_view output_structure() const;
  Origin origin(size_t instruction) const;

  const fb::ExecutionPlan& plan() const { return *plan_; }
  // Null if the file was written by another exporter, or had nothing to record.
  const fb::metadata::MethodRecord* record() const { return record_; }

 private:
  const fb::ExecutionPlan* plan_ = nullptr;
  const fb::metadata::MethodRecord* record_ = nullptr;
  const fb::debug::DebugData* debug_ = nullptr;
};

}  // namespace rushlight
