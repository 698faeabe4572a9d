#pragma once

#include <cstdint>

namespace rushlight::compute {

// How many tasks a small layer should have. With one each, all threads would wait for the slowest core.
inline int64_t wanted_tasks(int workers) { return workers == 1 ? 1 : int64_t{3} * workers; }

}  // namespace rushlight::compute
