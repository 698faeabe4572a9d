#pragma once

#include <memory>

#include "runtime/bindings/c/values.h"
#include "runtime/executor/instance.h"

struct rushlight_module {
  std::shared_ptr<rushlight::HeapAllocator> tables;  // The memory of the caller's operators, which spawns share.
  std::shared_ptr<rushlight::Instance> instance;     // Trainers share it.
};

namespace rushlight::c {

Result<rushlight_module> load_module(Source source, const rushlight_options* options);

}  // namespace rushlight::c
