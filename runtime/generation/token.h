#pragma once

#include <cstdint>

namespace rushlight::generation {

using Token = int32_t;

}  // namespace rushlight::generation
