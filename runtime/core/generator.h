#pragma once

#include <cstdint>
#include <optional>

namespace rushlight {

// The stream of std::mt19937, whose own state no two standard libraries save in the same way.
struct Twister {
  static constexpr uint32_t kWords = 624;

  explicit Twister(uint32_t seed);
  uint32_t operator()() {
    if (next >= kWords) twist();
    uint32_t bits = words[next++];
    bits ^= bits >> 11;
    bits ^= bits << 7 & 0x9D2C5680;
    bits ^= bits << 15 & 0xEFC60000;
    return bits ^ bits >> 18;
  }
  void twist();

  // Any values are safe.
  uint32_t words[kWords];
  uint32_t next = kWords;
};

// The source of a module's random numbers. It is PyTorch's CPU engine, so the same seed gives the same stream.
struct Generator {
  explicit Generator(uint64_t seed = 0) : engine(static_cast<uint32_t>(seed)) {}

  Twister engine;
  std::optional<double> spare_normal;  // Normal numbers are made in pairs.
};

}  // namespace rushlight
