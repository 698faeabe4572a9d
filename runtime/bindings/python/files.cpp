#include <pybind11/stl.h>

#include <algorithm>
#include <string>

#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/gil.h"
#include "runtime/bindings/python/values.h"
#include "runtime/loader/checksum.h"
#include "runtime/loader/replaceable.h"
#include "runtime/platform/crc32.h"
#include "runtime/platform/replace_file.h"

namespace rushlight::python {
namespace {

// Calls a function after each piece that it has summed.
struct PieceLoader final : BufferLoader {
  PieceLoader(Bytes bytes, py::function after_piece) : BufferLoader(bytes), after_piece(std::move(after_piece)) {}

  uint32_t crc32_of(Bytes bytes, uint32_t crc) override {
    constexpr size_t kPiece = size_t{16} << 20;
    for (size_t at = 0; at < bytes.size(); at += kPiece) {
      crc = crc32(bytes.subspan(at, std::min(kPiece, bytes.size() - at)), crc);
      after_piece();
    }
    return crc;
  }

  py::function after_piece;
};

void write_files(const std::vector<std::pair<std::string, py::tuple>>& given) {
  std::vector<std::vector<Bytes>> chunks(given.size());
  std::vector<NewFile> files;
  for (const auto& [path, views] : given) {
    for (const py::handle view : views) chunks[files.size()].push_back(bytes_in(view));
    files.push_back({path.c_str(), chunks[files.size()]});
  }
  check(without_gil([&] { return replace_files(files); }), "Error");
}

}  // namespace

void bind_files(py::module_& module) {
  module.def("kind_of_file", [](py::handle start) {
    const FileKind kind = kind_of_file(bytes_in(start));
    return py::make_tuple(kind.id, kind.name, kind.advice);
  });
  module.def("verify_checksum", [](py::handle file, const py::function& after_piece) {
    PieceLoader loader(bytes_in(file), after_piece);
    check(verify_checksum(loader, Error::InvalidProgram), "LoadError");
  });
  module.def("check_replaceable", [](const char* path, const char* id, const char* name, const char* suffix) {
    check(check_replaceable(path, {id, name}, suffix), "Error");
  });
  module.def("write_files", write_files);
}

}  // namespace rushlight::python
