#pragma once

#include "runtime/executor/instance.h"
#include "runtime/python/errors.h"

namespace rushlight::python {

// Not a scope guard: at exit Python ends a daemon thread by unwinding from where it asks for the GIL, and to do that
// within a destructor would abort the process.
template <class Body>
auto without_gil(const Body& body) {
  PyThreadState* const thread = PyEval_SaveThread();
  auto result = body();
  PyEval_RestoreThread(thread);
  return result;
}

// Returns all the outputs that the file lists. Returns NotImplemented, having done nothing, unless `inputs` is a list
// or tuple of what to_value() reads, with arrays of the right dtypes in the right places.
// `tracer` is None, a capsule that holds a Tracer, or a function of each instruction's index and written values.
py::object run(Instance& instance, Method& method, py::handle inputs, double timeout, py::handle tracer);

// Waits for an instance that other threads may be using. Other Python threads run meanwhile, and Ctrl-C works.
Turn wait_for_turn(Instance& instance);

}  // namespace rushlight::python
