#include "runtime/platform/leased_mapping.h"

#ifdef __linux__
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <utility>

#include "runtime/platform/system.h"

namespace rushlight {
namespace {

// It is sent to our own thread alone, and a stray one is ignored by default.
constexpr int kSignal = SIGURG;

// On a network or FUSE file system, a lease does not hold back the writers on the other side.
bool is_local(int descriptor) {
  // ext4, XFS, Btrfs, ZFS, F2FS, tmpfs, overlayfs, SquashFS and EROFS.
  constexpr uint32_t kTypes[] = {0xEF53,     0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010,
                                 0x01021994, 0x794C7630, 0x73717368, 0xE0F5E1E2};
  struct statfs system = {};
  return fstatfs(descriptor, &system) == 0 &&
         std::count(std::begin(kTypes), std::end(kTypes), static_cast<uint32_t>(system.f_type)) != 0;
}

// Each lease takes a descriptor, and the app needs some too.
bool can_spare(int descriptor) {
  rlimit limit = {};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(descriptor) < limit.rlim_cur / 2;
}

bool is_unbroken(int lease) { return fcntl(lease, F_GETLEASE) == F_RDLCK; }

}  // namespace

// The process's mappings, and the thread that answers for their leases. All but `watch` need the mutex.
class LeasedMapping::Registry {
 public:
  static inline std::mutex mutex;
  static inline LeasedMapping* first = nullptr;

  static void prepare_for_forks() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(before_fork, in_parent, in_child); });
  }

  // A lease lasts as long as its open file, which a mapping would keep alive in forked children. So it gets its own.
  static int take_lease(int descriptor) {
    char path[32];
    std::snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const int lease = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (lease < 0 || (can_spare(lease) && notify_watcher(lease) && fcntl(lease, F_SETLEASE, F_RDLCK) == 0))
      return lease;
    close(lease);
    return -1;
  }

 private:
  static inline pid_t watcher = 0;

  static bool notify_watcher(int lease) {
    if (watcher == 0) start_watcher();
    const f_owner_ex owner = {F_OWNER_TID, watcher};
    return watcher != 0 && fcntl(lease, F_SETSIG, kSignal) == 0 && fcntl(lease, F_SETOWN_EX, &owner) == 0;
  }

  static void start_watcher() {
    static sem_t started;
    sem_init(&started, 0, 0);
    if (!start_detached_thread(watch, &started)) return;
    while (sem_wait(&started) != 0) continue;
  }

  static void* watch(void* started) {
    watcher = static_cast<pid_t>(syscall(SYS_gettid));
    sem_post(static_cast<sem_t*>(started));
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, kSignal);
    for (;;) {
      sigwaitinfo(&wanted, nullptr);
      const std::lock_guard guard(mutex);
      for (LeasedMapping* each = first; each != nullptr; each = each->next_) {
        if (each->lease_ >= 0 && !each->is_protected()) each->become_a_copy();
      }
    }
  }

  // The child's lease is taken first, so that it has one from its first moment.
  static void before_fork() {
    mutex.lock();
    for (LeasedMapping* each = first; each != nullptr; each = each->next_) {
      if (each->lease_ < 0) continue;
      each->childs_lease_ = each->is_protected() ? take_lease(each->lease_) : -1;
      if (each->childs_lease_ < 0) each->become_a_copy();
    }
  }

  static void in_parent() {
    for (LeasedMapping* each = first; each != nullptr; each = each->next_) {
      if (each->lease_ >= 0) close(each->childs_lease_);
    }
    mutex.unlock();
  }

  static void in_child() {
    watcher = 0;
    for (LeasedMapping* each = first; each != nullptr; each = each->next_) {
      if (each->lease_ < 0) continue;
      close(each->lease_);
      if (!each->hold(each->childs_lease_) || !notify_watcher(each->lease_) || !each->is_protected())
        each->become_a_copy();
    }
    mutex.unlock();
  }
};

