#pragma once

#include <cstdint>

namespace rushlight {

// Counts from an arbitrary moment, and never goes back.
int64_t monotonic_nanoseconds();
// The same, several times cheaper, but perhaps some milliseconds behind.
int64_t coarse_nanoseconds();

}  // namespace rushlight
