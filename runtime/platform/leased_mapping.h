#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/platform/file.h"

namespace rushlight {

// A mapping of a file, whose pages processes share, and whose bytes stay the same whatever is done to the file.
// A Linux lease makes whoever opens the file for writing wait, while a thread of ours puts a copy in the pages' place.
class LeasedMapping {
 public:
  // Null unless the file is on a local disk, nobody is writing to it, and the process owns it or has CAP_LEASE.
  static std::unique_ptr<LeasedMapping> of(const File& file);
  ~LeasedMapping();

  Span<const std::byte> bytes() const { return bytes_; }
  // As Mapping::evict, until the pages are a copy.
  void evict(Span<const std::byte> part) const;
  // Fails if no copy was made in time, as when the process was suspended for longer than Linux keeps a writer waiting.
  // The bytes are then zeros.
  Status check();

 private:
  class Registry;
  LeasedMapping() = default;
  bool hold(int lease);
  bool has_descriptor() const;
  bool is_protected() const;
  void become_a_copy();
  void let_go();

  Mapping mapping_;
  Span<const std::byte> bytes_;  // The end of the mapping.
  uint64_t mapped_from_ = 0;     // In the file.
  uint64_t device_ = 0;
  uint64_t inode_ = 0;
  // A page of the lease's own open file, which keeps the lease if the app closes all descriptors, as daemons do.
  void* anchor_ = nullptr;
  std::atomic<int> lease_ = -1;  // A descriptor, or -1 for a copy.
  int childs_lease_ = -1;        // During a fork.
  std::atomic<bool> is_lost_ = false;
  LeasedMapping* next_ = nullptr;
};

}  // namespace rushlight
