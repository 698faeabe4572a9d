#pragma once

#include "runtime/executor/backend.h"

// Runs the delegates that ExecuTorch makes for XNNPACK, as calls of our own kernels.
namespace rushlight::xnnpack {

Result<Delegate*> load(const DelegateSource& source, Call& call, Preparation& preparation);

inline constexpr Backend kBackend = {"XnnpackBackend", load};

}  // namespace rushlight::xnnpack
