// POSIX's calls for environment variables, for the C++ tests on Windows.
#pragma once

#include <cstdlib>

inline int setenv(const char* name, const char* value, int /*overwrite*/) { return _putenv_s(name, value); }
inline int unsetenv(const char* name) { return _putenv_s(name, ""); }
