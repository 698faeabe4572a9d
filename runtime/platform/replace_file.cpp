#include "runtime/platform/replace_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "runtime/platform/clock.h"

namespace rushlight {
namespace {

Status system_failure() { return fail(Error::AccessFailed, "cannot write the file: {}", std::strerror(errno)); }

Status write_all(int descriptor, Span<const Span<const std::byte>> chunks) {
  constexpr size_t kMaxWrite = size_t{1} << 30;  // macOS refuses 2 GB or more.
  for (const Span<const std::byte> chunk : chunks) {
    for (size_t done = 0; done < chunk.size();) {
      const ssize_t count = write(descriptor, chunk.data() + done, std::min(chunk.size() - done, kMaxWrite));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return system_failure();
      done += static_cast<size_t>(count);
    }
  }
  return fsync(descriptor) == 0 ? Status() : system_failure();
}

}  // namespace

Status replace_file(const char* path, Span<const Span<const std::byte>> chunks) {
  char resolved[PATH_MAX];
  const std::string target = realpath(path, resolved) == nullptr ? path : resolved;
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  RL_REQUIRE(!exists || S_ISREG(old.st_mode), AccessFailed, "cannot write the file: it is not a regular one");

  const std::string partial = target.substr(0, target.rfind('/') + 1) + "." + std::to_string(getpid()) + "-" +
                              std::to_string(monotonic_nanoseconds()) + ".partial";
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return system_failure();
  // Some file systems have no permissions, which is no reason to lose the data.
  if (exists) fchmod(descriptor, old.st_mode & 0777);
  Status status = write_all(descriptor, chunks);
  if (close(descriptor) != 0 && status.ok()) status = system_failure();
  if (status.ok() && std::rename(partial.c_str(), target.c_str()) != 0) status = system_failure();
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

}  // namespace rushlight
