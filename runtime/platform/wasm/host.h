#pragma once

#include <cstddef>

#include "runtime/core/result.h"

// What the JavaScript around an instance does in an operating system's place.
namespace rushlight {

// Makes a file that File::open finds under `path`, for the host to fill in. It lasts as long as the instance.
Result<std::byte*> create_file(const char* path, size_t size);

// Promises one more worker, which is to call serve_as_thread() on a stack of its own.
void expect_thread();
// Waits until start_detached_thread() has something to run, and runs it.
void serve_as_thread();

}  // namespace rushlight
