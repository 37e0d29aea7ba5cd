#include "checker/memory/region_tree.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/dcheck.h"
#include "geometry/axes.h"

namespace racecheck::checker {
namespace {

using Entry = TreeNode::Entry;

uint64_t Clamp(geometry::Address address) {
  return static_cast<uint64_t>(std::clamp<geometry::Address>(address, 1, UINT64_MAX));
}

// A width of a whole pitch stands for any column.
Columns ColumnsAt(const geometry::Region& region, uint64_t pitch) {
  geometry::Address width = region.run_bytes;
  for (const geometry::Axis& axis : region.axes) {
    if (axis.stride_bytes != pitch)
      width += geometry::Address{axis.count - 1} * (axis.stride_bytes % pitch);
  }
  const uint64_t begin = geometry::Residue(region.start, pitch);
  return {pitch, begin, begin + static_cast<uint64_t>(std::min<geometry::Address>(width, pitch))};
}

Columns OwnColumns(const geometry::Region& region) {
  uint64_t pitch = 0;
  for (const geometry::Axis& axis : region.axes) pitch = std::gcd(pitch, axis.stride_bytes);
  return region.run_bytes < pitch ? ColumnsAt(region, pitch) : Columns{};
}

// `pitch` divides that of the columns.
Columns Reduced(const Columns& columns, uint64_t pitch) {
  const uint64_t begin = columns.begin % pitch;
  return {pitch, begin, begin + std::min(columns.end - columns.begin, pitch)};
}

void Widen(Columns& columns, Columns other) {
  if (columns.pitch_bytes != other.pitch_bytes) {
    if (columns.pitch_bytes == 0 || other.pitch_bytes == 0) {
      columns = {};
      return;
    }
    const uint64_t pitch = std::gcd(columns.pitch_bytes, other.pitch_bytes);
    columns = Reduced(columns, pitch);
    other = Reduced(other, pitch);
    if (columns.end - columns.begin == pitch) columns.pitch_bytes = 0;
  }
  columns.begin = std::min(columns.begin, other.begin);
  columns.end = std::max(columns.end, other.end);
}

void Widen(Extent& extent, const Extent& other) {
  extent.first = std::min(extent.first, other.first);
  extent.last = std::max(extent.last, other.last);
  extent.last_marked = std::max(extent.last_marked, other.last_marked);
  extent.label = MixLabels(extent.label, other.label);
  Widen(extent.columns, other.columns);
}

Entry EntryFor(TreeNode& node) {
  Entry entry{.extent = node.entries.front().extent, .child = &node};
  for (const Entry& each : node.entries) Widen(entry.extent, each.extent);
  return entry;
}

Entry& EntryOf(const TreeCell& cell) {
  DCHECK(cell.leaf != nullptr);
  return *std::ranges::find(cell.leaf->entries, &cell, [](const Entry& e) { return e.cell; });
}

std::vector<Entry>::iterator EntryInParent(const TreeNode& node) {
  return std::ranges::find(node.parent->entries, &node, [](const Entry& e) { return e.child; });
}

// How many entries start at or before `first`. Most regions are added at the end.
size_t CountUpTo(const TreeNode& node, uint64_t first) {
  size_t count = node.entries.size();
  while (count > 0 && node.entries[count - 1].extent.first > first) --count;
  return count;
}

}  // namespace

Extent Extent::Of(const geometry::Region& region) {
  return {
      .first = Clamp(region.start), .last = Clamp(region.end() - 1), .columns = OwnColumns(region)};
}

bool RegionQuery::MeetsAtOtherPitch(const Columns& columns) {
  const uint64_t pitch = columns.pitch_bytes;
  if (own_.pitch_bytes != pitch) {
    own_ = ColumnsAt(region_, pitch);
    own_at_common_pitch_ = ColumnsAt(region_, std::gcd(pitch, extent_.columns.pitch_bytes));
  }
  const uint64_t common = own_at_common_pitch_.pitch_bytes;
  return Meet(own_, columns) &&
         (common == pitch || Meet(own_at_common_pitch_, Reduced(columns, common)));
}

TreeNode& RegionTree::NewNode(bool is_leaf) {
  if (spare_nodes_.empty())
    spare_nodes_.push_back(nodes_.emplace_back(std::make_unique<TreeNode>()).get());
  TreeNode& node = *spare_nodes_.back();
  spare_nodes_.pop_back();
  node.is_leaf = is_leaf;
  node.parent = nullptr;
  node.DropNotes();
  return node;
}

void RegionTree::Insert(TreeCell& cell, const Extent& extent) {
  DCHECK(cell.leaf == nullptr && extent.first <= extent.last && max_entries_ >= 2);
  if (root_ == nullptr) root_ = &NewNode(/*is_leaf=*/true);
  TreeNode* node = root_;
  bool is_last = true;
  while (true) {
    node->DropNotes();
    node->swept = false;
    const size_t before = CountUpTo(*node, extent.first);
    is_last &= before == node->entries.size();
    if (node->is_leaf) {
      node->entries.insert(node->entries.begin() + static_cast<ptrdiff_t>(before),
                           {.extent = extent, .cell = &cell});
      break;
    }
    Entry& entry = node->entries[std::max<size_t>(before, 1) - 1];
    Widen(entry.extent, extent);
    node = entry.child;
  }
  cell.leaf = node;
  // Regions that come in order leave full nodes behind them.
  for (; node->entries.size() > max_entries_; node = node->parent) {
    Split(*node, is_last ? max_entries_ : node->entries.size() / 2);
  }
}

// Nodes are not merged, so the tree stays as deep as it ever was.
void RegionTree::Remove(TreeCell& cell) {
  TreeNode* node = cell.leaf;
  node->entries.erase(node->entries.begin() + (&EntryOf(cell) - node->entries.data()));
  cell.leaf = nullptr;
  for (; node->parent != nullptr; node = node->parent) {
    if (node->entries.empty()) {
      node->parent->entries.erase(EntryInParent(*node));
      spare_nodes_.push_back(node);
    } else {
      *EntryInParent(*node) = EntryFor(*node);
    }
  }
  if (node->entries.empty()) spare_nodes_.push_back(std::exchange(root_, nullptr));
}

void RegionTree::Split(TreeNode& node, size_t kept) {
  DCHECK(kept > 0 && kept < node.entries.size());
  if (node.parent == nullptr) {
    root_ = node.parent = &NewNode(/*is_leaf=*/false);
    root_->entries.push_back({.child = &node});
  }
  TreeNode& next = NewNode(node.is_leaf);
  next.parent = node.parent;
  next.entries.reserve(max_entries_ + 1);  // It holds one too many until it is split.
  next.entries.assign(node.entries.begin() + static_cast<ptrdiff_t>(kept), node.entries.end());
  node.entries.resize(kept);
  for (const Entry& entry : next.entries) {
    (next.is_leaf ? entry.cell->leaf : entry.child->parent) = &next;
  }
  const auto place = EntryInParent(node);
  *place = EntryFor(node);
  node.parent->entries.insert(place + 1, EntryFor(next));
}

void RegionTree::AddLabel(TreeCell& cell, uint64_t label, bool marks) {
  Extent* extent = &EntryOf(cell).extent;
  const uint64_t last_marked = marks ? extent->last : 0;
  for (TreeNode* node = cell.leaf; node != nullptr; node = node->parent) {
    node->DropNotes();
    if (extent == nullptr) continue;
    const uint64_t mixed = MixLabels(extent->label, label);
    const bool changes = mixed != extent->label || last_marked > extent->last_marked;
    extent->label = mixed;
    extent->last_marked = std::max(extent->last_marked, last_marked);
    extent = changes && node->parent != nullptr ? &EntryInParent(*node)->extent : nullptr;
  }
}

void RegionTree::SetLabel(TreeCell& cell, uint64_t label) {
  uint64_t* own = &EntryOf(cell).extent.label;
  for (TreeNode* node = cell.leaf; node != nullptr; node = node->parent) {
    node->DropNotes();
    if (own == nullptr) continue;
    const bool changes = std::exchange(*own, label) != label;
    own = changes && node->parent != nullptr ? &EntryInParent(*node)->extent.label : nullptr;
    if (own == nullptr) continue;
    for (const Entry& entry : node->entries) label = MixLabels(label, entry.extent.label);
  }
}

}  // namespace racecheck::checker
