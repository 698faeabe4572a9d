#include "runtime/executor/program_file.h"

#include <algorithm>

namespace rushlight {
namespace {

Status name_source(Status status, Source source) {
  const auto* path = std::get_if<const char*>(&source);
  return path == nullptr || *path == nullptr ? status : with_context(status, "{}", *path);
}

}  // namespace

Result<std::shared_ptr<const ProgramFile>> ProgramFile::open(Source source, Span<const Source> data,
                                                             ReadOptions options) {
  auto file = std::make_shared<ProgramFile>();
  for (const Source& weights : data) RL_TRY(name_source(file->load_data(weights, options), weights));
  RL_TRY(name_source(file->load_program(source, options), source));
  return std::shared_ptr<const ProgramFile>(std::move(file));
}

Status ProgramFile::check() const {
  for (const MmapLoader& file : files_) RL_TRY(file.check());
  return {};
}

Result<DataLoader*> ProgramFile::attach(Source source, ReadOptions options) {
  if (const auto* lent = std::get_if<LentBytes>(&source)) return &buffers_.emplace_back(lent->bytes);
  if (const auto* bytes = std::get_if<Bytes>(&source)) {
    RL_ASSIGN(std::byte * copy, copies_.allocate(bytes->size(), Allocator::kAlignment));
    std::copy(bytes->begin(), bytes->end(), copy);
    return &buffers_.emplace_back(Bytes(copy, bytes->size()));
  }
  const auto* path = std::get_if<const char*>(&source);
  RL_REQUIRE(path == nullptr || *path != nullptr, InvalidArgument, "expected a path, got NULL");
  RL_ASSIGN(const File file, path != nullptr ? File::open(*path) : File::open(*std::get_if<FilePart>(&source)));
  RL_ASSIGN(MmapLoader loader, MmapLoader::of(file, options));
  return &files_.emplace_back(std::move(loader));
}

Status ProgramFile::load_data(Source source, ReadOptions options) {
  RL_ASSIGN(DataLoader * loader, attach(source, options));
  RL_ASSIGN(const DataFile file, DataFile::load(*loader));
  RL_REQUIRE(!file.is_checkpoint(), InvalidExternalData,
             "this is a checkpoint, and not a program's data: give it to a trainer's `restore`");
  data_.push_back(file);
  RL_ASSIGN(contents_.emplace_back(), loader->load(0, loader->size(), SegmentKind::Named));
  return {};
}

Status ProgramFile::load_program(Source source, ReadOptions options) {
  RL_ASSIGN(DataLoader * loader, attach(source, options));
  RL_ASSIGN(program_, Program::load(*loader, Verification::InternalConsistency, data_));
  RL_ASSIGN(contents_.emplace_back(), loader->load(0, loader->size(), SegmentKind::Program));
  return {};
}

}  // namespace rushlight
