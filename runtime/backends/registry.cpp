#include "runtime/backends/registry.h"

namespace rushlight {

Span<const Backend> builtin_backends() { return {}; }

}  // namespace rushlight
