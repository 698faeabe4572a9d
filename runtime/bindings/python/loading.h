#pragma once

#include <memory>

#include "runtime/backends/registry.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/values.h"
#include "runtime/executor/instance.h"
#include "runtime/kernels/registry.h"

namespace rushlight::python {

// A program's open files. It is a struct since pybind11 holds no pointer to const.
struct Files {
  std::shared_ptr<const ProgramFile> file;
};

inline InstanceOptions builtin_options(int threads, size_t memory_limit, bool only_check = false) {
  return {builtin_operators(), builtin_backends(), threads, memory_limit, only_check};
}

inline py::dict user_metadata(const Program& program) {
  py::dict entries;
  for (size_t i = 0; i < program.num_user_entries(); ++i) {
    const auto [key, value] = program.user_entry(i);
    entries[to_str(key)] = to_str(value);
  }
  return entries;
}

}  // namespace rushlight::python
