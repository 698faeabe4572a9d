#include "runtime/executor/program_file.h"

#include <algorithm>

namespace rushlight {
namespace {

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
  if (const auto* path = std::get_if<const char*>(&source)) {
    RL_REQUIRE(*path != nullptr, InvalidArgument, "expected a path, got NULL");
    RL_ASSIGN(loader.mapped, MmapLoader::open(*path));
    return &*loader.mapped;
  }
  const Bytes bytes = *std::get_if<Bytes>(&source);
  RL_ASSIGN(std::byte * copy, copies_.allocate(bytes.size(), Allocator::kAlignment));
  std::copy(bytes.begin(), bytes.end(), copy);
  return &loader.copied.emplace(Bytes(copy, bytes.size()));
}

Result<DataFile> ProgramFile::load_data(Source source) {
  RL_ASSIGN(DataLoader * loader, attach(source, data_loader_));
  return DataFile::load(*loader);
}

Status ProgramFile::load_program(Source source, std::optional<DataFile> data) {
  RL_ASSIGN(DataLoader * loader, attach(source, program_loader_));
  RL_ASSIGN(program_, Program::load(*loader, Verification::InternalConsistency, data));
  return {};
}

}  // namespace rushlight
