#include "runtime/platform/leased_mapping.h"

#if !defined(__linux__) && !defined(__wasm__)
namespace rushlight {

// Files are copied here: macOS has no leases, and Windows lets nobody overwrite a mapped file.
std::unique_ptr<LeasedMapping> LeasedMapping::of(const File& /*file*/) { return nullptr; }
LeasedMapping::~LeasedMapping() = default;
void LeasedMapping::evict(Span<const std::byte> /*part*/) const {}
Status LeasedMapping::check() { return {}; }

}  // namespace rushlight
#endif
