#pragma once

#include <memory>

#include "runtime/generation/cache.h"

namespace rushlight::generation {

// For CacheKind::Pages: one instance runs all sequences together, and their keys and values are in pages.
Result<std::unique_ptr<Cache>> make_paged_cache(std::shared_ptr<const ProgramFile> file, const Description& description,
                                                const InstanceOptions& options, size_t cache_tokens);

}  // namespace rushlight::generation
