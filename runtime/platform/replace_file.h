#pragma once

#include <cstddef>

#include "runtime/core/function_ref.h"
#include "runtime/core/result.h"
#include "runtime/core/span.h"

namespace rushlight {

struct NewFile {
  const char* path;
  Span<const Span<const std::byte>> chunks;
};

// Writes each file in one step: after a failure, a kill or a power cut, it is the old one or the new. None is replaced
// until all are written, and then they are replaced in order; a path may come more than once. A symbolic link is
// followed. An existing file keeps its owner and readers, and a new one is no more open than one that it goes with.
// `go_on` is asked now and then until the first is replaced, and its failure leaves them all as they were.
Status replace_files(Span<const NewFile> files, FunctionRef<Status()> go_on);
inline Status replace_file(const NewFile& file) {
  return replace_files({&file, 1}, [] { return Status(); });
}

}  // namespace rushlight
