#include "runtime/loader/checksum.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "runtime/platform/crc32.h"

namespace rushlight {
namespace {

Result<std::optional<Checksum>> read_checksum(DataLoader& loader) {
  if (loader.size() < Checksum::kStart + sizeof(Checksum)) return std::optional<Checksum>();
  RL_ASSIGN(const Bytes bytes, loader.load(Checksum::kStart, sizeof(Checksum), SegmentKind::Program));
  const Checksum blank;
  Checksum found;
  std::memcpy(&found, bytes.data(), sizeof found);
  // Either half of the mark will do, so that damage to the mark does not switch the check off.
  const bool is_marked =
      std::memcmp(found.mark, blank.mark, 4) == 0 || std::memcmp(found.mark + 4, blank.mark + 4, 4) == 0;
  return is_marked ? std::optional(found) : std::nullopt;
}

struct PieceLoader final : BufferLoader {
  PieceLoader(Bytes bytes, FunctionRef<void()> after_piece) : BufferLoader(bytes), after_piece(after_piece) {}

  uint32_t crc32_of(Bytes bytes, uint32_t crc) override {
    constexpr size_t kPiece = size_t{16} << 20;
    for (size_t at = 0; at < bytes.size(); at += kPiece) {
      crc = crc32(bytes.subspan(at, std::min(kPiece, bytes.size() - at)), crc);
      after_piece();
    }
    return crc;
  }

  FunctionRef<void()> after_piece;
};

}  // namespace

Status verify_checksum(DataLoader& loader, Error error) {
  RL_ASSIGN(const std::optional<Checksum> checksum, read_checksum(loader));
  if (!checksum) return {};
  if (checksum->file_size > loader.size() || checksum->file_size < Checksum::kCrcEnd) {
    return fail(error, "the file is truncated or damaged: expected {} bytes, got {}", checksum->file_size,
                loader.size());
  }
  RL_ASSIGN(const Bytes file, loader.load(0, checksum->file_size, SegmentKind::Program));
  const Bytes rest = file.subspan(Checksum::kCrcEnd, file.size() - Checksum::kCrcEnd);
  if (loader.crc32_of(rest, crc32(file.subspan(0, Checksum::kCrcStart))) == checksum->crc) return {};
  return fail(error, "the file is damaged: its checksum does not match its contents; copy or download it again");
}

Status verify_checksum(Bytes file, FunctionRef<void()> after_piece) {
  PieceLoader loader(file, after_piece);
  return verify_checksum(loader, Error::InvalidProgram);
}

Result<uint32_t> fingerprint_of(DataLoader& loader) {
  RL_ASSIGN(const std::optional<Checksum> checksum, read_checksum(loader));
  if (checksum) return checksum->crc;
  RL_ASSIGN(const Bytes file, loader.load(0, loader.size(), SegmentKind::Program));
  return loader.crc32_of(file, 0);
}

}  // namespace rushlight
