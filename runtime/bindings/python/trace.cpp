#include <mutex>
#include <thread>

#include "runtime/bindings/python/bindings.h"
#include "runtime/trace/etdump_writer.h"

namespace rushlight::python {
namespace {

// Runs go on without the GIL, so another thread may read the trace, or start a run of its own with it, at any time.
class SharedWriter final : public Tracer {
 public:
  SharedWriter(int detail, size_t buffer_limit) : writer_(static_cast<ETDumpWriter::Detail>(detail), buffer_limit) {}

  Status begin_run(const Method& method) override {
    const std::lock_guard lock(mutex_);
    runner_ = std::this_thread::get_id();
    return writer_.begin_run(method);
  }
  Status begin_instruction(const Instruction& instruction) override {
    return in_turn([&] { return writer_.begin_instruction(instruction); });
  }
  Status end_instruction(const Instruction& instruction) override {
    return in_turn([&] { return writer_.end_instruction(instruction); });
  }
  Status end_run(const Method& method) override {
    return in_turn([&] { return writer_.end_run(method); });
  }

  py::bytes etdump() {
    const std::lock_guard lock(mutex_);
    return to_bytes(writer_.etdump());
  }
  py::bytes debug_buffer() {
    const std::lock_guard lock(mutex_);
    return to_bytes(writer_.debug_buffer());
  }

 private:
  template <class Bytes>
  static py::bytes to_bytes(const Bytes& bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  template <class Record>
  Status in_turn(const Record& record) {
    const std::lock_guard lock(mutex_);
    RL_REQUIRE(runner_ == std::this_thread::get_id(), InvalidState,
               "another thread started a run with the same Trace; give each thread its own");
    return record();
  }

  std::mutex mutex_;
  std::thread::id runner_;
  ETDumpWriter writer_;
};

}  // namespace

void bind_trace(py::module_& module) {
  py::class_<SharedWriter>(module, "ETDumpWriter")
      .def(py::init<int, size_t>())
      .def("tracer", [](SharedWriter& writer) { return py::capsule(static_cast<Tracer*>(&writer)); })
      .def("etdump", &SharedWriter::etdump)
      .def("debug_buffer", &SharedWriter::debug_buffer);
}

}  // namespace rushlight::python
