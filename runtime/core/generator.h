#pragma once

#include <optional>
#include <random>

namespace rushlight {

// The source of a module's random numbers. It is PyTorch's CPU engine, so the same seed gives the same stream.
struct Generator {
  explicit Generator(uint64_t seed = 0) : engine(static_cast<uint32_t>(seed)) {}

  std::mt19937 engine;
  std::optional<double> spare_normal;  // Normal numbers are made in pairs.
};

}  // namespace rushlight
