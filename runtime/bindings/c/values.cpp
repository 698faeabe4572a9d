#include "runtime/bindings/c/values.h"

#include <algorithm>
#include <cstring>

namespace rushlight::c {
namespace {

static_assert(RUSHLIGHT_MAX_RANK == kMaxRank);
static_assert(RUSHLIGHT_INVALID_ARGUMENT == static_cast<int>(Error::InvalidArgument) &&
              RUSHLIGHT_TIMED_OUT == static_cast<int>(Error::Cancelled));

Dims to_dims(const int64_t* items, int count) {
  Dims dims = Dims::filled(count, 0);
  std::copy_n(items, count, dims.begin());
  return dims;
}

}  // namespace

Result<Tensor> to_tensor(const rushlight_value& value) {
  RL_REQUIRE(value.kind == RUSHLIGHT_TENSOR, InvalidArgument, "{} is not a rushlight_kind", value.kind);
  RL_REQUIRE(kAllDTypes.has_code(value.dtype), InvalidArgument, "{} is not a rushlight_dtype", value.dtype);
  RL_REQUIRE(0 <= value.rank && value.rank <= kMaxRank, InvalidArgument, "expected a rank from 0 to {}, got {}",
             kMaxRank, value.rank);
  const auto dtype = static_cast<DType>(value.dtype);
  const Dims sizes = to_dims(value.sizes, value.rank);
  RL_TRY(checked_nbytes(dtype, sizes));
  if (value.strides == nullptr) return Tensor::contiguous(dtype, sizes, value.data);
  return Tensor::strided(dtype, sizes, to_dims(value.strides, value.rank), value.data);
}

Result<Value> from_c(const rushlight_value& value, Tensor& slot) {
  switch (value.kind) {
    case RUSHLIGHT_INTEGER:
      return Value::of_int(value.integer);
    case RUSHLIGHT_REAL:
      return Value::of_double(value.real);
    case RUSHLIGHT_BOOLEAN:
      return Value::of_bool(value.integer != 0);
    case RUSHLIGHT_STRING:
      RL_NOT_NULL(value.data);
      return Value::of_string(static_cast<const char*>(value.data));
    case RUSHLIGHT_NONE:
      return Value();
    default:
      RL_ASSIGN(slot, to_tensor(value));
      return Value::of_tensor(&slot);
  }
}

Result<rushlight_kind> to_c(Value::Kind kind) {
  switch (kind) {
    case Value::Kind::Tensor:
      return RUSHLIGHT_TENSOR;
    case Value::Kind::Int:
      return RUSHLIGHT_INTEGER;
    case Value::Kind::Double:
      return RUSHLIGHT_REAL;
    case Value::Kind::Bool:
      return RUSHLIGHT_BOOLEAN;
    case Value::Kind::String:
      return RUSHLIGHT_STRING;
    case Value::Kind::None:
      return RUSHLIGHT_NONE;
    default:
      return fail(Error::NotSupported, "the C API cannot pass {}", kind_name(kind));
  }
}

Result<rushlight_value> to_c(const Value& value) {
  rushlight_value result = {};
  RL_ASSIGN(result.kind, to_c(value.kind()));
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    result.dtype = static_cast<uint8_t>(tensor.dtype());
    result.rank = tensor.rank();
    std::copy(tensor.sizes().begin(), tensor.sizes().end(), result.sizes);
    result.data = tensor.data();
    result.strides = tensor.is_contiguous() ? nullptr : tensor.strides().begin();
  } else if (value.is_number()) {
    result.integer = value.to_int();
    result.real = value.to_double();
  } else if (!value.is_none()) {
    // A FlatBuffer ends each of its strings with a zero.
    result.data = const_cast<char*>(value.string().empty() ? "" : value.string().data());
  }
  return result;
}

Status check_size(size_t size, size_t known, const char* name, const char* remedy) {
  RL_REQUIRE(size >= sizeof size, InvalidArgument, "`{}` has no size; {}", name, remedy);
  RL_REQUIRE(size <= known, NotSupported, "`{}` is from a newer rushlight.h than this library", name);
  return {};
}

Result<rushlight_options> read_options(const rushlight_options* options) {
  rushlight_options known = RUSHLIGHT_DEFAULT_OPTIONS;
  if (options == nullptr) return known;
  RL_TRY(check_size(options->size, sizeof known, "options", "start from RUSHLIGHT_DEFAULT_OPTIONS"));
  std::memcpy(&known, options, options->size);
  return known;
}

}  // namespace rushlight::c

const char* rushlight_error(void) { return rushlight::Message::text(); }

void rushlight_set_error(const char* message) {
  static_cast<void>(rushlight::fail(rushlight::Error::Internal, "{}", message == nullptr ? "" : message));
}

size_t rushlight_numel(const rushlight_value* tensor) {
  if (tensor == nullptr) return 0;
  const rushlight::Result<rushlight::Tensor> described = rushlight::c::to_tensor(*tensor);
  return described.ok() ? described->numel() : 0;
}

size_t rushlight_nbytes(const rushlight_value* tensor) {
  const size_t numel = rushlight_numel(tensor);
  return numel == 0 ? 0 : numel * rushlight::element_size(static_cast<rushlight::DType>(tensor->dtype));
}
