#pragma once

#include <cstdio>
#include <string>
#include <vector>

// The runner's text is UTF-8. On Windows the C library takes it for the locale's code page, so these go round it.
namespace rushlight::runner {

std::vector<std::string> arguments_of(int argc, char** argv);
// As fopen does.
std::FILE* open_to_read(const std::string& path);
void print_line(std::FILE* stream, const std::string& text);

}  // namespace rushlight::runner
