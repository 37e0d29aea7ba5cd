// Finds the regions of one space that overlap another: a B-tree in order of start address.
//
// Each entry knows where the last byte beneath it is and, if those regions share a pitch, which
// columns they use. So a search costs O(log n + overlaps), for side-by-side columns too.
// Regions with different pitches are compared at their greatest common one, and where that tells
// nothing each is tested.
//
// Take the 64-byte columns of a matrix whose rows are 1,024 bytes. Each spans nearly the whole
// matrix, so first and last bytes exclude none. But an entry above the first eight columns has the
// pitch 1,024 and the columns [0, 512), so a search for the column [640, 704) passes over all
// eight.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "checker/options.h"
#include "checker/order/order.h"
#include "geometry/overlap_cache.h"
#include "geometry/region.h"

namespace racecheck::checker {

// Whatever the tree's owner wants to skip regions by.
inline constexpr uint64_t kNoLabel = 0;
inline constexpr uint64_t kMixedLabels = UINT64_MAX;

inline uint64_t MixLabels(uint64_t a, uint64_t b) {
  if (a == kNoLabel || a == b) return b;
  return b == kNoLabel ? a : kMixedLabels;
}

// Addresses that, modulo the pitch, lie in [begin, end). `end` may pass the pitch and wrap round.
struct Columns {
  uint64_t pitch_bytes = 0;  // 0: any address.
  uint64_t begin = 0;
  uint64_t end = 0;
};

// What is known of some regions without a look at them. Addresses are clamped to [1, 2^64), which
// keeps every overlap.
struct Extent {
  static Extent Of(const geometry::Region& region);

  uint64_t first = 0;
  uint64_t last = 0;
  uint64_t last_marked = 0;  // 0 if no region is marked.
  uint64_t label = kNoLabel;
  Columns columns;
};

struct TreeNode;

struct TreeCell {
  [[no_unique_address]] geometry::Region region;
  TreeNode* leaf = nullptr;  // Null while it is in no tree.
};

struct TreeNode {
  struct Entry {
    Extent extent;
    union {
      TreeCell* cell;  // In a leaf.
      TreeNode* child;
    };
  };
  // The owner's: it stands for the writes, and perhaps the reads, of all the cells beneath. The
  // tree drops it when a cell is added or relabelled there.
  struct Summary {
    UpperBound bound;
    bool has_reads = false;
    uint64_t label = kNoLabel;
  };

  // The owner's too, and dropped likewise. See RegionTree::AllAuthors.
  struct Authors {
    static constexpr size_t kMost = 16;

    void Add(uint64_t author) {
      if (!too_many() && std::ranges::find(list, author) == list.end()) list.push_back(author);
    }
    bool too_many() const { return list.size() > kMost; }

    absl::InlinedVector<uint64_t, 3> list;
  };

  void DropNotes() {
    summaries = {};
    authors.reset();
  }

  bool is_leaf = true;
  bool swept = false;          // The owner's too. The tree clears it when a cell is added beneath.
  std::vector<Entry> entries;  // In order of `first`.
  TreeNode* parent = nullptr;
  // For other accesses, and for host accesses.
  std::array<std::unique_ptr<Summary>, 2> summaries;
  std::unique_ptr<Authors> authors;
};

class RegionQuery {
 public:
  RegionQuery(const geometry::Region& region, geometry::OverlapCache& overlaps)
      : region_(region), overlaps_(overlaps), extent_(Extent::Of(region)) {}

  const Extent& extent() const { return extent_; }

  // If so, it ends before the node's later entries too.
  bool EndsBefore(const Extent& other) const { return extent_.last < other.first; }
  bool MayOverlap(const Extent& other) {
    return other.last >= extent_.first && (other.columns.pitch_bytes == 0 || Meets(other.columns));
  }
  // Whether `other` lies between two of its rows. A clamped extent tells nothing.
  bool HasInAGap(const Extent& other) const {
    const Columns& own = extent_.columns;
    if (other.last - other.first >= own.pitch_bytes || other.first == 1 ||
        other.last == UINT64_MAX) {
      return false;
    }
    const uint64_t begin = other.first % own.pitch_bytes;
    return !Meet(own, {own.pitch_bytes, begin, begin + (other.last - other.first + 1)});
  }
  bool Surrounds(const Extent& other) const {
    return extent_.first <= other.first && other.last <= extent_.last;
  }
  bool MayOverlapMarked(const Extent& other) const { return other.last_marked >= extent_.first; }
  // True too if that could not be decided.
  bool Overlaps(const TreeNode::Entry& in_leaf) {
    // A range overlaps whatever starts within it, and the cell is seldom in the cache.
    const uint64_t first = in_leaf.extent.first;
    if (region_.axes.empty() && first > 1 && first < UINT64_MAX && extent_.first <= first &&
        first <= extent_.last) {
      return true;
    }
    return overlaps_.FindSharedByte(region_, in_leaf.cell->region).outcome !=
           geometry::ByteSearch::Outcome::kNone;
  }

