#include <cstdio>
#include <cstring>
#include <filesystem>

#include "runtime/loader/file_loaders.h"
#include "runtime/tests/support.h"

namespace rushlight::test {
namespace {

class DataLoaders : public testing::Test {
 protected:
  DataLoaders() {
    for (size_t i = 0; i < content_.size(); ++i) content_[i] = static_cast<std::byte>(i % 251);
    std::ofstream(path_, std::ios::binary).write(reinterpret_cast<const char*>(content_.data()), kSize);
  }
  ~DataLoaders() override { std::filesystem::remove(path_); }

  void expect_content(DataLoader& loader) const {
    ASSERT_EQ(loader.size(), kSize);
    const Bytes part = must(loader.load(1000, kSize - 1000, SegmentKind::Constant));
    loader.release(part);
    EXPECT_TRUE(std::equal(part.begin(), part.end(), content_.begin() + 1000));
    std::byte copy[3];
    must(loader.load_into(251, copy, SegmentKind::Mutable));
    EXPECT_EQ(copy[2], std::byte{2});
    EXPECT_TRUE(must(loader.load(kSize, 0, SegmentKind::Named)).empty());
    EXPECT_FAILURE(loader.load(1, kSize, SegmentKind::Named), InvalidArgument, "not within a file of 600000");
    EXPECT_FAILURE(loader.load(2, UINT64_MAX, SegmentKind::Named), InvalidArgument, "not within");
    EXPECT_FAILURE(loader.load_into(kSize - 2, copy, SegmentKind::Mutable), InvalidArgument, "not within");
  }

  static constexpr size_t kSize = 600'000;
  std::vector<std::byte> content_ = std::vector<std::byte>(kSize);
  std::string path_ = testing::TempDir() + "some bytes";
};

TEST_F(DataLoaders, Buffer) {
  BufferLoader loader(content_);
  expect_content(loader);
}

TEST_F(DataLoaders, Mmap) {
  MmapLoader loader = must(MmapLoader::open(path_.c_str()));
  expect_content(loader);
}

TEST_F(DataLoaders, ALargePartOfAFileIsAlignedAndOutlastsAWriter) {
  std::string whole(1'300'000, 0);
  for (size_t i = 0; i < whole.size(); ++i) whole[i] = static_cast<char>(i % 251);
  constexpr size_t kPart = 1'100'000;
  for (const size_t offset : {4, 64, 65536, 65536 + 192}) {
    std::ofstream(path_, std::ios::binary) << whole;
    std::FILE* const file = std::fopen(path_.c_str(), "rb");
    MmapLoader loader = must(MmapLoader::of(must(File::open(FilePart{fileno(file), offset, kPart}))));
    std::fclose(file);
    ASSERT_EQ(loader.size(), kPart);
    const Bytes part = must(loader.load(0, kPart, SegmentKind::Constant));
    EXPECT_TRUE(is_aligned(part.data(), 64)) << offset;
    EXPECT_EQ(std::memcmp(part.data(), whole.data() + offset, kPart), 0) << offset;
    std::ofstream(path_, std::ios::binary) << "something else";
    must(loader.check());
    EXPECT_EQ(std::memcmp(part.data(), whole.data() + offset, kPart), 0) << offset;
  }
}

TEST_F(DataLoaders, File) {
  FileLoader loader = must(FileLoader::open(path_.c_str()));
  expect_content(loader);
}

TEST_F(DataLoaders, AFileThatShrinksIsAnError) {
  FileLoader loader = must(FileLoader::open(path_.c_str()));
  std::filesystem::resize_file(path_, 10);
  EXPECT_FAILURE(loader.load(0, 100, SegmentKind::Program), AccessFailed, "now ends before byte 10");
}

TEST_F(DataLoaders, OnlyRegularFilesOpen) {
  EXPECT_FAILURE(MmapLoader::open((path_ + " that are absent").c_str()), NotFound, "No such file");
  EXPECT_FAILURE(FileLoader::open(testing::TempDir().c_str()), AccessFailed, "a directory");
}

}  // namespace
}  // namespace rushlight::test
