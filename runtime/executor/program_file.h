#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "runtime/loader/file_loaders.h"
#include "runtime/loader/program.h"
#include "runtime/platform/heap.h"

namespace rushlight {

// A file's path, or its bytes, which are copied.
using Source = std::variant<const char*, Bytes>;

// A program together with the memory that it is read from. Instances share one, and so share their weights.
class ProgramFile {
 public:
  // `data` is the .ptd file of a program that was saved without its weights.
  static Result<std::shared_ptr<const ProgramFile>> open(Source source, std::optional<Source> data = std::nullopt);

  const Program& program() const { return *program_; }

 private:
  struct Loader {
    std::optional<MmapLoader> mapped;
    std::optional<BufferLoader> copied;
  };

  Result<DataLoader*> attach(Source source, Loader& loader);
  Result<Span<std::byte>> make_room(size_t size, Loader& loader);
  Result<DataFile> load_data(Source source);
  Status load_program(Source source, std::optional<DataFile> data);

  HeapAllocator copies_;
  Loader program_loader_;
  Loader data_loader_;
  std::optional<Program> program_;
};

}  // namespace rushlight
