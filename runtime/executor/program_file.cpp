#include "runtime/executor/program_file.h"

#include <algorithm>

namespace rushlight {
namespace {

// A smaller file has little to share, and a copy is safe from whatever is later written to the file.
constexpr size_t kMappedSize = 1'000'000;

Status name_source(Status status, Source source) {
  const auto* path = std::get_if<const char*>(&source);
  return path == nullptr || *path == nullptr ? status : with_context(status, "{}", *path);
}

}  // namespace

Result<std::shared_ptr<const ProgramFile>> ProgramFile::open(Source source, std::optional<Source> data) {
  auto file = std::make_shared<ProgramFile>();
  std::optional<DataFile> weights;
  if (data.has_value()) {
    const Result<DataFile> loaded = file->load_data(*data);
    RL_TRY(name_source(loaded.status(), *data));
    weights = *loaded;
  }
  RL_TRY(name_source(file->load_program(source, weights), source));
  return std::shared_ptr<const ProgramFile>(std::move(file));
}

Result<DataLoader*> ProgramFile::attach(Source source, Loader& loader) {
  if (const auto* bytes = std::get_if<Bytes>(&source)) {
    RL_ASSIGN(const Span<std::byte> copy, make_room(bytes->size(), loader));
    std::copy(bytes->begin(), bytes->end(), copy.begin());
    return &*loader.copied;
  }
  const char* path = *std::get_if<const char*>(&source);
  RL_REQUIRE(path != nullptr, InvalidArgument, "expected a path, got NULL");
  RL_ASSIGN(const File file, File::open(path));
  if (file.size() >= kMappedSize) {
    RL_ASSIGN(loader.mapped, MmapLoader::of(file));
    return &*loader.mapped;
  }
  RL_ASSIGN(const Span<std::byte> copy, make_room(file.size(), loader));
  RL_TRY(file.read(0, copy));
  return &*loader.copied;
}

Result<Span<std::byte>> ProgramFile::make_room(size_t size, Loader& loader) {
  RL_ASSIGN(std::byte * start, copies_.allocate(size, Allocator::kAlignment));
  loader.copied.emplace(Bytes(start, size));
  return Span<std::byte>(start, size);
}

Result<DataFile> ProgramFile::load_data(Source source) {
  RL_ASSIGN(DataLoader * loader, attach(source, data_loader_));
  RL_ASSIGN(const DataFile file, DataFile::load(*loader));
  RL_REQUIRE(!file.blob("rushlight/checkpoint").ok(), InvalidExternalData,
             "this is a checkpoint, and not a program's data: give it to a trainer's `restore`");
  return file;
}

Status ProgramFile::load_program(Source source, std::optional<DataFile> data) {
  RL_ASSIGN(DataLoader * loader, attach(source, program_loader_));
  RL_ASSIGN(program_, Program::load(*loader, Verification::InternalConsistency, data));
  return {};
}

}  // namespace rushlight
