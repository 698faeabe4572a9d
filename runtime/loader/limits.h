#pragma once

#include <cstddef>

// What a file may ask for. Each is far above what models need, and is checked before anything is allocated.
namespace rushlight {

inline constexpr size_t kMaxMethods = 4096;
inline constexpr size_t kMaxArenas = 256;
// Values, instructions, arguments and items of lists, in all methods together.
inline constexpr size_t kMaxItems = size_t{1} << 25;
// Numbers on a guard's stack.
inline constexpr size_t kMaxGuardDepth = 64;

}  // namespace rushlight
