#include <process.h>

#include <new>

#include "runtime/platform/system.h"
#include "runtime/platform/windows/api.h"

namespace rushlight {
namespace {

constexpr unsigned kStackSize = 8 << 20;  // As on Linux. The default is the app's own, often 1 MB.

struct Start {
  void* (*run)(void*);
  void* argument;
};

unsigned __stdcall begin(void* given) {
  const Start start = *static_cast<Start*>(given);
  delete static_cast<Start*>(given);
  start.run(start.argument);
  return 0;
}

// Nobody joins our threads, so FreeLibrary must not take their code away.
bool pin_this_library() {
  HMODULE library = nullptr;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                            reinterpret_cast<const wchar_t*>(&begin), &library) != 0;
}

}  // namespace

bool start_detached_thread(void* (*run)(void*), void* argument) {
  auto* const start = pin_this_library() ? new (std::nothrow) Start{run, argument} : nullptr;
  if (start == nullptr) return false;
  const uintptr_t thread =
      _beginthreadex(nullptr, kStackSize, begin, start, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread == 0) {
    delete start;
    return false;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the C library gives a handle as a number.
  CloseHandle(reinterpret_cast<HANDLE>(thread));
  return true;
}

void yield_core() { SwitchToThread(); }

void call_after_forks(void (* /*renew*/)()) {}

}  // namespace rushlight
