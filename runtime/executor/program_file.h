#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/loader/file_loaders.h"
#include "runtime/loader/program.h"
#include "runtime/platform/heap.h"

namespace rushlight {

// A file's bytes that stay where they are. They outlast the program, and never change.
struct LentBytes {
  Bytes bytes;
};

// A file's path, its place within another, or its bytes, which are copied unless they are lent.
using Source = std::variant<const char*, FilePart, Bytes, LentBytes>;

// A program together with the memory that it is read from. Instances share one, and so share their weights.
class ProgramFile {
 public:
  // `data` has the .ptd files of a program that was saved without its weights.
  static Result<std::shared_ptr<const ProgramFile>> open(Source source, Span<const Source> data = {},
                                                         ReadOptions options = {});

  const Program& program() const { return *program_; }
  // Fails if a file's bytes are no longer those that were loaded.
  Status check() const;
  // The bytes of each data file, and then those of the program.
  Span<const Bytes> contents() const { return contents_; }

 private:
  Result<DataLoader*> attach(Source source, ReadOptions options);
  Status load_data(Source source, ReadOptions options);
  Status load_program(Source source, ReadOptions options);

  // Clang warns of a container of a class that is not final, and has no virtual destructor.
  struct Buffer final : BufferLoader {
    using BufferLoader::BufferLoader;
  };

  HeapAllocator copies_;
  std::deque<Buffer> buffers_;
  std::deque<MmapLoader> files_;
  std::vector<Bytes> contents_;
  std::vector<DataFile> data_;
  std::optional<Program> program_;
};

}  // namespace rushlight
