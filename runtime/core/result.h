#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "runtime/core/dims.h"
#include "runtime/core/dtype.h"
#include "runtime/core/span.h"

namespace rushlight {

class Tensor;
class Value;

enum class Error : uint8_t {
  Ok,
  Internal,
  InvalidState,
  NotSupported,
  InvalidArgument,
  OperatorMissing,
  NotFound,
  OutOfMemory,
  AccessFailed,
  InvalidProgram,
  InvalidExternalData,
  Cancelled,
  NotFinite,
};

// Success, or a failure whose message lasts until this thread's next failure. Failing allocates nothing.
class [[nodiscard]] Status {
 public:
  constexpr Status() = default;
  constexpr bool ok() const { return error_ == Error::Ok; }
  constexpr Error error() const { return error_; }
  constexpr Status status() const { return *this; }
  const char* message() const;

 private:
  constexpr explicit Status(Error error) : error_(error) {}
  friend class Message;
  Error error_ = Error::Ok;
};

// Something that can stand for a "{}" in a message. A tensor prints as float32[4, 10].
class Printable {
 public:
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  Printable(T value) : kind_(std::is_signed_v<T> ? Kind::Signed : Kind::Unsigned), integer_(value) {}
  Printable(double value) : kind_(Kind::Real), real_(value) {}
  Printable(std::string_view text) : kind_(Kind::Text), integer_(text.size()), pointer_(text.data()) {}
  Printable(const char* text) : Printable(std::string_view(text)) {}
  Printable(DType dtype) : Printable(dtype_name(dtype)) {}
  Printable(const Dims& dims) : kind_(Kind::Dims), integer_(0), pointer_(&dims) {}
  Printable(const Tensor& tensor) : kind_(Kind::Tensor), integer_(0), pointer_(&tensor) {}
  Printable(const Value& value) : kind_(Kind::Value), integer_(0), pointer_(&value) {}

 private:
  friend class Message;
  enum class Kind : uint8_t { Signed, Unsigned, Real, Text, Dims, Tensor, Value };
  Kind kind_;
  union {
    uint64_t integer_;
    double real_;
  };
  const void* pointer_ = nullptr;
};

// This thread's failure message. Out of line, so that a check costs its caller few bytes.
class Message {
 public:
  [[gnu::cold]] static Status fail(Error error, const char* format, std::initializer_list<Printable> args);
  [[gnu::cold]] static Status prepend(Status failure, const char* format, std::initializer_list<Printable> args);
  [[gnu::cold]] static Status append(Status failure, const char* format, std::initializer_list<Printable> args);
  static const char* text();

 private:
  class Writer;
};

template <class... Args>
Status fail(Error error, const char* format, const Args&... args) {
  return Message::fail(error, format, {Printable(args)...});
}

// Puts "<context>: " before a failure's message: a kernel says what is wrong, and its callers say where.
template <class... Args>
Status with_context(Status status, const char* format, const Args&... args) {
  return status.ok() ? status : Message::prepend(status, format, {Printable(args)...});
}

// A value, or the failure that stands in its place.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status failure) : status_(failure) { assert(!failure.ok()); }

  bool ok() const { return status_.ok(); }
  Error error() const { return status_.error(); }
  Status status() const { return status_; }
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace rushlight

// Returns the failure of a Status or a Result, if it is one.
#define RL_TRY(...)                                                                                      \
  do {                                                                                                   \
    if (const ::rushlight::Status rl_status = (__VA_ARGS__).status(); !rl_status.ok()) return rl_status; \
  } while (false)

// RL_ASSIGN(const int dim, wrap_dim(...)) declares or sets a variable from a Result, or returns its failure.
#define RL_ASSIGN(target, ...) RL_ASSIGN_THROUGH(RL_JOIN(rl_result_, __LINE__), target, __VA_ARGS__)
#define RL_ASSIGN_THROUGH(result, target, ...) \
  auto result = (__VA_ARGS__);                 \
  if (!result.ok()) return result.status();    \
  target = std::move(*result)
#define RL_JOIN(a, b) RL_JOIN_EXPANDED(a, b)
#define RL_JOIN_EXPANDED(a, b) a##b

// RL_REQUIRE(n > 0, InvalidArgument, "expected a positive size, got {}", n)
#define RL_REQUIRE(condition, error, ...)                                               \
  do {                                                                                  \
    if (!(condition)) return ::rushlight::fail(::rushlight::Error::error, __VA_ARGS__); \
  } while (false)
