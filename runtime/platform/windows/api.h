#pragma once

#define NTDDI_VERSION NTDDI_WIN10_RS1  // The first that renames over an open file.
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <string>
#include <string_view>
#include <utility>

#include "runtime/core/result.h"

// What the calls to Windows share: its strings, paths, errors and handles.
namespace rushlight::windows {

std::string to_utf8(std::wstring_view text);
// What is not UTF-8 becomes U+FFFD.
std::wstring to_utf16(std::string_view text);

// A path in UTF-8 as an absolute one of the form \\?\C:\, which may be longer than MAX_PATH.
Result<std::wstring> native_path(const char* path);

// With the system's words for an error code.
Status failure(DWORD code = GetLastError());

// An open file, which is closed on destruction.
class Handle {
 public:
  explicit Handle(HANDLE handle = INVALID_HANDLE_VALUE) : handle_(handle) {}
  Handle(Handle&& other) noexcept : handle_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Handle() {
    if (is_open()) CloseHandle(handle_);
  }

  bool is_open() const { return handle_ != INVALID_HANDLE_VALUE; }
  HANDLE get() const { return handle_; }
  HANDLE release() { return std::exchange(handle_, INVALID_HANDLE_VALUE); }

 private:
  HANDLE handle_;
};

// Leaves others free to write, replace and remove the file.
inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// Opens a folder too.
inline Handle open_existing(const std::wstring& path, DWORD access) {
  return Handle(
      CreateFileW(path.c_str(), access, kShareAll, nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

}  // namespace rushlight::windows
