#include "runtime/platform/leased_mapping.h"

namespace rushlight {

// Windows lets nobody overwrite a mapped file, so files are copied, and File::map is not needed.
std::unique_ptr<LeasedMapping> LeasedMapping::of(const File& /*file*/) { return nullptr; }
LeasedMapping::~LeasedMapping() = default;
void LeasedMapping::evict(Span<const std::byte> /*part*/) const {}
Status LeasedMapping::check() { return {}; }

}  // namespace rushlight
