#pragma once

#include "runtime/loader/data_loader.h"

namespace rushlight {

// Names a file that people mistake for a program or its data, from its first 64 bytes. Null if it is none of those.
// schema/kinds.py does so for the readers in Python.
const char* describe_file(Bytes start);

}  // namespace rushlight
