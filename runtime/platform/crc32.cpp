#include "runtime/platform/crc32.h"

#include <array>
#include <atomic>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#include <wmmintrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace rushlight {
namespace {

// A remainder is a polynomial over GF(2), with its constant term in the highest bit.
constexpr uint32_t kOne = uint32_t{1} << 31;

constexpr uint32_t times_x(uint32_t a) { return a >> 1 ^ (a & 1) * 0xEDB88320; }

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = times_x(b)) product ^= (a >> 31) * b;
  return product;
}

constexpr uint32_t x_to_the(uint64_t power) {
  uint32_t result = kOne;
  for (uint32_t square = times_x(kOne); power != 0; power >>= 1, square = multiply(square, square)) {
    if ((power & 1) != 0) result = multiply(result, square);
  }
  return result;
}

constexpr std::array<uint32_t, 16> kRemainders = [] {
  std::array<uint32_t, 16> table = {};
  for (uint32_t nibble = 0; nibble < table.size(); ++nibble) table[nibble] = multiply(nibble, x_to_the(4));
  return table;
}();

// Small rather than fast, since almost every processor leaves it only the last few bytes.
uint32_t add_bytes(uint32_t remainder, const std::byte* data, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    remainder ^= static_cast<uint8_t>(data[i]);
    for (int half = 0; half < 2; ++half) remainder = remainder >> 4 ^ kRemainders[remainder & 15];
  }
  return remainder;
}

constexpr size_t kBlock = 64;

#ifdef __x86_64__
// The compiler's own test, as in processor.cpp, would add 5 kB to a build without kernels.
bool can_add_blocks() {
  static std::atomic<unsigned> features = 0;  // A virtual machine is slow to answer.
  if (unsigned ecx = 0, unused = 0; features == 0 && __get_cpuid(1, &unused, &unused, &ecx, &unused) != 0)
    features = ecx;
  return (features & bit_PCLMUL) != 0;
}

// Carry-less products move what has been read one block on, where it is added to the next without changing the CRC.
[[gnu::target("pclmul")]] uint32_t add_blocks(uint32_t remainder, const std::byte* data, size_t blocks) {
  constexpr int64_t kLow = int64_t{x_to_the(8 * kBlock + 32)} << 1;
  constexpr int64_t kHigh = int64_t{x_to_the(8 * kBlock - 32)} << 1;
  const __m128i factors = _mm_set_epi64x(kHigh, kLow);
  const auto* next = reinterpret_cast<const __m128i*>(data);
  __m128i lanes[4];
  for (__m128i& lane : lanes) lane = _mm_loadu_si128(next++);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(remainder));
  while (--blocks != 0) {
    __builtin_prefetch(next + 128);  // The processor's own prefetching stops at the end of each page.
#pragma GCC unroll 4
    for (__m128i& lane : lanes)
      lane = _mm_clmulepi64_si128(lane, factors, 0) ^ _mm_clmulepi64_si128(lane, factors, 17) ^ _mm_loadu_si128(next++);
  }
  return add_bytes(0, reinterpret_cast<const std::byte*>(lanes), kBlock);
}
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
bool can_add_blocks() {
#ifdef __linux__
  return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0;
#else
  return true;  // Every Mac has them.
#endif
}

uint32_t add_blocks(uint32_t remainder, const std::byte* data, size_t blocks) {
  for (const std::byte* end = data + blocks * kBlock; data != end; data += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, data, sizeof word);
    asm volatile(".arch_extension crc\ncrc32x %w0, %w0, %x1" : "+r"(remainder) : "r"(word));
  }
  return remainder;
}
#elif defined(__wasm__)
// Table i has what each byte adds to the remainder, if i more bytes follow it.
constexpr auto kSlices = [] {
  std::array<std::array<uint32_t, 256>, 8> tables = {};
  for (size_t i = 0; i < tables.size(); ++i) {
    const uint32_t shift = x_to_the(8 * (i + 1));
    for (uint32_t byte = 0; byte < 256; ++byte) tables[i][byte] = multiply(byte, shift);
  }
  return tables;
}();

bool can_add_blocks() { return true; }

uint32_t add_blocks(uint32_t remainder, const std::byte* data, size_t blocks) {
  for (const std::byte* end = data + blocks * kBlock; data != end; data += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, data, sizeof word);
    word ^= remainder;
    remainder = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) remainder ^= kSlices[7 - i][word >> 8 * i & 255];
  }
  return remainder;
}
#else
bool can_add_blocks() { return true; }

uint32_t add_blocks(uint32_t remainder, const std::byte* data, size_t blocks) {
  return add_bytes(remainder, data, blocks * kBlock);
}
#endif

}  // namespace

uint32_t crc32(Span<const std::byte> bytes, uint32_t previous) {
  const size_t blocks = can_add_blocks() ? bytes.size() / kBlock : 0;
  const uint32_t remainder = blocks == 0 ? ~previous : add_blocks(~previous, bytes.data(), blocks);
  return ~add_bytes(remainder, bytes.data() + blocks * kBlock, bytes.size() - blocks * kBlock);
}

uint32_t join_crc32(uint32_t first, uint32_t second, uint64_t second_size) {
  return multiply(first, x_to_the(8 * second_size)) ^ second;
}

}  // namespace rushlight
