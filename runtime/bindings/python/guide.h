#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>

#include "runtime/bindings/python/gil.h"
#include "runtime/generation/request.h"

namespace rushlight::python {

// Asks a Python object, which has `restricts`, `allowed()` and `accept(index, token)`: see text/guides.py.
class PythonGuide final : public generation::Guide {
 public:
  explicit PythonGuide(py::object guide) : guide_(std::move(guide)), restricts_(py::bool_(guide_.attr("restricts"))) {}
  PythonGuide(const PythonGuide&) = delete;
  PythonGuide& operator=(const PythonGuide&) = delete;

  ~PythonGuide() override {
    static_cast<void>(with_gil([&] {
      guide_ = {};
      return Status();
    }));
  }

  Result<bool> restrict(Span<uint32_t> allowed) override {
    if (!restricts_) return false;
    return ask([&] {
      // The logits may be more than the tokenizer's tokens, or fewer.
      const py::bytes mask(guide_.attr("allowed")());
      const std::string_view bits(mask);
      std::fill(allowed.begin(), allowed.end(), 0);
      std::memcpy(allowed.data(), bits.data(), std::min(bits.size(), allowed.size() * sizeof(uint32_t)));
      return true;
    });
  }

  Result<bool> accept(generation::Token token) override {
    const size_t index = accepted_++;
    return ask([&] { return guide_.attr("accept")(index, token).ptr() == Py_True; });
  }

 private:
  // A signal's handler, as that of Ctrl-C, can raise within any Python code. That exception is for the reader that
  // runs this step, and no fault of this sequence. So the question is put again: the guide's own failures repeat.
  template <class Question>
  static Result<bool> ask(const Question& question) {
    bool answer = false;
    RL_TRY(with_gil([&] {
      std::optional<py::error_scope> earlier;
      if (PyErr_Occurred() != nullptr) earlier.emplace();
      std::optional<py::error_already_set> raised;
      for (;;) {
        try {
          answer = question();
          break;
        } catch (const py::error_already_set& error) {
          if (raised && !error.matches(PyExc_KeyboardInterrupt)) {
            const std::string message = py::str(error.value());
            return fail(Error::InvalidArgument, "{}", std::string_view(message));
          }
          raised = error;
        }
      }
      if (raised) raised->restore();
      return Status();
    }));
    return answer;
  }

  py::object guide_;
  bool restricts_;
  size_t accepted_ = 0;
};

}  // namespace rushlight::python
