#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/core/allocator.h"
#include "runtime/core/result.h"
#include "runtime/core/value.h"
#include "runtime/core/workspace.h"

namespace rushlight {

// One call site of an operator: its arguments, in the order of the operator's PyTorch schema, and what
// `prepare` left for it. The accessors trust the operator's signature.
class Call {
 public:
  Call() = default;
  Call(Span<Value* const> args, const Workspace* workspace) : args_(args), workspace_(workspace) {}

  size_t size() const { return args_.size(); }
  Span<Value* const> args() const { return args_; }
  Value& operator[](size_t i) const { return *args_[i]; }
  bool has(size_t i) const { return !args_[i]->is_none(); }
  Tensor& tensor(size_t i) const { return args_[i]->tensor(); }
  Tensor* optional_tensor(size_t i) const { return has(i) ? &tensor(i) : nullptr; }
  int64_t integer(size_t i) const { return args_[i]->to_int(); }
  double real(size_t i) const { return args_[i]->to_double(); }
  bool boolean(size_t i) const { return args_[i]->to_bool(); }
  std::string_view string(size_t i) const { return args_[i]->string(); }
  // The items of a 'D' argument; none if it is None.
  Dims dims(size_t i) const;

  // For `run`. Fails if `need` is more than `prepare` reserved, which only a faulty file brings about.
  Result<const Workspace*> workspace(Scratch need = {}) const;

  void* state = nullptr;  // The kernel's own; set by `prepare`.

 private:
  Span<Value* const> args_;
  const Workspace* workspace_ = nullptr;
};

// What `prepare` may ask of the method that is being loaded. This one knows of no constants.
class Preparation {
 public:
  explicit Preparation(Allocator& allocator) : allocator_(allocator) {}

  // Memory that lasts as long as the method.
  Allocator& allocator() const { return allocator_; }
  // Whether the tensor's elements can be read now, and will never change.
  virtual bool is_constant(const Tensor& /*tensor*/) const { return false; }
  // A hint that this call has its own copy of the constant, whose pages can leave memory.
  virtual void release(const Tensor& /*constant*/) {}
  // Calls take turns with the scratch, so the largest need counts.
  void reserve(Scratch need) { reserved_ = reserved_.max(need); }
  Scratch reserved() const { return reserved_; }

 private:
  Allocator& allocator_;
  Scratch reserved_;
};

// A workspace with the scratch memory that was reserved. With no runner it has one worker.
Result<Workspace> make_workspace(Scratch size, TaskRunner* runner, int workers, Allocator& allocator);

// One row of the operator table.
struct Operator {
  const char* name;  // With its overload: "aten::add.out".

  // One letter for each argument; a '?' after a letter allows None. The file's trailing return value is not listed.
  //   read:     T tensor, with any strides   L list of tensors   P list of tensors or Nones
  //             n number (int, float, bool, Scalar, or the code of a dtype, layout or memory format)   s string
  //             D list of at most kMaxRank ints   I list of ints   F list of floats   B list of bools
  //   written:  O dense tensor in any dim order, which `infer` resizes   W list of those
  //             M tensor changed in place   V tensor that becomes a view of argument 0   r number
  // A view's operator assigns a whole new Tensor to its last argument, and reads no elements.
  const char* signature;

  // The dtypes that its tensors may have, leaving indices and masks aside. Export refuses the others.
  DTypeSet dtypes;

  // Checks the arguments' dtypes, sizes and values, and sizes the outputs; reads no tensor's elements. It runs at
  // load if nothing that it looks at can change, and otherwise before each `run`. After it, `run` must be
  // safe, whatever the file holds. May be null.
  Status (*infer)(Call& call);
  Status (*run)(Call& call);

  // Runs once, at load, with each tensor at its upper bound. If the call has dynamic arguments `infer` has not
  // run yet, so this checks whatever it relies on. May be null.
  Status (*prepare)(Call& call, Preparation& preparation) = nullptr;

  // What each call's `state` starts as, for rows that are made at run time and share their functions.
  void* context = nullptr;
};

// The operators that a method may call: tables of rows, searched in order.
using OperatorTables = Span<const Span<const Operator>>;

const Operator* find_operator(OperatorTables tables, std::string_view name, std::string_view overload);

// How many arguments the operator's signature lists, and the letter for one of them.
size_t parameter_count(const Operator& op);
char parameter_letter(const Operator& op, size_t index);
constexpr bool is_written(char letter) { return std::string_view("OWMVr").find(letter) != std::string_view::npos; }

// Checks the count and kinds of `args` against the operator's signature.
Status check_signature(const Operator& op, Span<Value* const> args);

}  // namespace rushlight
