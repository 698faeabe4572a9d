#include "runtime/core/result.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "runtime/core/tensor.h"
#include "runtime/core/value.h"

namespace rushlight {
namespace {

// Room for a list of some hundred missing operators. A longer message is cut short.
constexpr size_t kCapacity = 4096;

thread_local char message_text[kCapacity];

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
  template <class Number>
  Writer& print_number(const char* format, Number number) {
    char digits[32];
    return write({digits, static_cast<size_t>(std::snprintf(digits, sizeof digits, format, number))});
  }

  Writer& print_dims(const Dims& dims) {
    write("[");
    for (int i = 0; i < dims.size(); ++i) write(i == 0 ? "" : ", ").print_number("%" PRId64, dims[i]);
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
        return print_number("%" PRId64, static_cast<int64_t>(arg.integer_));
      case Printable::Kind::Unsigned:
        return print_number("%" PRIu64, arg.integer_);
      case Printable::Kind::Real:
        return print_number("%.15g", arg.real_);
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
