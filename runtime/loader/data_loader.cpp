#include "runtime/loader/data_loader.h"

#include <cstring>

#include "runtime/platform/crc32.h"

namespace rushlight {

Result<Bytes> DataLoader::load(uint64_t offset, uint64_t size, SegmentKind kind) {
  RL_TRY(check_range(offset, size));
  if (size == 0) return Bytes();
  RL_ASSIGN(const std::byte* data, fetch(offset, size, kind));
  return Bytes(data, size);
}

Status DataLoader::load_into(uint64_t offset, Span<std::byte> buffer, SegmentKind kind) {
  RL_TRY(check_range(offset, buffer.size()));
  return buffer.empty() ? Status() : fetch_into(offset, buffer, kind);
}

uint32_t DataLoader::crc32_of(Bytes bytes, uint32_t previous) { return crc32(bytes, previous); }

Status DataLoader::fetch_into(size_t offset, Span<std::byte> buffer, SegmentKind kind) {
  RL_ASSIGN(const std::byte* data, fetch(offset, buffer.size(), kind));
  std::memcpy(buffer.data(), data, buffer.size());
  release({data, buffer.size()});
  return {};
}

Status DataLoader::check_range(uint64_t offset, uint64_t size) const {
  RL_REQUIRE(fits(offset, size, this->size()), InvalidArgument, "{} bytes from byte {} are not within a file of {}",
             size, offset, this->size());
  return {};
}

}  // namespace rushlight
