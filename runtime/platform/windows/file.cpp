#include "runtime/platform/file.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/platform/windows/api.h"

// MinGW's headers leave it out.
extern "C" _invalid_parameter_handler _set_thread_local_invalid_parameter_handler(_invalid_parameter_handler handler);

namespace rushlight {
namespace {

using windows::failure;
using windows::Handle;

// Asked about a descriptor that is not open, the C library would end the process.
HANDLE handle_of(int descriptor) {
  const _invalid_parameter_handler previous = _set_thread_local_invalid_parameter_handler(
      [](const wchar_t*, const wchar_t*, const wchar_t*, unsigned, uintptr_t) {});
  const intptr_t handle = _get_osfhandle(descriptor);
  _set_thread_local_invalid_parameter_handler(previous);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the C library gives a handle as a number.
  return handle < 0 ? INVALID_HANDLE_VALUE : reinterpret_cast<HANDLE>(handle);
}

Status open_failure(DWORD code = GetLastError()) { return with_context(failure(code), "cannot open the file"); }

Result<uint64_t> size_of_regular_file(HANDLE file) {
  RL_REQUIRE(GetFileType(file) == FILE_TYPE_DISK, AccessFailed, "expected a regular file, got a pipe or a device");
  FILE_STANDARD_INFO facts = {};
  if (GetFileInformationByHandleEx(file, FileStandardInfo, &facts, sizeof facts) == 0) return open_failure();
  RL_REQUIRE(facts.Directory == 0, AccessFailed, "expected a regular file, got a directory");
  return static_cast<uint64_t>(facts.EndOfFile.QuadPart);
}

Result<int> to_descriptor(Handle file) {
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file.get()), _O_RDONLY | _O_NOINHERIT);
  if (descriptor < 0) return open_failure(ERROR_TOO_MANY_OPEN_FILES);
  file.release();
  return descriptor;
}

}  // namespace

Result<File> File::open(const char* path) {
  RL_ASSIGN(const std::wstring native, windows::native_path(path));
  Handle handle = windows::open_existing(native, GENERIC_READ);
  if (!handle.is_open()) return open_failure();
  RL_ASSIGN(const uint64_t whole, size_of_regular_file(handle.get()));
  RL_ASSIGN(const int descriptor, to_descriptor(std::move(handle)));
  File file(descriptor);
  RL_TRY(file.select(0, 0, whole));
  return file;
}

Result<File> File::open(FilePart part) {
  const HANDLE callers = handle_of(part.descriptor);
  if (callers == INVALID_HANDLE_VALUE) return open_failure(ERROR_INVALID_HANDLE);
  RL_ASSIGN(const uint64_t whole, size_of_regular_file(callers));
  // A duplicate would share the caller's position, which even a read at an offset moves.
  Handle handle(ReOpenFile(callers, GENERIC_READ, windows::kShareAll, 0));
  if (!handle.is_open()) return open_failure();
  RL_ASSIGN(const int descriptor, to_descriptor(std::move(handle)));
  File file(descriptor);
  RL_TRY(file.select(part.offset, part.size, whole));
  return file;
}

File::~File() {
  if (descriptor_ >= 0) _close(descriptor_);
}

Status read_at(int descriptor, uint64_t offset, Span<std::byte> buffer) {
  constexpr size_t kMaxRead = size_t{1} << 24;  // A network drive may refuse more.
  for (size_t done = 0; done < buffer.size();) {
    OVERLAPPED place = {};
    place.Offset = static_cast<DWORD>(offset + done);
    place.OffsetHigh = static_cast<DWORD>((offset + done) >> 32);
    const auto wanted = static_cast<DWORD>(std::min(buffer.size() - done, kMaxRead));
    DWORD count = 0;
    if (ReadFile(handle_of(descriptor), buffer.data() + done, wanted, &count, &place) == 0 &&
        GetLastError() != ERROR_HANDLE_EOF) {
      return with_context(failure(), "cannot read the file");
    }
    RL_REQUIRE(count > 0, AccessFailed, "the file has shrunk, and now ends before byte {}", offset + done);
    done += count;
  }
  return {};
}

}  // namespace rushlight
