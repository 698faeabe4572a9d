#include "runtime/platform/windows/api.h"

#include <cerrno>
#include <cstring>
#include <iterator>

namespace rushlight::windows {

std::string to_utf8(std::wstring_view text) {
  const auto convert = [&](char* to, size_t room) {
    return WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), to, static_cast<int>(room),
                               nullptr, nullptr);
  };
  std::string narrow(convert(nullptr, 0), '\0');
  convert(narrow.data(), narrow.size());
  return narrow;
}

std::wstring to_utf16(std::string_view text) {
  const auto convert = [&](wchar_t* to, size_t room) {
    return MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), to, static_cast<int>(room));
  };
  std::wstring wide(convert(nullptr, 0), L'\0');
  convert(wide.data(), wide.size());
  return wide;
}

Result<std::wstring> native_path(const char* path) {
  RL_REQUIRE(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, nullptr, 0) != 0, InvalidArgument,
             "expected a path in UTF-8");
  const std::wstring given = to_utf16(path);
  if (given.empty()) return failure(ERROR_FILE_NOT_FOUND);
  constexpr DWORD kLongest = 1 << 15;
  std::wstring full(kLongest, L'\0');
  const DWORD size = GetFullPathNameW(given.c_str(), kLongest, full.data(), nullptr);
  if (size == 0) return failure();
  if (size >= kLongest) return failure(ERROR_FILENAME_EXCED_RANGE);
  full.resize(size);
  if (full.rfind(LR"(\\?\)", 0) == 0 || full.rfind(LR"(\\.\)", 0) == 0) return full;
  return full.rfind(LR"(\\)", 0) == 0 ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

Status failure(DWORD code) {
  if (code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND)
    return fail(Error::NotFound, "{}", std::strerror(ENOENT));
  wchar_t buffer[512];
  const DWORD size = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0,
                                    buffer, static_cast<DWORD>(std::size(buffer)), nullptr);
  const std::wstring_view words(buffer, size);
  return fail(Error::AccessFailed, "{} (error {})",
              to_utf8(words.substr(0, words.find_last_not_of(L".\r\n") + 1)).c_str(), int64_t{code});
}

}  // namespace rushlight::windows
