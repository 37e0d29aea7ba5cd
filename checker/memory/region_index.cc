#include "checker/memory/region_index.h"

#include <algorithm>
#include <compare>
#include <numeric>

namespace racecheck::checker {
namespace {

uint64_t Residue(Address address, uint64_t pitch) {
  const Address residue = address % pitch;
  return static_cast<uint64_t>(residue < 0 ? residue + pitch : residue);
}

// A width of a whole pitch stands for any column.
Columns ColumnsAt(const Region& region, uint64_t pitch) {
  Address width = region.run_bytes;
  for (const Axis& axis : region.axes)
    width += Address{axis.count - 1} * (axis.stride_bytes % pitch);
  const uint64_t begin = Residue(region.start, pitch);
  return {pitch, begin, begin + static_cast<uint64_t>(std::min<Address>(width, pitch))};
}

Columns OwnColumns(const Region& region) {
  uint64_t pitch = 0;
  for (const Axis& axis : region.axes) pitch = std::gcd(pitch, axis.stride_bytes);
  return region.run_bytes < pitch ? ColumnsAt(region, pitch) : Columns{};
}

Columns Hull(const Columns& a, const Columns& b) {
  if (a.pitch_bytes != b.pitch_bytes) return {};
  return {a.pitch_bytes, std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

void Summarize(IndexNode& node) {
  node.subtree_end = node.end;
  node.subtree_marked_end = node.marked ? node.end : IndexNode::kNoEnd;
  node.subtree_columns = node.columns;
  node.subtree_label = node.label;
  for (const IndexNode* child : {node.left, node.right}) {
    if (child == nullptr) continue;
    node.subtree_end = std::max(node.subtree_end, child->subtree_end);
    node.subtree_columns = Hull(node.subtree_columns, child->subtree_columns);
    node.subtree_marked_end = std::max(node.subtree_marked_end, child->subtree_marked_end);
    node.subtree_label = IndexNode::Mix(node.subtree_label, child->subtree_label);
  }
}

std::strong_ordering Compare(const Region& a, const Region& b) {
  if (a.start != b.start) return a.start <=> b.start;
  if (a.run_bytes != b.run_bytes) return a.run_bytes <=> b.run_bytes;
  return std::lexicographical_compare_three_way(
      a.axes.begin(), a.axes.end(), b.axes.begin(), b.axes.end(), [](const Axis& x, const Axis& y) {
        return std::pair(x.stride_bytes, x.count) <=> std::pair(y.stride_bytes, y.count);
      });
}

// Scrambles a counter, so that the tree is balanced and yet the same on every run.
uint32_t Priority(uint64_t count) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t bits = count * kGoldenRatio;
  bits = (bits ^ bits >> 32) * kGoldenRatio;
  return static_cast<uint32_t>(bits >> 32);
}

}  // namespace

void IndexNode::AddLabel(uint64_t added) {
  label = Mix(label, added);
  for (IndexNode* node = this; node != nullptr; node = node->parent) {
    const uint64_t mixed = Mix(node->subtree_label, added);
    if (std::exchange(node->subtree_label, mixed) == mixed) break;
  }
}

void IndexNode::SetLabel(uint64_t only) {
  if (std::exchange(label, only) == only) return;
  for (IndexNode* node = this; node != nullptr; node = node->parent) {
    const uint64_t before = node->subtree_label;
    Summarize(*node);
    if (node->subtree_label == before) break;
  }
}

void IndexNode::Mark() {
  marked = true;
  for (IndexNode* node = this; node != nullptr && node->subtree_marked_end < end;
       node = node->parent) {
    node->subtree_marked_end = end;
  }
}

bool RegionQuery::Meets(const Columns& columns) {
  const uint64_t pitch = columns.pitch_bytes;
  if (own_.pitch_bytes != pitch) own_ = ColumnsAt(region_, pitch);
  const auto starts_within = [pitch](const Columns& a, const Columns& b) {
    return (a.begin >= b.begin ? a.begin : a.begin + pitch) < b.end;
  };
  return starts_within(own_, columns) || starts_within(columns, own_);
}

std::pair<IndexNode*, bool> RegionTree::Find(const Region& region) const {
  IndexNode* parent = nullptr;
  for (IndexNode* node = root_; node != nullptr;) {
    const std::strong_ordering order = Compare(region, node->region);
    if (order == 0) return {node, true};
    parent = node;
    node = order < 0 ? node->left : node->right;
  }
  return {parent, false};
}

void RegionTree::Insert(IndexNode& node, IndexNode* parent) {
  node.end = node.region.end();
  node.columns = OwnColumns(node.region);
  node.priority = Priority(++inserted_);
  node.parent = parent;
  if (parent == nullptr) {
    root_ = &node;
  } else {
    (Compare(node.region, parent->region) < 0 ? parent->left : parent->right) = &node;
  }
  while (node.parent != nullptr && node.parent->priority < node.priority) RotateUp(node);
  Summarize(node);
  for (IndexNode* above = node.parent; above != nullptr; above = above->parent) {
    above->subtree_end = std::max(above->subtree_end, node.end);
    above->subtree_columns = Hull(above->subtree_columns, node.columns);
  }
}

void RegionTree::RotateUp(IndexNode& node) {
  IndexNode& parent = *node.parent;
  const bool is_left = parent.left == &node;
  IndexNode*& inner = is_left ? node.right : node.left;
  (is_left ? parent.left : parent.right) = inner;
  if (inner != nullptr) inner->parent = &parent;
  inner = &parent;

  IndexNode* above = std::exchange(parent.parent, &node);
  node.parent = above;
  if (above == nullptr) {
    root_ = &node;
  } else {
    (above->left == &parent ? above->left : above->right) = &node;
  }
  Summarize(parent);
}

}  // namespace racecheck::checker
