#pragma once

#include <cstdint>

namespace rushlight {

// Counts from an arbitrary moment, and never goes back.
int64_t monotonic_nanoseconds();

}  // namespace rushlight
