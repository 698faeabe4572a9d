#pragma once

// What a system's folder, such as posix/, defines for the code that all systems share. It also defines File, Mapping,
// LeasedMapping, replace_files and random_key.
namespace rushlight {

// Starts a thread that nobody joins and that gets no signal. Returns false if the system has none to give.
bool start_detached_thread(void* (*run)(void*), void* argument);
// Lets a thread with work to do have this core.
void yield_core();
// Has the child call `renew` after each fork, on a system that has them.
void call_after_forks(void (*renew)());

// The fast physical cores that this process may run on, or its container's CPU quota if that is less.
int usable_cores();

}  // namespace rushlight
