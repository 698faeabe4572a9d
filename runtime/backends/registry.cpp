#include "runtime/backends/registry.h"

#include "runtime/backends/xnnpack/backend.h"
#include "runtime/kernels/selection.h"

namespace rushlight {

Span<const Backend> builtin_backends() {
  if constexpr (kernels::is_selected(xnnpack::kBackend.id)) return {&xnnpack::kBackend, 1};
  return {};
}

}  // namespace rushlight
