#include "runtime/generation/page_tree.h"

#include <cstring>
#include <list>
#include <random>

#include "runtime/tests/support.h"

namespace rushlight::generation {
namespace {

using test::must;

constexpr size_t kPageBytes = kPageTokens * sizeof(uint64_t);
constexpr size_t kChunk = 50;

// Stands in for a sequence. What it leaves in a page for each token is a hash of the tokens up to that.
struct Writer {
  Writer(PageTree& tree, const PageTree::Sizes& sizes, std::vector<uint64_t> tokens)
      : tree(tree), sizes(sizes), tokens(std::move(tokens)) {}
  ~Writer() { tree.close(path); }

  bool open() {
    return must(tree.open(path, tokens.size(), [&](size_t position) { return tokens[position]; }));
  }

  uint64_t* slot(Reach reach, size_t position) const {
    return reinterpret_cast<uint64_t*>(path.pages[reach][position / kPageTokens]) + position % kPageTokens;
  }

  bool write(size_t count) {
    const size_t start = path.length, end = std::min(start + count, tokens.size());
    if (!must(tree.grow(path, end))) return false;
    uint64_t hash = 1;
    for (size_t i = 0; i < end; ++i) {
      hash = hash * 1000003 + tokens[i];
      for (const Reach reach : {kWhole, kWindow}) {
        if (sizes.page_bytes[reach] == 0 || (reach == kWindow && i + sizes.window <= start)) continue;
        if (i >= start) *slot(reach, i) = hash;
        EXPECT_EQ(*slot(reach, i), hash) << "position " << i;
      }
    }
    tree.commit(path, end, [&](size_t position) { return tokens[position]; });
    return true;
  }

  // Returns how many tokens were reused.
  size_t run() {
    EXPECT_TRUE(open());
    const size_t reused = path.length;
    while (path.length < tokens.size() && write(kChunk)) continue;
    EXPECT_EQ(path.length, tokens.size());
    return reused;
  }

  PageTree& tree;
  PageTree::Sizes sizes;
  std::vector<uint64_t> tokens;
  PageTree::Path path;
};

std::vector<uint64_t> tokens_of(size_t shared, size_t own, uint64_t mark) {
  std::vector<uint64_t> tokens(shared, 0);
  tokens.resize(shared + own, mark);
  return tokens;
}

TEST(PageTree, ReusesEveryTokenOfACommonStart) {
  const PageTree::Sizes sizes = {{kPageBytes, 0}, 0, kChunk, 100 * kPageBytes, 100 * kPageBytes};
  PageTree tree(sizes);
  Writer first(tree, sizes, tokens_of(100, 20, 1));
  EXPECT_EQ(first.run(), 0);
  EXPECT_EQ(Writer(tree, sizes, tokens_of(100, 20, 1)).run(), 119);
  EXPECT_EQ(Writer(tree, sizes, tokens_of(64, 9, 2)).run(), 64);
  Writer second(tree, sizes, tokens_of(100, 20, 3));
  EXPECT_EQ(second.run(), 100);
  EXPECT_EQ(tree.used_bytes(), 5 * kPageBytes);
}

TEST(PageTree, AWindowHoldsOnlyItsOwnPages) {
  const PageTree::Sizes sizes = {{0, kPageBytes}, 40, kChunk, 8 * kPageBytes, 8 * kPageBytes};
  PageTree tree(sizes);
  {
    Writer writer(tree, sizes, tokens_of(0, 3200, 1));
    writer.run();
    EXPECT_EQ(tree.used_bytes(), 3 * kPageBytes);
  }
  EXPECT_EQ(Writer(tree, sizes, tokens_of(0, 3230, 1)).run(), 3200);
  EXPECT_EQ(Writer(tree, sizes, tokens_of(0, 500, 1)).run(), 0);
}

TEST(PageTree, KeepsTheLatestWithinItsShare) {
  const PageTree::Sizes sizes = {{kPageBytes, 0}, 0, kChunk, 100 * kPageBytes, 5 * kPageBytes};
  PageTree tree(sizes);
  for (const uint64_t mark : {1, 2}) Writer(tree, sizes, tokens_of(0, 128, mark)).run();
  EXPECT_EQ(tree.kept_bytes(), 5 * kPageBytes);
  EXPECT_EQ(Writer(tree, sizes, tokens_of(0, 128, 1)).run(), 32);
}

TEST(PageTree, AnyOrderOfWorkFindsTheRightPages) {
  std::mt19937 random(0);
  for (const size_t window : {0, 1, 5, 33, 70}) {
    for (const size_t whole : {kPageBytes, window == 0 ? kPageBytes : 0}) {
      const PageTree::Sizes sizes = {
          {whole, window == 0 ? 0 : kPageBytes}, window, kChunk, 30 * kPageBytes, 12 * kPageBytes};
      PageTree tree(sizes);
      std::list<Writer> writers;
      size_t reused = 0, refused = 0;
      for (int turn = 0; turn < 3000 && !HasFailure(); ++turn) {
        if (writers.empty() || random() % 3 == 0) {
          Writer& writer =
              writers.emplace_back(tree, sizes, tokens_of(random() % 5 * 27, 1 + random() % 90, random() % 3));
          const bool fits = writer.open();
          reused += writer.path.length;
          refused += fits ? 0 : 1;
          if (!fits) writers.pop_back();
        } else {
          const auto writer = std::next(writers.begin(), static_cast<ptrdiff_t>(random() % writers.size()));
          if (random() % 3 == 0 || !writer->write(1 + random() % kChunk)) writers.erase(writer);
        }
        EXPECT_LE(tree.used_bytes() + tree.kept_bytes(), sizes.capacity);
      }
      EXPECT_GT(reused, 0);
      EXPECT_GT(refused, 0);
      writers.clear();
      EXPECT_EQ(tree.used_bytes(), 0);
      EXPECT_LE(tree.kept_bytes(), sizes.most_kept);
    }
  }
}

}  // namespace
}  // namespace rushlight::generation
