#include "runtime/loader/file_loaders.h"

#include <algorithm>

namespace rushlight {
namespace {

constexpr size_t kBlockSize = size_t{256} << 10;

}  // namespace

Result<MmapLoader> MmapLoader::open(const char* path) {
  RL_ASSIGN(const File file, File::open(path));
  return of(file);
}

Result<MmapLoader> MmapLoader::of(const File& file) {
  RL_ASSIGN(Mapping mapping, file.map());
  return MmapLoader(std::move(mapping));
}

Result<FileLoader> FileLoader::open(const char* path) {
  RL_ASSIGN(File file, File::open(path));
  RL_ASSIGN(Mapping copy, Mapping::zeroed(file.size() + file.size() / kBlockSize + 1, Usage::Sparse));
  return FileLoader(std::move(file), std::move(copy));
}

Result<const std::byte*> FileLoader::fetch(size_t offset, size_t size, SegmentKind /*kind*/) {
  const std::lock_guard guard(mutex_);
  const Span<std::byte> copy = copy_.bytes();
  for (size_t start = offset / kBlockSize * kBlockSize; start < offset + size; start += kBlockSize) {
    std::byte& has_been_read = copy[file_.size() + start / kBlockSize];
    if (has_been_read != std::byte{0}) continue;
    RL_TRY(file_.read(start, copy.subspan(start, std::min(kBlockSize, file_.size() - start))));
    has_been_read = std::byte{1};
  }
  return copy.data() + offset;
}

}  // namespace rushlight
