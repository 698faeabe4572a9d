#include "runtime/loader/file_loaders.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "runtime/core/allocator.h"
#include "runtime/platform/crc32.h"
#include "runtime/platform/thread_count.h"
#include "runtime/platform/thread_pool.h"

namespace rushlight {
namespace {

constexpr size_t kBlockSize = size_t{256} << 10;
// A smaller file has little to share.
constexpr size_t kMappedSize = 1'000'000;
// What one thread reads at a time: two huge pages.
constexpr size_t kPieceSize = size_t{4} << 20;

size_t count_pieces(size_t size) { return divide_up(size, kPieceSize); }

// Calls body(offset, size) for each piece of so many bytes.
template <class Body>
void for_each_piece(size_t size, int threads, const Body& body) {
  constexpr int kMostUseful = 8;  // They fill the memory's bandwidth.
  Workspace workspace;
  if (size > kPieceSize) {
    workspace.runner = &process_pool();
    workspace.workers = std::clamp(threads == 0 ? default_thread_count() : threads, 1, kMostUseful);
  }
  workspace.parallel_for(static_cast<int64_t>(count_pieces(size)), [&](int64_t piece, Worker&) {
    const size_t offset = static_cast<size_t>(piece) * kPieceSize;
    body(offset, std::min(kPieceSize, size - offset));
  });
}

}  // namespace

Result<MmapLoader> MmapLoader::open(const char* path, ReadOptions options) {
  RL_ASSIGN(const File file, File::open(path));
  return of(file, options);
}

Result<MmapLoader> MmapLoader::of(const File& file, ReadOptions options) {
  MmapLoader loader(options);
  // The kernels need their weights aligned.
  if (file.size() >= kMappedSize && file.start() % Allocator::kAlignment == 0) loader.shared_ = LeasedMapping::of(file);
  if (loader.shared_ == nullptr) RL_TRY(loader.copy(file));
  loader.bytes_ = loader.shared_ == nullptr ? Bytes(loader.copy_.bytes().data(), file.size()) : loader.shared_->bytes();
  return loader;
}

Status MmapLoader::copy(const File& file) {
  RL_ASSIGN(copy_, Mapping::zeroed(file.size(), Usage::Dense));
  const auto read = [&](size_t offset, size_t size) { return file.read(offset, copy_.bytes().subspan(offset, size)); };
  std::atomic<bool> has_failed = false;
  for_each_piece(file.size(), options_.threads, [&](size_t offset, size_t size) {
    if (!read(offset, size).ok()) has_failed = true;
  });
  // A message belongs to the thread that failed.
  return has_failed ? read(0, file.size()) : Status();
}

void MmapLoader::release(Bytes bytes) {
  if (shared_ != nullptr) shared_->evict(bytes);
}

uint32_t MmapLoader::crc32_of(Bytes bytes, uint32_t previous) {
  std::vector<uint32_t> crcs(count_pieces(bytes.size()));
  for_each_piece(bytes.size(), options_.threads, [&](size_t offset, size_t size) {
    crcs[offset / kPieceSize] = crc32(bytes.subspan(offset, size));
    if (!options_.keeps_pages) release(bytes.subspan(offset, size));
  });
  for (size_t i = 0; i < crcs.size(); ++i)
    previous = join_crc32(previous, crcs[i], std::min(kPieceSize, bytes.size() - i * kPieceSize));
  return previous;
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
