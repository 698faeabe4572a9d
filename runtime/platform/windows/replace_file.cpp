#include "runtime/platform/replace_file.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "runtime/platform/entropy.h"
#include "runtime/platform/windows/api.h"

namespace rushlight {
namespace {

using windows::Handle;

// As on other systems, a missing folder is no missing file.
Status system_failure(DWORD code = GetLastError()) {
  return fail(Error::AccessFailed, "{}", windows::failure(code).message());
}

Status write_all(HANDLE file, Span<const Span<const std::byte>> chunks, FunctionRef<Status()> go_on) {
  constexpr size_t kPiece = size_t{1} << 24;
  size_t total = 0;
  for (const Span<const std::byte>& chunk : chunks) {
    for (size_t done = 0; done < chunk.size();) {
      const auto wanted = static_cast<DWORD>(std::min(chunk.size() - done, kPiece - total % kPiece));
      DWORD count = 0;
      if (WriteFile(file, chunk.data() + done, wanted, &count, nullptr) == 0) return system_failure();
      done += count;
      total += count;
      if (total % kPiece == 0) RL_TRY(go_on());
    }
  }
  return FlushFileBuffers(file) != 0 ? go_on() : system_failure();
}

// A partial file can't be removed while it is written, so only one that a killed save has left goes.
void remove_abandoned(const std::wstring& folder) {
  WIN32_FIND_DATAW entry;
  const HANDLE listing = FindFirstFileW((folder + L".rushlight-*.partial").c_str(), &entry);
  if (listing == INVALID_HANDLE_VALUE) return;
  do DeleteFileW((folder + entry.cFileName).c_str());
  while (FindNextFileW(listing, &entry) != 0);
  FindClose(listing);
}

// The file that a path stands for, which need not exist.
Result<std::wstring> target_of(const char* path) {
  RL_ASSIGN(std::wstring target, windows::native_path(path));
  RL_REQUIRE(target.rfind(LR"(\\.\)", 0) != 0, AccessFailed, "it is not a regular file");
  const DWORD attributes = GetFileAttributesW(target.c_str());
  if (attributes == INVALID_FILE_ATTRIBUTES) return target;
  RL_REQUIRE((attributes & FILE_ATTRIBUTE_DIRECTORY) == 0, AccessFailed, "it is not a regular file");
  RL_REQUIRE((attributes & FILE_ATTRIBUTE_READONLY) == 0, AccessFailed, "it is read-only");
  if ((attributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return target;
  const Handle linked = windows::open_existing(target, 0);
  if (!linked.is_open()) return with_context(system_failure(), "it is a link that can't be followed");
  target.resize(1 << 15);
  target.resize(GetFinalPathNameByHandleW(linked.get(), target.data(), static_cast<DWORD>(target.size()), 0));
  if (target.empty()) return system_failure();
  return target;
}

// Who may use a file, as a security descriptor. Empty if there is no such file, or its disk keeps no rights.
std::vector<std::byte> access_to(const std::wstring& path) {
  DWORD size = 0;
  GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> access(size);
  if (GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, access.data(), size, &size) == 0) return {};
  return access;
}

// Returns an error code. The first way also replaces a file that is open, but needs NTFS.
DWORD rename_over(HANDLE file, const std::wstring& target) {
  constexpr DWORD kReplace = 1;  // Also `ReplaceIfExists`, which shares its place.
  constexpr DWORD kAsPosixDoes = 2;
  std::vector<std::byte> record(sizeof(FILE_RENAME_INFO) + target.size() * sizeof(wchar_t));
  auto* const request = reinterpret_cast<FILE_RENAME_INFO*>(record.data());
  request->FileNameLength = static_cast<DWORD>(target.size() * sizeof(wchar_t));
  std::memcpy(record.data() + offsetof(FILE_RENAME_INFO, FileName), target.data(), request->FileNameLength);
  const auto attempt = [&](FILE_INFO_BY_HANDLE_CLASS way, DWORD flags) {
    std::memcpy(record.data(), &flags, sizeof flags);
    return SetFileInformationByHandle(file, way, request, static_cast<DWORD>(record.size())) != 0;
  };
  return attempt(FileRenameInfoEx, kReplace | kAsPosixDoes) || attempt(FileRenameInfo, kReplace) ? ERROR_SUCCESS
                                                                                                 : GetLastError();
}

// The new content of a file, beside it until it takes its place.
class Partial {
 public:
  Partial() = default;
  Partial(const Partial&) = delete;
  ~Partial() {
    if (!file_.is_open()) return;
    file_ = Handle();
    DeleteFileW(path_.c_str());
  }

  Status write(const NewFile& own, Span<const NewFile> all, FunctionRef<Status()> go_on) {
    RL_ASSIGN(target_, target_of(own.path));
    std::vector<std::byte> access = access_to(target_);
    for (const NewFile& other : all) {
      if (!access.empty()) break;
      if (const Result<std::wstring> model = target_of(other.path); model.ok()) access = access_to(*model);
    }
    const std::wstring folder = target_.substr(0, target_.rfind(L'\\') + 1);
    remove_abandoned(folder);
    path_ = folder + L".rushlight-" + std::to_wstring(random_key()) + L".partial";
    SECURITY_ATTRIBUTES security = {sizeof security, access.empty() ? nullptr : access.data(), FALSE};
    const HANDLE file = CreateFileW(path_.c_str(), GENERIC_WRITE | DELETE, FILE_SHARE_READ, &security, CREATE_NEW,
                                    FILE_ATTRIBUTE_NORMAL, nullptr);
    if (file == INVALID_HANDLE_VALUE) return system_failure();
    file_ = Handle(file);
    return write_all(file, own.chunks, go_on);
  }

  Status commit() {
    // A virus scanner, a load or another save may have the old file open for a moment.
    constexpr DWORD kLongestPause = 1024;
    for (DWORD milliseconds = 1;; milliseconds *= 2) {
      const DWORD code = rename_over(file_.get(), target_);
      if (code == ERROR_SUCCESS) break;
      if (code != ERROR_ACCESS_DENIED && code != ERROR_SHARING_VIOLATION) return system_failure(code);
      if (milliseconds > kLongestPause) return with_context(system_failure(code), "a program may have it open");
      Sleep(milliseconds);
    }
    file_ = Handle();
    return {};
  }

 private:
  std::wstring target_;
  std::wstring path_;
  Handle file_;
};

}  // namespace

Status replace_files(Span<const NewFile> files, FunctionRef<Status()> go_on) {
  std::deque<Partial> partials;
  for (const NewFile& file : files)
    RL_TRY(with_context(partials.emplace_back().write(file, files, go_on), "cannot write {}", file.path));
  for (size_t i = 0; i < files.size(); ++i)
    RL_TRY(with_context(partials[i].commit(), "cannot write {}", files[i].path));
  return {};
}

}  // namespace rushlight
