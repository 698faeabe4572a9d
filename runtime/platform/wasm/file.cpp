// There is no file system. The host puts each file in memory, where it is used in place.

#include "runtime/platform/file.h"

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/platform/leased_mapping.h"
#include "runtime/platform/wasm/host.h"

namespace rushlight {
namespace {

struct HostFile {
  std::string path;
  Mapping content;
};

// A descriptor is an index into these.
std::vector<HostFile>& files() {
  static auto* const all = new std::vector<HostFile>();
  return *all;
}

}  // namespace

Result<std::byte*> create_file(const char* path, size_t size) {
  RL_ASSIGN(Mapping content, Mapping::zeroed(size, Usage::Dense));
  files().push_back({path, std::move(content)});
  return files().back().content.bytes().data();
}

Result<File> File::open(const char* path) {
  const auto found = std::find_if(files().begin(), files().end(), [&](auto& file) { return file.path == path; });
  RL_REQUIRE(found != files().end(), NotFound, "there is no such file");
  File file(static_cast<int>(found - files().begin()));
  RL_TRY(file.select(0, 0, found->content.bytes().size()));
  return file;
}

Result<File> File::open(FilePart /*part*/) { return fail(Error::NotSupported, "WebAssembly has no descriptors"); }

File::~File() = default;

Status read_at(int descriptor, uint64_t offset, Span<std::byte> buffer) {
  const Span<std::byte> content = files()[descriptor].content.bytes();
  RL_REQUIRE(offset <= content.size() && buffer.size() <= content.size() - offset, AccessFailed,
             "the file ends before byte {}", offset + buffer.size());
  std::copy_n(content.data() + offset, buffer.size(), buffer.data());
  return {};
}

// Nothing can write to a file once it is filled, so there is no lease to keep.
std::unique_ptr<LeasedMapping> LeasedMapping::of(const File& file) {
  std::unique_ptr<LeasedMapping> mapping(new LeasedMapping());
  mapping->bytes_ = files()[file.descriptor()].content.bytes();
  return mapping;
}

LeasedMapping::~LeasedMapping() = default;

void LeasedMapping::evict(Span<const std::byte> /*part*/) const {}

Status LeasedMapping::check() { return {}; }

}  // namespace rushlight
