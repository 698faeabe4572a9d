#include "runtime/platform/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace rushlight {
namespace {

Status system_failure(const char* action) {
  return fail(errno == ENOENT ? Error::NotFound : Error::AccessFailed, "cannot {} the file: {}", action,
              std::strerror(errno));
}

}  // namespace

Result<File> File::open(const char* path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  File file(::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &status) != 0) return system_failure("open");
  RL_REQUIRE(S_ISREG(status.st_mode), AccessFailed, "expected a regular file, got {}",
             S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device");
  file.size_ = static_cast<size_t>(status.st_size);
  return file;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Status read_at(int descriptor, size_t offset, Span<std::byte> buffer) {
  constexpr size_t kMaxRead = size_t{1} << 30;  // macOS refuses 2 GB or more.
  for (size_t done = 0; done < buffer.size();) {
    const ssize_t count = pread(descriptor, buffer.data() + done, std::min(buffer.size() - done, kMaxRead),
                                static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return system_failure("read");
    RL_REQUIRE(count > 0, AccessFailed, "the file has shrunk, and now ends before byte {}", offset + done);
    done += static_cast<size_t>(count);
  }
  return {};
}

Result<Mapping> File::map() const {
  if (size_ == 0) return Mapping();
  void* const address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (address == MAP_FAILED) return system_failure("map");
  return Mapping({static_cast<std::byte*>(address), size_});
}

}  // namespace rushlight
