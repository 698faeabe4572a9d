#pragma once

#include <string_view>

#include "runtime/loader/file_kind.h"

namespace rushlight {

// The two things that a .ptd file can be.
inline constexpr FileKind kWeightsFile = {"weights", "a .ptd file of a program's weights"};
inline constexpr FileKind kCheckpointFile = {"checkpoint", "a trainer's checkpoint"};

// A slip in a name should not cost the user a model, so a file may replace only an empty one, or one of its `own` kind.
// With a `suffix` it may also replace what holds no model: a Git LFS pointer, a .ptd file whose tables are damaged, or
// unknown content whose name has that suffix or none.
Status check_replaceable(const char* path, const FileKind& own, std::string_view suffix);

}  // namespace rushlight
