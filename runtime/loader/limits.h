#pragma once

#include <cstddef>
#include <cstdint>

// What a file may ask for. Each is far above what models need, and is checked before anything is allocated.
namespace rushlight {

inline constexpr size_t kMaxMethods = 4096;
inline constexpr size_t kMaxArenas = 256;
// Bytes of one arena. Dynamic models plan for their upper bounds, and use only what they touch.
inline constexpr uint64_t kMaxArenaSize = uint64_t{1} << 38;
// Values, instructions, arguments and items of lists, in all methods together.
inline constexpr size_t kMaxItems = size_t{1} << 25;
// Numbers on a guard's stack.
inline constexpr size_t kMaxGuardDepth = 64;

}  // namespace rushlight
