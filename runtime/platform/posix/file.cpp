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

static_assert(sizeof(off_t) == sizeof(uint64_t), "compile with -D_FILE_OFFSET_BITS=64");

Status system_failure(const char* action) {
  return fail(errno == ENOENT ? Error::NotFound : Error::AccessFailed, "cannot {} the file: {}", action,
              std::strerror(errno));
}

Result<uint64_t> size_of_regular_file(int descriptor) {
  struct stat status = {};
  if (descriptor < 0 || fstat(descriptor, &status) != 0) return system_failure("open");
  RL_REQUIRE(S_ISREG(status.st_mode), AccessFailed, "expected a regular file, got {}",
             S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device");
  return static_cast<uint64_t>(status.st_size);
}

}  // namespace

Result<File> File::open(const char* path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  File file(::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  RL_ASSIGN(const uint64_t whole, size_of_regular_file(file.descriptor_));
  RL_TRY(file.select(0, 0, whole));
  return file;
}

Result<File> File::open(FilePart part) {
  File file(fcntl(part.descriptor, F_DUPFD_CLOEXEC, 0));
  RL_ASSIGN(const uint64_t whole, size_of_regular_file(file.descriptor_));
  RL_TRY(file.select(part.offset, part.size, whole));
  return file;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Status read_at(int descriptor, uint64_t offset, Span<std::byte> buffer) {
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
  const auto before = static_cast<size_t>(start_ % static_cast<uint64_t>(sysconf(_SC_PAGESIZE)));
  void* const address =
      mmap(nullptr, before + size_, PROT_READ, MAP_PRIVATE, descriptor_, static_cast<off_t>(start_ - before));
  if (address == MAP_FAILED) return system_failure("map");
  return Mapping({static_cast<std::byte*>(address), before + size_});
}

}  // namespace rushlight
