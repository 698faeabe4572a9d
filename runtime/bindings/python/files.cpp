#include <pybind11/stl.h>

#include <string>

#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/loading.h"
#include "runtime/bindings/python/values.h"
#include "runtime/loader/checksum.h"
#include "runtime/loader/replaceable.h"
#include "runtime/platform/replace_file.h"

namespace rushlight::python {
namespace {

// A path comes as the bytes that the file system knows it by, and a file's content as a contiguous memoryview.
Source to_source(py::handle source) {
  if (PyBytes_Check(source.ptr())) return PyBytes_AS_STRING(source.ptr());
  return bytes_in(source);
}

Files open_files(py::handle program, const py::list& data, int threads, bool keeps_pages) {
  const Source source = to_source(program);
  std::vector<Source> weights;
  for (const py::handle file : data) weights.push_back(to_source(file));
  return {check(without_gil([&] { return ProgramFile::open(source, weights, {threads, keeps_pages}); }), "LoadError")};
}

py::list copy_contents(const Files& files) {
  check(files.file->check());
  py::list copies;
  for (const Bytes bytes : files.file->contents())
    copies.append(py::bytes(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  check(files.file->check());
  return copies;
}

void write_files(const std::vector<std::pair<std::string, py::tuple>>& given) {
  std::vector<std::vector<Bytes>> chunks(given.size());
  std::vector<NewFile> files;
  for (const auto& [path, views] : given) {
    for (const py::handle view : views) chunks[files.size()].push_back(bytes_in(view));
    files.push_back({path.c_str(), chunks[files.size()]});
  }
  check(without_gil([&] { return replace_files(files, [] { return handle_signals(); }); }), "Error");
}

}  // namespace

void bind_files(py::module_& module) {
  py::class_<Files>(module, "Files").def(py::init(&open_files)).def("contents", copy_contents);
  module.def("kind_of_file", [](py::handle start) {
    const FileKind kind = kind_of_file(bytes_in(start));
    return py::make_tuple(kind.id, kind.name, kind.advice);
  });
  module.def("verify_checksum", [](py::handle file, const py::function& after_piece) {
    const Status status = verify_checksum(bytes_in(file), [&] {
      if (PyErr_Occurred() == nullptr) Py_XDECREF(PyObject_CallNoArgs(after_piece.ptr()));
    });
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    check(status, "LoadError");
  });
  module.def("check_replaceable", [](const char* path, const char* id, const char* name, const char* suffix) {
    check(check_replaceable(path, {id, name}, suffix), "Error");
  });
  module.def("write_files", write_files);
}

}  // namespace rushlight::python
