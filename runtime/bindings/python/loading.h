#pragma once

#include <vector>

#include "runtime/backends/registry.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/values.h"
#include "runtime/executor/instance.h"
#include "runtime/kernels/registry.h"

namespace rushlight::python {

// A path comes as the bytes that the file system knows it by, and a file's content as a contiguous memoryview.
inline Source to_source(py::handle source) {
  if (PyBytes_Check(source.ptr())) return PyBytes_AS_STRING(source.ptr());
  return bytes_in(source);
}

// Opens the files, and gives what `make(file, options)` makes of them, which it does without the GIL.
template <class Make>
auto load_with(py::handle program, const py::list& data, int threads, size_t memory_limit, bool only_check,
               const Make& make) {
  const Source source = to_source(program);
  std::vector<Source> weights;
  for (const py::handle file : data) weights.push_back(to_source(file));
  const InstanceOptions options = {builtin_operators(), builtin_backends(), threads, memory_limit, only_check};
  const auto open = [&]() -> decltype(make(nullptr, options)) {
    RL_ASSIGN(auto file, ProgramFile::open(source, weights, {threads, !only_check}));
    return make(std::move(file), options);
  };
  return check(without_gil(open), "LoadError");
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
