#include "runtime/generation/page_tree.h"

#include <algorithm>
#include <utility>

namespace rushlight::generation {
namespace {

constexpr size_t kMostSpare = 4;
constexpr Reach kEachReach[] = {kWhole, kWindow};

size_t pages_for(size_t tokens) { return tokens / kPageTokens + (tokens % kPageTokens != 0 ? 1 : 0); }

}  // namespace

Result<bool> PageTree::open(Path& path, size_t length, Identity identity) {
  const Match match = longest_match(length - 1, identity);
  path.window_start = window_start(match.length);
  for (const Place node : match.nodes) hold(path, node);

  // The sequence writes to its last node, so it can take one over only if nothing there is lost or shared.
  const size_t tail = match.length % kPageTokens;
  const bool copies = tail != 0 && (match.nodes.back()->count != tail || match.nodes.back()->holders[kWhole] > 1);
  size_t held = 0;
  for (const Place node : path.nodes) held += bytes_of(*node);
  if (bytes_for(length) > held + (sizes_.capacity - used_bytes_)) {
    close(path);
    return false;
  }
  path.length = match.length;
  if (!copies) return true;

  const Place source = path.nodes.back();
  Path borrowed;
  borrowed.nodes = {source};
  path.nodes.pop_back();
  for (std::vector<std::byte*>& pages : path.pages) pages.pop_back();
  const Result<bool> added = add_node(*source->siblings, path);
  if (added.ok() && *added) {
    Node& copy = *path.nodes.back();
    copy.tokens = source->tokens;
    copy.count = tail;
    for (const Reach reach : kEachReach) {
      std::copy_n(source->pages[reach].bytes().data(), sizes_.page_bytes[reach], copy.pages[reach].bytes().data());
    }
  }
  let_go(borrowed);
  if (!added.ok() || !*added) close(path);
  return added;
}

PageTree::Match PageTree::longest_match(size_t length, Identity identity) const {
  struct Visit {
    Place node;
    size_t intact_from;  // The position from which the nodes above it all have their window's pages.
  };
  std::vector<Visit> pending;
  pending.reserve(roots_.size());
  for (const Place root : roots_) pending.push_back({root, 0});
  Match best;
  std::vector<Place> nodes;
  size_t agreed = 0;  // How many of `nodes` are also the first of `best`.
  while (!pending.empty()) {
    auto [node, intact_from] = pending.back();
    pending.pop_back();
    const size_t first = node->depth * kPageTokens;
    size_t end = first;
    while (end < std::min(first + node->count, length) && node->tokens[end - first] == identity(end)) ++end;
    if (end == first) continue;
    nodes.resize(node->depth);
    agreed = std::min(agreed, nodes.size());
    nodes.push_back(node);
    if (node->pages[kWindow].bytes().size() < sizes_.page_bytes[kWindow]) intact_from = first + kPageTokens;
    if (end > best.length && (intact_from == 0 || intact_from + sizes_.window <= end + 1)) {
      best.nodes.resize(agreed);
      best.nodes.insert(best.nodes.end(), nodes.begin() + static_cast<ptrdiff_t>(agreed), nodes.end());
      best.length = end;
      agreed = nodes.size();
    }
    if (end < first + kPageTokens) continue;
    for (const Place child : node->children) pending.push_back({child, intact_from});
  }
  return best;
}

Result<bool> PageTree::grow(Path& path, size_t length) {
  while (path.nodes.size() < pages_for(length)) {
    RL_ASSIGN(const bool added, add_node(path.nodes.empty() ? roots_ : path.nodes.back()->children, path));
    if (!added) return false;
  }
  return true;
}

void PageTree::commit(Path& path, size_t length, Identity identity) {
  for (; path.length < length; ++path.length) {
    Node& node = *path.nodes[path.length / kPageTokens];
    node.tokens[node.count++] = identity(path.length);
  }
  for (; path.window_start < window_start(length); ++path.window_start) {
    Node& node = *path.nodes[path.window_start];
    --node.holders[kWindow];
    drop_unheld_window(node);
  }
}

void PageTree::close(Path& path) {
  while (!path.nodes.empty()) let_go(path);
  path = {};
  while (kept_bytes_ > sizes_.most_kept) evict_oldest();
}

// The most that a path needs on its way to that length, with a node for the copy of a shared one.
uint64_t PageTree::bytes_for(size_t length) const {
  const size_t nodes = pages_for(length) + 1;
  return uint64_t{nodes} * sizes_.page_bytes[kWhole] +
         std::min<uint64_t>(nodes, pages_for(sizes_.window + sizes_.chunk) + 3) * sizes_.page_bytes[kWindow];
}

// One page more than the next token sees is held, since the next turn of a chat may spell the last tokens otherwise.
size_t PageTree::window_start(size_t length) const {
  return (length - std::min(length, sizes_.window + kPageTokens - 1)) / kPageTokens;
}

size_t PageTree::bytes_of(const Node& node) const {
  return sizes_.page_bytes[kWhole] + node.pages[kWindow].bytes().size();
}

void PageTree::hold(Path& path, Place node) {
  if (node->holders[kWhole]++ == 0) {
    held_.splice(held_.end(), kept_, node);
    kept_bytes_ -= bytes_of(*node);
    used_bytes_ += bytes_of(*node);
  }
  if (path.nodes.size() >= path.window_start) ++node->holders[kWindow];
  drop_unheld_window(*node);
  path.nodes.push_back(node);
  for (const Reach reach : kEachReach) path.pages[reach].push_back(node->pages[reach].bytes().data());
}

// Of the last node.
void PageTree::let_go(Path& path) {
  const Place node = path.nodes.back();
  path.nodes.pop_back();
  if (path.nodes.size() >= path.window_start) --node->holders[kWindow];
  if (--node->holders[kWhole] > 0) return drop_unheld_window(*node);
  used_bytes_ -= bytes_of(*node);
  // One that has left the window of a model with no other layers serves only as the way to its children.
  if (node->count == 0 || (bytes_of(*node) == 0 && node->children.empty())) return remove(held_, node);
  kept_bytes_ += bytes_of(*node);
  kept_.splice(kept_.end(), held_, node);
}

void PageTree::drop_unheld_window(Node& node) {
  if (node.holders[kWindow] > 0) return;
  used_bytes_ -= node.pages[kWindow].bytes().size();
  free_page(node, kWindow);
}

Result<bool> PageTree::add_node(std::vector<Place>& siblings, Path& path) {
  const size_t bytes = sizes_.page_bytes[kWhole] + sizes_.page_bytes[kWindow];
  if (bytes > sizes_.capacity - used_bytes_) return false;
  while (used_bytes_ + kept_bytes_ + bytes > sizes_.capacity) evict_oldest();
  Node node;
  node.siblings = &siblings;
  node.depth = path.nodes.size();
  for (const Reach reach : kEachReach) {
    if (spare_[reach].empty()) {
      RL_ASSIGN(node.pages[reach], Mapping::zeroed(sizes_.page_bytes[reach], Usage::Sparse));
    } else {
      node.pages[reach] = std::move(spare_[reach].back());
      spare_[reach].pop_back();
    }
  }
  kept_bytes_ += bytes;
  siblings.push_back(kept_.insert(kept_.end(), std::move(node)));
  hold(path, siblings.back());
  return true;
}

// The nodes that then lead nowhere, and hold nothing, go with it.
void PageTree::evict_oldest() {
  do {
    kept_bytes_ -= bytes_of(kept_.front());
    remove(kept_, kept_.begin());
  } while (!kept_.empty() && bytes_of(kept_.front()) == 0);
}

void PageTree::remove(std::list<Node>& list, Place node) {
  for (const Reach reach : kEachReach) free_page(*node, reach);
  node->siblings->erase(std::find(node->siblings->begin(), node->siblings->end(), node));
  list.erase(node);
}

void PageTree::free_page(Node& node, Reach reach) {
  Mapping page = std::move(node.pages[reach]);
  if (!page.bytes().empty() && spare_[reach].size() < kMostSpare) spare_[reach].push_back(std::move(page));
}

}  // namespace rushlight::generation
