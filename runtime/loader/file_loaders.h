#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "runtime/loader/data_loader.h"
#include "runtime/platform/file.h"
#include "runtime/platform/leased_mapping.h"
#include "runtime/platform/mapping.h"

namespace rushlight {

struct ReadOptions {
  int threads = 1;          // 0 for as many as the process can keep busy.
  bool keeps_pages = true;  // Whether those that a checksum has read stay in memory, for the runs to come.
};

// A whole file as it was when it was opened, whatever is done to it later. A large one is mapped where that is safe,
// so that processes share its pages. Any other is copied.
class MmapLoader final : public DataLoader {
 public:
  static Result<MmapLoader> open(const char* path, ReadOptions options = {});
  static Result<MmapLoader> of(const File& file, ReadOptions options = {});

  size_t size() const override { return bytes_.size(); }
  void release(Bytes bytes) override;
  uint32_t crc32_of(Bytes bytes, uint32_t previous) override;
  // As LeasedMapping::check.
  Status check() const { return shared_ == nullptr ? Status() : shared_->check(); }

 private:
  explicit MmapLoader(ReadOptions options) : options_(options) {}
  Status copy(const File& file);
  Result<const std::byte*> fetch(size_t offset, size_t /*size*/, SegmentKind /*kind*/) override {
    return bytes_.data() + offset;
  }

  ReadOptions options_;
  std::unique_ptr<LeasedMapping> shared_;
  Mapping copy_;
  Bytes bytes_;
};

// Reads the parts of a file that are asked for, each once, into memory of its own. What has been loaded no longer
// depends on the file. It is the counterpart of ExecuTorch's FileDataLoader.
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
