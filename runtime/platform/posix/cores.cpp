#include "runtime/platform/posix/cores.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif
#include <sched.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "runtime/platform/system.h"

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

long long read_number(const std::string& path) { return std::strtoll(read_text(path).c_str(), nullptr, 10); }

// `list` is such as "0-3,8".
bool is_listed(int cpu, const std::string& list) {
  for (const char* next = list.c_str();;) {
    char* end = nullptr;
    const long first = std::strtol(next, &end, 10);
    if (end == next) return false;
    const long last = *end == '-' ? std::strtol(end + 1, &end, 10) : first;
    if (first <= cpu && cpu <= last) return true;
    if (*end != ',') return false;
    next = end + 1;
  }
}

struct Core {
  long first_cpu;
  bool is_atom;     // One of Intel's efficient cores, whose clock says too little of how slow they are.
  long long speed;  // In any unit; 0 if it is unknown.
};

int unlimited_cores() {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
    }
    return count_fast_cores(cpus, "/sys/devices");
  }
#elif defined(__APPLE__)
  // Level 0 is the fastest kind. There are no levels before macOS 12.
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int count = 0;
    if (size_t size = sizeof count; sysctlbyname(name, &count, &size, nullptr, 0) == 0) return count;
  }
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

int count_fast_cores(Span<const int> cpus, const char* devices) {
  const std::string atoms = read_text(std::string(devices) + "/cpu_atom/cpus");
  std::vector<Core> cores;
  for (const int cpu : cpus) {
    const std::string folder = std::string(devices) + "/system/cpu/cpu" + std::to_string(cpu);
    // Two threads of one core share its vector units, so the second gains nothing.
    const std::string siblings = read_text(folder + "/topology/thread_siblings_list");
    const long first = siblings.empty() ? cpu : std::strtol(siblings.c_str(), nullptr, 10);
    if (std::any_of(cores.begin(), cores.end(), [&](const Core& core) { return core.first_cpu == first; })) continue;
    const long long capacity = read_number(folder + "/cpu_capacity");
    cores.push_back(
        {first, is_listed(cpu, atoms), capacity != 0 ? capacity : read_number(folder + "/cpufreq/cpuinfo_max_freq")});
  }
  const auto count = [&](auto is_counted) {
    return static_cast<int>(std::count_if(cores.begin(), cores.end(), is_counted));
  };
  const int all = static_cast<int>(cores.size());
  const int slow_atoms = count([](const Core& core) { return core.is_atom; });
  if (slow_atoms != 0 && slow_atoms != all) return all - slow_atoms;
  long long slowest = LLONG_MAX;
  long long fastest = 0;
  for (const Core& core : cores) {
    slowest = std::min(slowest, core.speed);
    fastest = std::max(fastest, core.speed);
  }
  // Only the slowest kind goes: beside a phone's one prime core, its middle ones may look slow too.
  constexpr double kSlow = 0.7;
  if (slowest == 0 || static_cast<double>(slowest) >= kSlow * static_cast<double>(fastest)) return all;
  return count([&](const Core& core) { return core.speed > slowest; });
}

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

int usable_cores() { return std::min(unlimited_cores(), cgroup_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup")); }

}  // namespace rushlight
