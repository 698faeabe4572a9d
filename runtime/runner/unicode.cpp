#include "runtime/runner/unicode.h"

#include <cerrno>

#ifdef _WIN32
#include "runtime/platform/windows/api.h"
// These need windows.h first.
#include <io.h>
#include <shellapi.h>
#endif

namespace rushlight::runner {

#ifdef _WIN32
std::vector<std::string> arguments_of(int /*argc*/, char** /*argv*/) {
  int count = 0;
  wchar_t** const words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 0; i < count; ++i) arguments.push_back(windows::to_utf8(words[i]));
  LocalFree(words);
  return arguments;
}

std::FILE* open_to_read(const std::string& path) {
  const Result<std::wstring> native = windows::native_path(path.c_str());
  errno = ENOENT;
  return native.ok() ? _wfopen(native->c_str(), L"rb") : nullptr;
}

void print_line(std::FILE* stream, const std::string& text) {
  const std::wstring line = windows::to_utf16(text + "\r\n");
  const auto handle = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
  // This fails for a file or a pipe.
  if (DWORD count = 0; WriteConsoleW(handle, line.data(), static_cast<DWORD>(line.size()), &count, nullptr) == 0)
    std::fprintf(stream, "%s\n", text.c_str());
}
#else
std::vector<std::string> arguments_of(int argc, char** argv) { return {argv, argv + argc}; }

std::FILE* open_to_read(const std::string& path) { return std::fopen(path.c_str(), "rb"); }

void print_line(std::FILE* stream, const std::string& text) { std::fprintf(stream, "%s\n", text.c_str()); }
#endif

}  // namespace rushlight::runner
