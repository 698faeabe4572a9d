#include "runtime/platform/replace_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "runtime/platform/entropy.h"

namespace rushlight {
namespace {

Status system_failure() { return fail(Error::AccessFailed, "{}", std::strerror(errno)); }

Status write_all(int descriptor, Span<const Span<const std::byte>> chunks, FunctionRef<Status()> go_on) {
  constexpr size_t kPiece = size_t{1} << 24;
  size_t total = 0;
  for (const Span<const std::byte> chunk : chunks) {
    for (size_t done = 0; done < chunk.size();) {
      const ssize_t count =
          write(descriptor, chunk.data() + done, std::min(chunk.size() - done, kPiece - total % kPiece));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return system_failure();
      done += static_cast<size_t>(count);
      total += static_cast<size_t>(count);
      if (total % kPiece == 0) RL_TRY(go_on());
    }
  }
  return fsync(descriptor) == 0 ? go_on() : system_failure();
}

// A partial file stays locked while it is written, which tells it from one that a killed save has left.
void remove_abandoned(const std::string& folder) {
  DIR* const listing = opendir(folder.c_str());
  if (listing == nullptr) return;
  while (const dirent* entry = readdir(listing)) {
    if (fnmatch(".rushlight-*.partial", entry->d_name, 0) != 0) continue;
    const int file = openat(dirfd(listing), entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (file < 0) continue;
    if (flock(file, LOCK_SH | LOCK_NB) == 0) unlinkat(dirfd(listing), entry->d_name, 0);
    close(file);
  }
  closedir(listing);
}

// Returns a descriptor, or -1.
int create_partial(const std::string& folder, mode_t mode, std::string& path) {
  for (;;) {
    path = folder + ".rushlight-" + std::to_string(random_key()) + ".partial";
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    // Another save may remove it just before the lock. Where there are no locks, nothing is removed.
    if (file < 0 || flock(file, LOCK_EX) != 0 || access(path.c_str(), F_OK) == 0) return file;
    close(file);
  }
}

Status copy_access([[maybe_unused]] const std::string& source, const struct stat& old, int file) {
  struct stat made = {};
  if (fstat(file, &made) != 0) return system_failure();
  RL_REQUIRE((made.st_uid == old.st_uid && made.st_gid == old.st_gid) || fchown(file, old.st_uid, old.st_gid) == 0,
             AccessFailed, "it would lose its owner or group; remove it, or choose another name");
#ifdef __linux__
  constexpr char kAcl[] = "system.posix_acl_access";
  std::vector<char> acl(size_t{1} << 16);  // The most that Linux allows.
  const ssize_t size = getxattr(source.c_str(), kAcl, acl.data(), acl.size());
  if (size < 0) fremovexattr(file, kAcl);  // The folder may have given it one.
  if (size >= 0 && fsetxattr(file, kAcl, acl.data(), size, 0) != 0) return system_failure();
#endif
  fchmod(file, old.st_mode & 0777);  // Some file systems have no permissions.
  return {};
}

std::string folder_of(const std::string& path) {
  return path.find('/') == std::string::npos ? "./" : path.substr(0, path.rfind('/') + 1);
}

// Unlike realpath, this also follows a link to a file that does not exist yet.
std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  char target[PATH_MAX];
  for (int links = 0; links < kMostLinks; ++links) {
    const ssize_t size = readlink(path.c_str(), target, sizeof target);
    if (size <= 0) break;
    path = (target[0] == '/' ? "" : folder_of(path)) + std::string(target, size);
  }
  return path;
}

void flush_folder(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;  // The file is in place all the same.
  fsync(descriptor);
  close(descriptor);
}

// The new content of a file, beside it until it takes its place.
class Partial {
 public:
  explicit Partial(const char* path) : target_(follow_links(path)), folder_(folder_of(target_)) {}
  Partial(const Partial&) = delete;
  ~Partial() {
    if (file_ < 0) return;
    unlink(path_.c_str());
    close(file_);
  }

  Status write(const NewFile& own, Span<const NewFile> all, FunctionRef<Status()> go_on) {
    struct stat old = {};
    const char* model = stat(target_.c_str(), &old) == 0 ? target_.c_str() : nullptr;
    RL_REQUIRE(model == nullptr || S_ISREG(old.st_mode), AccessFailed, "it is not a regular file");
    for (const NewFile& other : all) {
      if (model == nullptr && stat(other.path, &old) == 0 && S_ISREG(old.st_mode)) model = other.path;
    }
    remove_abandoned(folder_);
    file_ = create_partial(folder_, model != nullptr ? 0600 : 0666, path_);
    if (file_ < 0) return system_failure();
    if (model != nullptr) RL_TRY(copy_access(model, old, file_));
    return write_all(file_, own.chunks, go_on);
  }

  Status commit() {
    if (std::rename(path_.c_str(), target_.c_str()) != 0) return system_failure();
    close(std::exchange(file_, -1));
    flush_folder(folder_);
    return {};
  }

 private:
  std::string target_;
  std::string folder_;
  std::string path_;
  int file_ = -1;
};

}  // namespace

Status replace_files(Span<const NewFile> files, FunctionRef<Status()> go_on) {
  std::deque<Partial> partials;
  for (const NewFile& file : files)
    RL_TRY(with_context(partials.emplace_back(file.path).write(file, files, go_on), "cannot write {}", file.path));
  for (size_t i = 0; i < files.size(); ++i)
    RL_TRY(with_context(partials[i].commit(), "cannot write {}", files[i].path));
  return {};
}

}  // namespace rushlight
