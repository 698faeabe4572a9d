#pragma once

#include <cstddef>
#include <string_view>

#include "runtime/core/kernel.h"
#include "runtime/loader/program.h"

namespace rushlight {

// An option that the exporter left for a backend.
struct CompileSpec {
  std::string_view key;
  Bytes value;
};

// What a backend builds one delegate from. The bytes last as long as the method, and are as untrusted as the file.
struct DelegateSource {
  Bytes payload;
  Span<const CompileSpec> compile_specs;
  const Program& program;  // For named_data(), and to release() bytes that have been copied. Only for the load.
  OperatorTables operators;
};

// One call site of a backend. Its method destroys it.
class Delegate {
 public:
  virtual ~Delegate() = default;
  // How many of the call's last arguments are outputs. The executor sees to it that they are writable tensors.
  virtual size_t num_outputs() const = 0;
  // Checks the inputs, which may have any strides, and sizes up to their bounds; resizes the outputs and fills them.
  // A whole model may be one delegate, so it polls the workspace's watchdog, if there is one, between its steps.
  virtual Status run(Call& call) = 0;
};

// A row of the table of backends.
struct Backend {
  const char* id;  // As files have it: "XnnpackBackend".
  // Checks the payload and the call's arguments, whose tensors are at their upper bounds. It makes the delegate with
  // preparation.allocator().make(), and reserves its scratch memory, which all of a method's calls share.
  Result<Delegate*> (*load)(const DelegateSource& source, Call& call, Preparation& preparation);
};

}  // namespace rushlight
