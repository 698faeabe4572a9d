#pragma once

namespace rushlight {

// How many threads this process can keep busy: its usable cores, or OMP_NUM_THREADS if that is less.
int default_thread_count();

// What a value of OMP_NUM_THREADS allows: its first number. INT_MAX for null, and for what is no count of threads.
int openmp_thread_limit(const char* value);

}  // namespace rushlight