std::unique_ptr<LeasedMapping> LeasedMapping::of(const File& file) {
  Result<Mapping> mapping = file.map();
  if (!mapping.ok() || !is_local(file.descriptor())) return nullptr;
  std::unique_ptr<LeasedMapping> made(new LeasedMapping());
  made->mapping_ = std::move(*mapping);
  const size_t before = made->mapping_.bytes().size() - file.size();
  made->bytes_ = made->mapping_.bytes().subspan(before, file.size());
  made->mapped_from_ = file.start() - before;
  Registry::prepare_for_forks();
  const std::lock_guard guard(Registry::mutex);
  made->next_ = std::exchange(Registry::first, made.get());
  const bool is_held = made->hold(Registry::take_lease(file.descriptor()));
  struct stat loaded = {};
  const bool is_whole = fstat(file.descriptor(), &loaded) == 0 && is_held &&
                        static_cast<uint64_t>(loaded.st_size) >= file.start() + file.size();
  made->device_ = loaded.st_dev;
  made->inode_ = loaded.st_ino;
  return is_whole ? std::move(made) : nullptr;
}

LeasedMapping::~LeasedMapping() {
  const std::lock_guard guard(Registry::mutex);
  LeasedMapping** link = &Registry::first;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  let_go();
}

bool LeasedMapping::hold(int lease) {
  lease_ = lease;
  anchor_ = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, lease, 0);
  if (anchor_ == MAP_FAILED) anchor_ = nullptr;
  return anchor_ != nullptr && madvise(anchor_, 1, MADV_DONTFORK) == 0;
}

bool LeasedMapping::has_descriptor() const {
  struct stat now = {};
  return fstat(lease_, &now) == 0 && now.st_dev == device_ && now.st_ino == inode_;
}

bool LeasedMapping::is_protected() const { return has_descriptor() && is_unbroken(lease_); }

void LeasedMapping::let_go() {
  if (has_descriptor()) close(lease_);
  if (anchor_ != nullptr) munmap(std::exchange(anchor_, nullptr), 1);
  lease_ = -1;
}

void LeasedMapping::evict(Span<const std::byte> part) const {
  const std::lock_guard guard(Registry::mutex);
  if (lease_ >= 0) mapping_.evict(part);
}

Status LeasedMapping::check() {
  if (const int lease = lease_; lease >= 0 && !is_unbroken(lease)) {
    const std::lock_guard guard(Registry::mutex);
    if (lease_ >= 0) become_a_copy();
  }
  RL_REQUIRE(!is_lost_, AccessFailed,
             "the model's file was overwritten before its weights could be saved: load it again");
  return {};
}

// Other threads may be reading the pages, which is safe since mremap swaps them in one step.
void LeasedMapping::become_a_copy() {
  const Span<std::byte> pages = mapping_.bytes();
  void* const copy = mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  bool is_whole = copy != MAP_FAILED;
  if (is_whole) madvise(copy, pages.size(), MADV_HUGEPAGE);
  if (is_whole && has_descriptor()) {
    // Reading fails where the mapping would raise SIGBUS.
    is_whole = read_at(lease_, mapped_from_, {static_cast<std::byte*>(copy), pages.size()}).ok();
  } else if (is_whole) {
    std::memcpy(copy, pages.data(), pages.size());
  }
  is_whole =
      is_whole && mremap(copy, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) != MAP_FAILED;
  if (!is_whole && copy != MAP_FAILED) munmap(copy, pages.size());
  // If there is no lease to give up, Linux has let a writer in.
  is_lost_ = !is_whole || (has_descriptor() && fcntl(lease_, F_SETLEASE, F_UNLCK) != 0 && errno == EAGAIN);
  if (is_lost_) {
    // Runs are refused from now on, so this only spares a reader of the tables a SIGBUS.
    [[maybe_unused]] const void* zeros =
        mmap(pages.data(), pages.size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
  let_go();
}

}  // namespace rushlight
#endif
