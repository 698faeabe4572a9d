#pragma once

#include <cstddef>

#include "runtime/core/result.h"
#include "runtime/core/span.h"

namespace rushlight {

// Writes the chunks to `path` in one step: after a failure, a kill or a power cut, the file is the old one or the new.
// A symbolic link is followed, and an existing file keeps its owner and readers. schema/writing.py does the same.
Status replace_file(const char* path, Span<const Span<const std::byte>> chunks);

}  // namespace rushlight
