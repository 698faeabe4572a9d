#pragma once

#include <cstddef>
#include <mutex>
#include <utility>

#include "runtime/loader/data_loader.h"
#include "runtime/platform/file.h"
#include "runtime/platform/mapping.h"

namespace rushlight {

// Maps a file. Loading copies nothing, pages arrive when they are first read, and processes share them.
// The file may be replaced or deleted meanwhile, but not written to.
class MmapLoader final : public DataLoader {
 public:
  static Result<MmapLoader> open(const char* path);
  static Result<MmapLoader> of(const File& file);

  size_t size() const override { return mapping_.bytes().size(); }
  void release(Bytes bytes) override { mapping_.evict(bytes); }

 private:
  explicit MmapLoader(Mapping mapping) : mapping_(std::move(mapping)) {}
  Result<const std::byte*> fetch(size_t offset, size_t /*size*/, SegmentKind /*kind*/) override {
    return mapping_.bytes().data() + offset;
  }

  Mapping mapping_;
};

// Reads the parts of a file that are asked for, each once, into memory of its own. What has been loaded no longer
// depends on the file. The bindings do not use it: it is the counterpart of ExecuTorch's FileDataLoader.
class FileLoader final : public DataLoader {
 public:
  static Result<FileLoader> open(const char* path);
  FileLoader(FileLoader&& other) noexcept : file_(std::move(other.file_)), copy_(std::move(other.copy_)) {}

  size_t size() const override { return file_.size(); }

 private:
  FileLoader(File file, Mapping copy) : file_(std::move(file)), copy_(std::move(copy)) {}
  Result<const std::byte*> fetch(size_t offset, size_t size, SegmentKind kind) override;
  Status fetch_into(size_t offset, Span<std::byte> buffer, SegmentKind /*kind*/) override {
    return file_.read(offset, buffer);
  }

  File file_;
  Mapping copy_;  // Each byte at its offset in the file, and then a flag for each block that has been read.
  std::mutex mutex_;
};

}  // namespace rushlight
