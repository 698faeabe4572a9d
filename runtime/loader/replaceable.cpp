#include "runtime/loader/replaceable.h"

#include <algorithm>

#include "runtime/loader/data_file.h"
#include "runtime/loader/file_loaders.h"

namespace rushlight {
namespace {

#ifdef _WIN32
constexpr char kDotOrSeparator[] = "./\\";
#else
constexpr char kDotOrSeparator[] = "./";
#endif

}  // namespace

Status check_replaceable(const char* path, const FileKind& own, std::string_view suffix) {
  Result<FileLoader> loader = FileLoader::open(path);
  if (!loader.ok() || loader->size() == 0) return {};  // There is nothing to lose, or writing will say what is wrong.
  RL_ASSIGN(const Bytes start, loader->load(0, std::min<size_t>(loader->size(), 64), SegmentKind::Program));
  FileKind kind = kind_of_file(start);
  bool is_damaged_data = false;
  if (kind.id == "ptd") {
    const Result<DataFile> file = DataFile::load(*loader, true);
    if (file.ok()) kind = file->is_checkpoint() ? kCheckpointFile : kWeightsFile;
    // A damaged one holds nothing, but its name may be a slip all the same.
    is_damaged_data = file.error() == Error::InvalidExternalData && suffix == ".ptd";
  }
  const std::string_view whole = path;
  const size_t dot = whole.find_last_of(kDotOrSeparator);
  const bool has_own_name = dot == std::string_view::npos || whole[dot] != '.' || whole.substr(dot) == suffix;
  const bool holds_no_model = kind.id == "lfs" || is_damaged_data || (kind.id.empty() && has_own_name);
  RL_REQUIRE(kind.id == own.id || (holds_no_model && !suffix.empty()), AccessFailed,
             "will not replace {}: it is {}, and not {}; remove it, or choose another name", path, kind.name, own.name);
  return {};
}

}  // namespace rushlight