 private:
  // Both have one pitch.
  static bool Meet(const Columns& a, const Columns& b) {
    const auto starts_within = [](const Columns& inner, const Columns& outer) {
      return (inner.begin >= outer.begin ? inner.begin : inner.begin + inner.pitch_bytes) <
             outer.end;
    };
    return starts_within(a, b) || starts_within(b, a);
  }
  bool Meets(const Columns& columns) {
    if (extent_.columns.pitch_bytes == columns.pitch_bytes) return Meet(extent_.columns, columns);
    return MeetsAtOtherPitch(columns);
  }
  bool MeetsAtOtherPitch(const Columns& columns);

  const geometry::Region& region_;
  geometry::OverlapCache& overlaps_;
  Extent extent_;
  // At the pitch last asked about, and at the greatest that divides both that and its own.
  Columns own_;
  Columns own_at_common_pitch_;
};

// It does not own its cells, which must not move.
class RegionTree {
 public:
  explicit RegionTree(const Tuning& tuning) : max_entries_(tuning.max_node_entries) {}

  // Null if there is no cell.
  TreeNode* root() const { return root_; }

  // `extent` is that of the cell's region, with its label and mark.
  void Insert(TreeCell& cell, const Extent& extent);
  // Not for a tree with summaries.
  void Remove(TreeCell& cell);
  void Clear() {
    root_ = nullptr;
    nodes_.clear();
    spare_nodes_.clear();
  }

  // A mark lets a search that wants only marked regions pass over the others.
  static void AddLabel(TreeCell& cell, uint64_t label, bool marks = false);
  static void SetLabel(TreeCell& cell, uint64_t label);

  // Whether the cells beneath `node` have few authors, and `test` holds for each. An author is
  // whatever `add(cell, authors)` adds, and a cell that gains one must be relabelled. Unlike a
  // label, this tells several apart, and costs nothing until it is asked for.
  template <class Add, class Test>
  static bool AllAuthors(TreeNode& node, Add add, Test test) {
    const TreeNode::Authors& authors = AuthorsOf(node, add);
    return !authors.too_many() && std::ranges::all_of(authors.list, test);
  }

  // Calls `visit(cell)`, until it returns false, for each cell that does or may overlap the query,
  // except beneath entries for which `skip(label, child)` holds. A leaf's have a null child.
  template <class Skip, class Visit>
  void ForEachOverlap(RegionQuery& query, Skip skip, Visit visit) const {
    if (root_ != nullptr) Walk(*root_, query, skip, visit);
  }

 private:
  template <class Add>
  static const TreeNode::Authors& AuthorsOf(TreeNode& node, Add& add) {
    if (node.authors) return *node.authors;
    node.authors = std::make_unique<TreeNode::Authors>();
    for (const TreeNode::Entry& entry : node.entries) {
      if (node.is_leaf) {
        add(*entry.cell, *node.authors);
        continue;
      }
      for (const uint64_t author : AuthorsOf(*entry.child, add).list) node.authors->Add(author);
    }
    return *node.authors;
  }

  template <class Skip, class Visit>
  static bool Walk(const TreeNode& node, RegionQuery& query, Skip& skip, Visit& visit) {
    for (const TreeNode::Entry& entry : node.entries) {
      if (query.EndsBefore(entry.extent)) return false;
      if (!query.MayOverlap(entry.extent) || query.HasInAGap(entry.extent) ||
          skip(entry.extent.label, node.is_leaf ? nullptr : entry.child))
        continue;
      if (!node.is_leaf) {
        if (!Walk(*entry.child, query, skip, visit)) return false;
        continue;
      }
      if (query.Overlaps(entry) && !visit(*entry.cell)) return false;
    }
    return true;
  }

  TreeNode& NewNode(bool is_leaf);
  void Split(TreeNode& node, size_t kept);

  size_t max_entries_;
  TreeNode* root_ = nullptr;
  std::vector<std::unique_ptr<TreeNode>> nodes_;
  std::vector<TreeNode*> spare_nodes_;
};

}  // namespace racecheck::checker
