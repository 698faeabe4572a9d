#pragma once

#include <chrono>
#include <thread>

#include "runtime/bindings/python/errors.h"

namespace rushlight::python {

// At exit, Python before 3.14 ends a daemon thread by unwinding it from where it asks for the GIL. Our frames would
// then release Python objects with no GIL, so the thread is parked instead, as newer Pythons do.
template <class Acquire>
void acquire_or_park(const Acquire& acquire) {
  struct Parking {
    ~Parking() {
      while (is_unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool is_unwinding = true;
  } parking;
  acquire();
  parking.is_unwinding = false;
}

template <class Body>
auto without_gil(const Body& body) {
  PyThreadState* const thread = PyEval_SaveThread();
  auto result = body();
  acquire_or_park([&] { PyEval_RestoreThread(thread); });
  return result;
}

// For use within without_gil(). A Python exception in `body` is kept, and check() later raises it.
template <class Body>
Status with_gil(const Body& body) {
  PyGILState_STATE state = PyGILState_UNLOCKED;
  acquire_or_park([&] { state = PyGILState_Ensure(); });
  Status status;
  try {
    status = body();
  } catch (py::error_already_set& error) {
    error.restore();
    status = fail(Error::Cancelled, "a Python exception was raised");
  }
  PyGILState_Release(state);
  return status;
}

// Likewise. Runs Python's handlers, so that Ctrl-C becomes a failure, as does an exception that was kept.
inline Status handle_signals() {
  return with_gil([] {
    if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0) throw py::error_already_set();
    return Status();
  });
}

}  // namespace rushlight::python
