#pragma once

#include <string_view>

#include "runtime/loader/data_loader.h"

namespace rushlight {

struct FileKind {
  std::string_view id;  // Empty for a file that is none of those known.
  const char* name;
  const char* advice = "";  // It follows the name, for someone who expected another kind.
};

// Tells our files, and those that people mistake for them, from their first 64 bytes.
FileKind kind_of_file(Bytes start);

}  // namespace rushlight
