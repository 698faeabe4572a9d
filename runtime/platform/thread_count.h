#pragma once

namespace rushlight {

// How many threads this process can keep busy: the physical cores that it may run on, or its container's CPU
// quota or OMP_NUM_THREADS if that is less.
int default_thread_count();

// What a value of OMP_NUM_THREADS allows: its first number. INT_MAX for null, and for what is no count of threads.
int openmp_thread_limit(const char* value);

// The whole CPUs that a process's control groups allow it, at least 1; INT_MAX if they set no quota. `membership` is
// the path of its /proc/PID/cgroup, and `root` is where the groups are mounted.
int cgroup_cpu_quota(const char* membership, const char* root);

}  // namespace rushlight
