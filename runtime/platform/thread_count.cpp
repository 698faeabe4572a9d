#include "runtime/platform/thread_count.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>

namespace rushlight {
namespace {

// The start of one of the kernel's small files; empty if there is no such file.
std::string read_text(const std::string& path) {
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return {};
  char text[4096];
  const size_t size = std::fread(text, 1, sizeof text, file);
  std::fclose(file);
  return {text, size};
}

// Version 2 has "quota period" in one file, and version 1 a file for each. No quota reads "max" or -1.
int quota_of_group(const std::string& folder, bool unified) {
  const std::string text = unified ? read_text(folder + "/cpu.max")
                                   : read_text(folder + "/cpu.cfs_quota_us") + read_text(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const long long quota = std::strtoll(text.c_str(), &rest, 10);
  const long long period = std::strtoll(rest, nullptr, 10);
  // Rounds down: threads that spin would use up a part of a CPU, and then all be stopped.
  return quota > 0 && period > 0 ? static_cast<int>(std::clamp<long long>(quota / period, 1, INT_MAX)) : INT_MAX;
}

int usable_cores() {
#ifdef __linux__
  // Two threads of one core share its vector units, so the second gains nothing.
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    cpu_set_t cores = {};
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      const std::string siblings =
          read_text("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list");
      CPU_SET(siblings.empty() ? cpu : std::strtol(siblings.c_str(), nullptr, 10), &cores);
    }
    return CPU_COUNT(&cores);
  }
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

int cgroup_cpu_quota(const char* membership, const char* root) {
  int quota = INT_MAX;
  const std::string lines = read_text(membership);
  // Each line is "id:controllers:path", with no controllers in version 2.
  for (size_t start = 0, end = 0; (end = lines.find('\n', start)) != std::string::npos; start = end + 1) {
    const size_t first = lines.find(':', start);
    const size_t second = lines.find(':', first + 1);
    if (first >= end || second >= end) continue;
    const std::string controllers = lines.substr(first + 1, second - first - 1);
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // The quotas of a group's ancestors bind it too, and a container sees its own group as the root.
    for (std::string path = lines.substr(second + 1, end - second - 1);; path.resize(path.rfind('/'))) {
      quota = std::min(quota, quota_of_group(std::string(root).append(unified ? "" : "/cpu").append(path), unified));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return quota;
}

int openmp_thread_limit(const char* value) {
  if (value == nullptr) return INT_MAX;
  char* rest = nullptr;
  const long long count = std::strtoll(value, &rest, 10);
  rest += std::strspn(rest, " \t\r\n");
  // The later numbers of a list are for nested loops.
  const bool is_count = count > 0 && (*rest == '\0' || *rest == ',');
  return is_count ? static_cast<int>(std::min<long long>(count, INT_MAX)) : INT_MAX;
}

int default_thread_count() {
  const int quota = cgroup_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  return std::max(1, std::min({usable_cores(), quota, openmp_thread_limit(std::getenv("OMP_NUM_THREADS"))}));
}

}  // namespace rushlight
