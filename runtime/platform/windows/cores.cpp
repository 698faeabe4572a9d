#include <algorithm>
#include <thread>
#include <vector>

#include "runtime/platform/system.h"
#include "runtime/platform/windows/api.h"

namespace rushlight {
namespace {

// Each physical core that this process may run on, as its efficiency class: the higher, the faster.
std::vector<BYTE> allowed_cores() {
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  const auto record_at = [&](size_t offset) {
    return reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data() + offset);
  };
  // A mask covers one group of up to 64 processors, and is 0 for a process that has threads in several.
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GROUP_AFFINITY own = {};
  if (GetLogicalProcessorInformationEx(RelationProcessorCore, record_at(0), &size) == 0 ||
      GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) == 0 ||
      GetThreadGroupAffinity(GetCurrentThread(), &own) == 0) {
    return {};
  }
  std::vector<BYTE> classes;
  for (size_t offset = 0; offset < size; offset += record_at(offset)->Size) {
    const PROCESSOR_RELATIONSHIP& core = record_at(offset)->Processor;
    if (allowed == 0 || (core.GroupMask[0].Group == own.Group && (core.GroupMask[0].Mask & allowed) != 0))
      classes.push_back(core.EfficiencyClass);
  }
  return classes;
}

}  // namespace

int usable_cores() {
  const std::vector<BYTE> classes = allowed_cores();
  if (classes.empty()) return static_cast<int>(std::thread::hardware_concurrency());
  return static_cast<int>(
      std::count(classes.begin(), classes.end(), *std::max_element(classes.begin(), classes.end())));
}

}  // namespace rushlight
