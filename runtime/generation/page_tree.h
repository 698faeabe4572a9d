#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "runtime/compute/attention/pages.h"
#include "runtime/core/function_ref.h"
#include "runtime/platform/mapping.h"

namespace rushlight::generation {

inline constexpr size_t kPageTokens = compute::kPageTokens;

// Layers that see every token have one page for each run of kPageTokens, and those with a window another.
enum Reach : uint8_t { kWhole, kWindow, kReaches };

// The pages of all sequences, as a tree in which those that start alike share their first nodes. A node that no
// sequence holds is kept for later ones, until its memory is needed.
class PageTree {
  struct Node;
  using Place = std::list<Node>::iterator;

 public:
  struct Sizes {
    std::array<size_t, kReaches> page_bytes = {};
    size_t window = 0;
    size_t chunk = 0;      // The most tokens that a sequence adds at once.
    size_t capacity = 0;   // In bytes,
    size_t most_kept = 0;  // as is this.
  };

  // The nodes that one sequence holds.
  struct Path {
    std::vector<Place> nodes;
    std::array<std::vector<std::byte*>, kReaches> pages;  // Each node's memory.
    size_t window_start = 0;                              // The nodes before this have left the window.
    size_t length = 0;                                    // How many tokens are in place.
  };

  // What tells one token from another, at a position.
  using Identity = FunctionRef<uint64_t(size_t position)>;

  explicit PageTree(const Sizes& sizes) : sizes_(sizes) {}

  // Makes an empty path hold the longest known start of `length` tokens, short of the last. Returns false, and holds
  // nothing, if the others won't fit.
  Result<bool> open(Path& path, size_t length, Identity identity);
  // Whether so many tokens would fit if no other path were open.
  bool could_hold(size_t length) const { return bytes_for(length) <= sizes_.capacity; }
  // Makes room for `length` tokens, or returns false.
  Result<bool> grow(Path& path, size_t length);
  // Notes that the first `length` tokens are in place, and frees the pages that have left the window.
  void commit(Path& path, size_t length, Identity identity);
  void close(Path& path);

  size_t used_bytes() const { return used_bytes_; }
  size_t kept_bytes() const { return kept_bytes_; }

 private:
  struct Node {
    std::vector<Place>* siblings = nullptr;  // Its parent's children.
    std::vector<Place> children;
    size_t depth = 0;
    std::array<uint64_t, kPageTokens> tokens = {};
    size_t count = 0;
    std::array<Mapping, kReaches> pages;
    std::array<int, kReaches> holders = {};
  };

  struct Match {
    std::vector<Place> nodes;
    size_t length = 0;
  };

  Match longest_match(size_t length, Identity identity) const;
  uint64_t bytes_for(size_t length) const;
  size_t window_start(size_t length) const;
  size_t bytes_of(const Node& node) const;
  void hold(Path& path, Place node);
  void let_go(Path& path);
  void drop_unheld_window(Node& node);
  Result<bool> add_node(std::vector<Place>& siblings, Path& path);
  void evict_oldest();
  void remove(std::list<Node>& list, Place node);
  void free_page(Node& node, Reach reach);

  Sizes sizes_;
  std::vector<Place> roots_;
  std::list<Node> held_;
  // Oldest first. A node is let go of after its children, so the first is always a leaf.
  std::list<Node> kept_;
  size_t used_bytes_ = 0;
  size_t kept_bytes_ = 0;
  // A few freed pages, which save the system's work on new ones.
  std::array<std::vector<Mapping>, kReaches> spare_;
};

}  // namespace rushlight::generation
