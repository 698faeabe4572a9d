#pragma once

#include <array>

#include "runtime/kernels/loops/job.h"

// Named arguments. A kernel lists its operator's parameters, in order, as a struct:
//
//   struct Scale : NamedArguments {
//     const Tensor& input = read.tensor();
//     double factor = read.real();
//   };
//   Status scale(Job& job, const Scale& args);
//
// A lone output is left out, and is job.out(). The operator's signature is worked out from that struct when it is
// compiled, so the two cannot differ.
namespace rushlight::kernels {

// A list of ints, which is copied only where it is used.
struct Ints {
  Dims operator*() const { return call->dims(index); }

  const Call* call;
  size_t index;
};

// Something for a reference to refer to at compile time, when no Tensor can be made.
inline constexpr union NoTensor {
  char unused;
  Tensor tensor;
} kNoTensor = {};
inline constexpr Value kNoValue;

// Gives a call's arguments in turn. With no call, it notes what it is asked for.
class Reader {
 public:
  using Letters = std::array<char, 64>;  // Far longer than any signature, so that zeros end it.

  constexpr explicit Reader(const Call& call) : call_(&call) {}
  constexpr explicit Reader(Letters& letters) : letters_(&letters) {}

  constexpr const Tensor& tensor() { return note("T") ? kNoTensor.tensor : call_->tensor(next_++); }
  constexpr const Tensor* optional_tensor() { return note("T?") ? nullptr : call_->optional_tensor(next_++); }
  constexpr int64_t integer() { return note("n") ? 0 : call_->integer(next_++); }
  constexpr double real() { return note("n") ? 0 : call_->real(next_++); }
  constexpr bool boolean() { return !note("n") && call_->boolean(next_++); }
  constexpr std::string_view string() { return note("s") ? std::string_view() : call_->string(next_++); }
  constexpr Ints ints() { return note("D") ? Ints{nullptr, 0} : Ints{call_, next_++}; }
  // Any other kind, by its letters in core/kernel.h. A kernel whose rows give their own signatures needs none.
  constexpr const Value& value(std::string_view letters = {}) { return note(letters) ? kNoValue : (*call_)[next_++]; }
  constexpr Tensor& output() { return note("O") ? const_cast<Tensor&>(kNoTensor.tensor) : call_->tensor(next_++); }

  constexpr bool note(std::string_view letters) {
    if (letters_ == nullptr) return false;
    for (const char letter : letters) letters_->at(next_++) = letter;
    return true;
  }

 private:
  const Call* call_ = nullptr;
  Letters* letters_ = nullptr;
  size_t next_ = 0;
};

struct NamedArguments {
  constexpr NamedArguments(Reader& reader) : read(reader) {}
  Reader& read;
};

template <class Arguments>
inline constexpr Reader::Letters kSignatureOf = [] {
  Reader::Letters letters = {};
  Reader reader(letters);
  [[maybe_unused]] const Arguments arguments{reader};
  if (std::string_view(letters.data()).find('O') == std::string_view::npos) reader.note("O");
  return letters;
}();

template <class Arguments>
Arguments arguments_of(Status (*kernel)(Job&, const Arguments&));

template <auto kKernel>
Status with_arguments(Job& job) {
  Reader reader(job);
  return kKernel(job, {reader});
}

template <auto kKernel>
inline constexpr const char* kSignatureFor = kSignatureOf<decltype(arguments_of(kKernel))>.data();

// Rows of the operator table, as `op` and `tuned_op` make them.
template <auto kKernel>
constexpr Operator named_op(const char* name, DTypeSet dtypes, Prepare prepare = nullptr) {
  return op<with_arguments<kKernel>>(name, kSignatureFor<kKernel>, dtypes, prepare);
}

template <auto kKernel>
constexpr Operator fused_op(const char* name, DTypeSet dtypes = {DType::Float32}) {
  return tuned_op<with_arguments<kKernel>>(name, kSignatureFor<kKernel>, dtypes);
}

}  // namespace rushlight::kernels
