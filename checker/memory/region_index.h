// The distinct regions of one space, in a treap ordered by start address.
//
// Each subtree knows where its last byte is and, if its regions share a pitch, which columns they
// use. So finding the regions that overlap one costs O(log n + overlaps), for side-by-side columns
// too. Interleaved regions with many different pitches are each tested.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "checker/geometry/overlap.h"
#include "checker/geometry/region.h"

namespace racecheck::checker {

// True only if `outer` has every byte of `inner`, and for the shapes that recur.
inline bool PlainlyContains(const Region& outer, const Region& inner) {
  if (inner.start < outer.start) return false;
  if (outer.axes.empty()) return inner.end() <= outer.start + outer.run_bytes;
  return outer.axes == inner.axes && inner.start + inner.run_bytes <= outer.start + outer.run_bytes;
}

// Addresses that, modulo the pitch, lie in [begin, end). `end` may pass the pitch and wrap round.
struct Columns {
  uint64_t pitch_bytes = 0;  // 0: any address.
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct IndexNode {
  // A label is whatever the index's owner wants to skip subtrees by.
  static constexpr uint64_t kNoLabel = 0;
  static constexpr uint64_t kMixedLabels = UINT64_MAX;
  static constexpr Address kNoEnd = -(Address{1} << 100);

  static uint64_t Mix(uint64_t a, uint64_t b) {
    if (a == kNoLabel || a == b) return b;
    return b == kNoLabel ? a : kMixedLabels;
  }

  void AddLabel(uint64_t added);
  void SetLabel(uint64_t only);
  // Lets a search that wants only marked regions pass over the others.
  void Mark();

  Region region;
  Address end = 0;
  Address subtree_end = 0;
  Address subtree_marked_end = kNoEnd;
  IndexNode* left = nullptr;
  IndexNode* right = nullptr;
  IndexNode* parent = nullptr;
  Columns columns;
  Columns subtree_columns;
  uint64_t label = kNoLabel;
  uint64_t subtree_label = kNoLabel;
  uint32_t priority = 0;
  bool marked = false;
};

class RegionQuery {
 public:
  explicit RegionQuery(const Region& region) : region_(region), end_(region.end()) {}

  bool MayOverlapSubtree(const IndexNode& node) {
    return node.subtree_end > region_.start && MayUse(node.subtree_columns);
  }
  bool MayOverlapMarked(const IndexNode& node) const {
    return node.subtree_marked_end > region_.start;
  }
  // If so, it ends before the node's right subtree too.
  bool EndsBefore(const IndexNode& node) const { return end_ <= node.region.start; }
  ByteSearch SharedByte(const IndexNode& node) {
    if (node.end <= region_.start || !MayUse(node.columns)) return {};
    return FindSharedByte(region_, node.region);
  }

 private:
  bool MayUse(const Columns& columns) { return columns.pitch_bytes == 0 || Meets(columns); }
  bool Meets(const Columns& columns);

  const Region& region_;
  Address end_;
  Columns own_;  // At the pitch last asked about.
};

class RegionTree {
 public:
  IndexNode* root() const { return root_; }

  // The node with this region, or else the one that it would hang from.
  std::pair<IndexNode*, bool> Find(const Region& region) const;
  void Insert(IndexNode& node, IndexNode* parent);

 private:
  void RotateUp(IndexNode& node);

  IndexNode* root_ = nullptr;
  uint64_t inserted_ = 0;
};

// Cell derives from IndexNode.
template <class Cell>
class RegionIndex {
 public:
  Cell* root() const { return static_cast<Cell*>(tree_.root()); }
  // In order of creation.
  const std::vector<std::unique_ptr<Cell>>& cells() const { return cells_; }

  // Before a cell is added, `reshaping` is called with each cell whose subtree may change.
  template <class Reshaping>
  std::pair<Cell*, bool> FindOrAdd(const Region& region, Reshaping reshaping) {
    const auto [node, found] = tree_.Find(region);
    if (found) return {static_cast<Cell*>(node), false};
    for (IndexNode* above = node; above != nullptr; above = above->parent) {
      reshaping(static_cast<Cell&>(*above));
    }
    Cell& cell = *cells_.emplace_back(std::make_unique<Cell>());
    cell.region = region;
    tree_.Insert(cell, node);
    return {&cell, true};
  }
  Cell& FindOrAdd(const Region& region) {
    return *FindOrAdd(region, [](Cell&) {}).first;
  }

  // Calls `visit(cell, shared_byte)`, until it returns false, for each cell that does or may
  // overlap `region`, except in subtrees whose label `skip` accepts.
  template <class Skip, class Visit>
  void ForEachOverlap(const Region& region, Skip skip, Visit visit) const {
    RegionQuery query(region);
    Walk(tree_.root(), query, skip, visit);
  }
  template <class Visit>
  void ForEachOverlap(const Region& region, Visit visit) const {
    ForEachOverlap(region, [](uint64_t) { return false; }, visit);
  }

 private:
  template <class Skip, class Visit>
  static bool Walk(IndexNode* node, RegionQuery& query, Skip& skip, Visit& visit) {
    for (; node != nullptr; node = node->right) {
      if (!query.MayOverlapSubtree(*node) || skip(node->subtree_label)) break;
      if (!Walk(node->left, query, skip, visit)) return false;
      if (query.EndsBefore(*node)) break;
      if (skip(node->label)) continue;
      const ByteSearch shared = query.SharedByte(*node);
      if (shared.outcome == ByteSearch::Outcome::kNone) continue;
      if (!visit(static_cast<Cell&>(*node), shared)) return false;
    }
    return true;
  }

  RegionTree tree_;
  std::vector<std::unique_ptr<Cell>> cells_;
};

}  // namespace racecheck::checker
