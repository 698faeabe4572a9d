#pragma once

#include <memory>

#include "runtime/generation/cache.h"

namespace rushlight::generation {

// For a model whose buffers are all that it remembers: each running sequence has an instance of its own, and they
// share the weights.
Result<std::unique_ptr<Cache>> make_state_cache(std::shared_ptr<const ProgramFile> file, const Description& description,
                                                const InstanceOptions& options, size_t cache_tokens);

}  // namespace rushlight::generation
