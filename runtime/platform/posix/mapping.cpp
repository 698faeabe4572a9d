#include "runtime/platform/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "runtime/core/allocator.h"

namespace rushlight {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Result<Mapping> Mapping::zeroed(size_t size, Usage usage) {
  if (size == 0) return Mapping();
  RL_REQUIRE(size <= kMaxBlockSize, OutOfMemory, "{} bytes are more than the address space", size);
  // The end gets a huge page only if it fills three quarters of one: over many weights, the waste would add up.
  const size_t huge_bytes = usage == Usage::Dense ? (size + kHugePage / 4) / kHugePage * kHugePage : 0;
  const bool huge = huge_bytes != 0;
  const size_t length = huge ? round_up(size, kHugePage) : size;
  const size_t slack = huge ? kHugePage : 0;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (usage == Usage::Sparse ? MAP_NORESERVE : 0);
  void* const address = mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, flags, -1, 0);
  RL_REQUIRE(address != MAP_FAILED, OutOfMemory, "the system has no room for {} more bytes", size);

  auto* start = static_cast<std::byte*>(address);
  if (huge) {
    // Only aligned ranges get huge pages, so trim the slack from both ends.
    const size_t head = -reinterpret_cast<uintptr_t>(start) % kHugePage;
    if (head != 0) munmap(start, head);
    start += head;
    munmap(start + length, slack - head);
  }
#ifdef __linux__
  if (huge) madvise(start, huge_bytes, MADV_HUGEPAGE);
  if (huge_bytes < length) madvise(start + huge_bytes, length - huge_bytes, MADV_NOHUGEPAGE);
#endif
  return Mapping({start, length});
}

void Mapping::evict(Span<const std::byte> part) const {
  const size_t offset = reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(bytes_.data());
  if (offset > bytes_.size() || part.size() > bytes_.size() - offset) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t begin = round_up(offset, page);
  const size_t end = (offset + part.size()) / page * page;
  if (begin >= end) return;
#ifdef __linux__
  // Reading a small neighbour would map a whole huge page of the file, and bring this part back with it. The advice
  // splits the mapping, of which a process may have only so many, so small parts go without.
  if (end - begin >= kHugePage / 8) madvise(bytes_.data() + begin, end - begin, MADV_NOHUGEPAGE);
#endif
  madvise(bytes_.data() + begin, end - begin, MADV_DONTNEED);
}

bool discard_pages([[maybe_unused]] Span<std::byte> start) {
#ifdef __linux__
  return madvise(start.data(), start.size(), MADV_DONTNEED) == 0;
#else
  return false;
#endif
}

}  // namespace rushlight
