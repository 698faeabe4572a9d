#pragma once

#include "runtime/core/span.h"

// What Linux's files say of the processor. The paths are arguments, so that a test can describe any machine.
namespace rushlight {

// How many physical cores these logical CPUs have, leaving out the slow ones of a processor that has several kinds.
// `devices` is /sys/devices.
int count_fast_cores(Span<const int> cpus, const char* devices);

// The whole CPUs that a process's control groups allow it, at least 1; INT_MAX if they set no quota. `membership` is
// the path of its /proc/PID/cgroup, and `root` is where the groups are mounted.
int cgroup_cpu_quota(const char* membership, const char* root);

}  // namespace rushlight
