#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/core/span.h"

namespace rushlight {

// zlib's CRC-32, with the processor's instructions for it. `previous` is that of the bytes before these.
uint32_t crc32(Span<const std::byte> bytes, uint32_t previous = 0);

// That of two runs of bytes together, from that of each.
uint32_t join_crc32(uint32_t first, uint32_t second, uint64_t second_size);

}  // namespace rushlight
