#include "runtime/platform/posix/cores.h"

#include <climits>
#include <filesystem>
#include <numeric>

#include "runtime/tests/support.h"

namespace rushlight::test {
namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

template <class Read>
int read_among(const Files& files, Read read) {
  const std::filesystem::path root = std::filesystem::path(testing::TempDir()) / "kernel";
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const int result = read(root);
  std::filesystem::remove_all(root);
  return result;
}

int quota_with(const std::string& membership, Files files) {
  files.emplace_back("membership", membership);
  return read_among(files,
                    [](const auto& root) { return cgroup_cpu_quota((root / "membership").c_str(), root.c_str()); });
}

TEST(Cores, FollowTheTightestQuota) {
  EXPECT_EQ(quota_with("0::/a/b\n", {{"a/b/cpu.max", "max 100000\n"}}), INT_MAX);
  EXPECT_EQ(quota_with("0::/a/b\n", {{"a/b/cpu.max", "800000 100000\n"}, {"a/cpu.max", "350000 100000\n"}}), 3);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "50000 100000\n"}}), 1);
  EXPECT_EQ(quota_with("4:cpu,cpuacct:/docker/x\n",
                       {{"cpu/cpu.cfs_quota_us", "200000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
            2);
}

Files for_each_cpu(const std::string& name, const std::vector<int>& values, Files files = {}) {
  for (size_t cpu = 0; cpu < values.size(); ++cpu)
    files.emplace_back("system/cpu/cpu" + std::to_string(cpu) + "/" + name, std::to_string(values[cpu]) + "\n");
  return files;
}

int fast_cores(const Files& files, int first_cpu = 0, int last_cpu = 7) {
  std::vector<int> cpus(last_cpu + 1 - first_cpu);
  std::iota(cpus.begin(), cpus.end(), first_cpu);
  return read_among(files, [&](const auto& root) { return count_fast_cores(cpus, root.c_str()); });
}

TEST(Cores, AllCountWhenTheyAreAlikeOrUnknown) {
  EXPECT_EQ(fast_cores({}), 8);
  EXPECT_EQ(fast_cores(for_each_cpu("topology/thread_siblings_list", {0, 1, 2, 3, 0, 1, 2, 3})), 4);
  EXPECT_EQ(fast_cores(for_each_cpu("cpufreq/cpuinfo_max_freq", {52, 52, 49, 49, 49, 49, 49, 49})), 8);
  EXPECT_EQ(fast_cores(for_each_cpu("cpu_capacity", {1024, 1024})), 8);
}

TEST(Cores, APhonesLittleOnesAreLeftOut) {
  const Files phone = for_each_cpu("cpu_capacity", {180, 180, 180, 180, 690, 690, 690, 1024});
  EXPECT_EQ(fast_cores(phone), 4);
  EXPECT_EQ(fast_cores(phone, 0, 2), 3);
  EXPECT_EQ(fast_cores(phone, 2, 4), 1);
  EXPECT_EQ(fast_cores(for_each_cpu("cpufreq/cpuinfo_max_freq", {18, 18, 18, 18, 18, 18, 28, 28})), 2);
}

TEST(Cores, IntelsEfficientOnesAreLeftOut) {
  const Files laptop =
      for_each_cpu("topology/thread_siblings_list", {0, 0, 2, 2, 4, 5, 6, 7}, {{"cpu_atom/cpus", "4-6,7\n"}});
  EXPECT_EQ(fast_cores(laptop), 2);
  EXPECT_EQ(fast_cores(laptop, 5, 7), 3);
}

}  // namespace
}  // namespace rushlight::test
