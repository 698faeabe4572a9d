#include "runtime/core/result.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <iterator>

#include "runtime/core/tensor.h"
#include "runtime/core/value.h"

namespace rushlight {
namespace {

// Room for a list of some hundred missing operators. A longer message is cut short.
constexpr size_t kCapacity = 4096;

#ifdef RUSHLIGHT_BARE
char message_text[kCapacity];
#else
thread_local char message_text[kCapacity];
#endif

}  // namespace

// Builds a message apart from the current one, which may be among its arguments.
class Message::Writer {
 public:
  Writer& write(std::string_view text) {
    const size_t count = std::min(text.size(), kCapacity - 1 - size_);
    std::replace_copy(text.begin(), text.begin() + count, text_ + size_, '\0', '?');
    size_ += count;
    return *this;
  }

  Writer& write(std::string_view format, std::initializer_list<Printable> args) {
    for (const Printable& arg : args) {
      const size_t slot = format.find("{}");
      if (slot == std::string_view::npos) break;
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `slot` is the size.
      write({format.data(), slot}).print(arg);
      format.remove_prefix(slot + 2);
    }
    return write(format);
  }

  void publish() {
    text_[size_] = '\0';
    std::memcpy(message_text, text_, size_ + 1);
  }

 private:
  // Not with printf, which knows no 64-bit integers in a microcontroller's C library.
  Writer& print_unsigned(uint64_t number) {
    char digits[20];
    char* first = std::end(digits);
    do *--first = static_cast<char>('0' + number % 10);
    while ((number /= 10) != 0);
    return write({first, static_cast<size_t>(std::end(digits) - first)});
  }

  Writer& print_signed(int64_t number) {
    const auto bits = static_cast<uint64_t>(number);
    return number < 0 ? write("-").print_unsigned(-bits) : print_unsigned(bits);
  }

  Writer& print_real(double number) {
#ifdef RUSHLIGHT_BARE
    // Its printf knows no real numbers, or needs a heap for them. This gives six digits, as in 15e-1.
    if (!std::isfinite(number)) return write(std::isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
    int exponent = 0;
    for (; std::abs(number) >= 1e6; number /= 10) ++exponent;
    for (; number != 0 && std::abs(number) < 1e5; number *= 10) --exponent;
    auto digits = static_cast<int32_t>(number + std::copysign(0.5, number));
    for (; exponent < 0 && digits % 10 == 0; digits /= 10) ++exponent;
    print_signed(digits);
    return exponent == 0 ? *this : write("e").print_signed(exponent);
#else
    char digits[32];
    return write({digits, static_cast<size_t>(std::snprintf(digits, sizeof digits, "%.15g", number))});
#endif
  }

  Writer& print_dims(const Dims& dims) {
    write("[");
    for (int i = 0; i < dims.size(); ++i) write(i == 0 ? "" : ", ").print_signed(dims[i]);
    return write("]");
  }

  Writer& print_value(const Value& value) {
    switch (value.kind()) {
      case Value::Kind::None:
        return write("None");
      case Value::Kind::Int:
        return print(value.to_int());
      case Value::Kind::Bool:
        return write(value.to_bool() ? "True" : "False");
      case Value::Kind::Double:
        return print(value.to_double());
      case Value::Kind::Tensor:
        return print(value.tensor());
      case Value::Kind::String:
        return write("'").write(value.string()).write("'");
      case Value::Kind::IntList:
      case Value::Kind::TensorList:
        return print_items(value.items());
      default:
        return write(kind_name(value.kind()));
    }
  }

  Writer& print_items(Span<const Value* const> items) {
    write("[");
    for (size_t i = 0; i < std::min<size_t>(items.size(), kMaxRank); ++i)
      write(i == 0 ? "" : ", ").print_value(*items[i]);
    return write(items.size() > kMaxRank ? ", ...]" : "]");
  }

  Writer& print(const Printable& arg) {
    switch (arg.kind_) {
      case Printable::Kind::Signed:
        return print_signed(static_cast<int64_t>(arg.integer_));
      case Printable::Kind::Unsigned:
        return print_unsigned(arg.integer_);
      case Printable::Kind::Real:
        return print_real(arg.real_);
      case Printable::Kind::Text:
        return write({static_cast<const char*>(arg.pointer_), static_cast<size_t>(arg.integer_)});
      case Printable::Kind::Dims:
        return print_dims(*static_cast<const Dims*>(arg.pointer_));
      case Printable::Kind::Value:
        return print_value(*static_cast<const Value*>(arg.pointer_));
      case Printable::Kind::Tensor:
        break;
    }
    const auto& tensor = *static_cast<const Tensor*>(arg.pointer_);
    return write(dtype_name(tensor.dtype())).print_dims(tensor.sizes());
  }

  char text_[kCapacity];
  size_t size_ = 0;
};

const char* Status::message() const { return ok() ? "" : message_text; }

const char* Message::text() { return message_text; }

Status Message::fail(Error error, const char* format, std::initializer_list<Printable> args) {
  Writer().write(format, args).publish();
  return Status(error);
}

Status Message::prepend(Status failure, const char* format, std::initializer_list<Printable> args) {
  Writer().write(format, args).write(": ").write(failure.message()).publish();
  return failure;
}

Status Message::append(Status failure, const char* format, std::initializer_list<Printable> args) {
  Writer().write(failure.message()).write(format, args).publish();
  return failure;
}

}  // namespace rushlight
