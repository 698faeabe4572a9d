#pragma once

#include <cstdint>

#include "runtime/core/function_ref.h"
#include "runtime/loader/data_loader.h"

// The checksum of a .pte or .ptd file. It lies between the header and the tables, where other runtimes do not look.
namespace rushlight {

struct Checksum {
  static constexpr size_t kStart = 56;
  static constexpr size_t kCrcStart = kStart + 16;
  static constexpr size_t kCrcEnd = kCrcStart + 4;

  char mark[8] = {'R', 'L', 'I', 'T', 'C', 'R', 'C', '1'};
  uint64_t file_size = 0;
  uint32_t crc = 0;  // Of all the file's other bytes.
  uint32_t padding = 0;
};
static_assert(sizeof(Checksum) == 24);

// Fails with `error` if the file is damaged. ExecuTorch's files, and those of release 0.1.0, have no checksum.
Status verify_checksum(DataLoader& loader, Error error);
// The same for a file in memory, whose pages the caller may give back after each piece.
Status verify_checksum(Bytes file, FunctionRef<void()> after_piece);

// Tells files apart: the checksum, or a CRC of the whole if there is none.
Result<uint32_t> fingerprint_of(DataLoader& loader);

}  // namespace rushlight
