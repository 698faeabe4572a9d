#pragma once

#include <memory>

#include "runtime/bindings/c/values.h"
#include "runtime/executor/instance.h"

// What modules and engines share.
namespace rushlight::c {

// Has `make` fill in a new object for the caller, who gets NULL on failure.
template <class T, class Make>
Status hand_over(T** result, const Make& make) {
  RL_NOT_NULL(result);
  *result = nullptr;
  auto made = std::make_unique<T>();
  RL_TRY(make(*made));
  *result = made.release();
  return {};
}

inline Bytes to_bytes(const void* bytes, size_t size) {
  return {static_cast<const std::byte*>(bytes), bytes == nullptr ? 0 : size};
}

// A program's file, and the caller's options in the runtime's terms.
struct Opened {
  std::shared_ptr<const ProgramFile> file;
  std::shared_ptr<HeapAllocator> tables;  // The memory of the caller's operators, to which `options` refers.
  InstanceOptions options;
  size_t cache_tokens;
};

Result<Opened> open(Source source, const rushlight_options* options);

// Null if there is no such entry.
const char* metadata(const Program& program, const char* key);

}  // namespace rushlight::c
