#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "runtime/loader/data_loader.h"

namespace rushlight::test {

// The path that a BUCK rule put in this environment variable.
inline const char* path_in(const char* variable) {
  const char* path = std::getenv(variable);
  if (path == nullptr) throw std::runtime_error(std::string(variable) + " is not set");
  return path;
}

// The value of a Result that must not be a failure.
template <class T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return std::move(*result);
}

inline void must(Status status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

// A fixture in memory that tests may change, on a page boundary. As a loader it records what it is asked for.
class FileInMemory final : public DataLoader {
 public:
  explicit FileInMemory(const char* variable) {
    std::ifstream file(path_in(variable), std::ios::binary | std::ios::ate);
    const auto size = static_cast<size_t>(file.tellg());
    pages_.resize(size / sizeof(Page) + 2);
    bytes = {reinterpret_cast<std::byte*>(pages_.data()), size};
    file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(size));
  }

  size_t size() const override { return bytes.size(); }
  void release(Bytes part) override { released.push_back(part); }
  bool was_asked_for(SegmentKind kind) const { return std::count(requests_.begin(), requests_.end(), kind) != 0; }

  Span<std::byte> bytes;  // There is a spare page after them.
  std::vector<Bytes> released;

 private:
  struct alignas(4096) Page {
    std::byte bytes[4096];
  };

  Result<const std::byte*> fetch(size_t offset, size_t /*size*/, SegmentKind kind) override {
    requests_.push_back(kind);
    return bytes.data() + offset;
  }

  std::vector<Page> pages_;
  std::vector<SegmentKind> requests_;
};

}  // namespace rushlight::test

// The call fails in this way, with these words in its message.
#define EXPECT_FAILURE(call, code, words)                                                          \
  do {                                                                                             \
    const ::rushlight::Status failure = (call).status();                                           \
    EXPECT_EQ(failure.error(), ::rushlight::Error::code) << failure.message();                     \
    EXPECT_NE(std::string(failure.message()).find(words), std::string::npos) << failure.message(); \
  } while (false)
