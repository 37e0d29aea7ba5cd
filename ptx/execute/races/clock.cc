#include "ptx/execute/races/clock.h"

#include <bit>
#include <utility>
#include <vector>

namespace racecheck::execute {

struct Clock::Node {
  // The bits in which the agents beneath it may differ.
  Agent free_bits() const { return bit == 0 ? 0 : 2 * bit - 1; }
  bool has_twins() const { return low == high; }

  Agent bit = 0;       // That which chooses between `low` and `high`. 0 in a leaf.
  uint64_t value = 0;  // A leaf's epoch, or else a hash of all beneath it.
  size_t size = 1;
  Link low;
  Link high;
};

size_t Clock::size() const { return empty() ? 0 : root_.node->size; }

Epoch Clock::Of(Agent agent) const {
  if (empty()) return 0;
  for (const Link* link = &root_; true;) {
    const Node& node = *link->node;
    if ((agent & ~node.free_bits()) != link->prefix) return 0;
    if (node.bit == 0) return node.value;
    link = (agent & node.bit) != 0 ? &node.high : &node.low;
    agent &= node.bit - 1;
  }
}

void Clock::Raise(Agent agent, Epoch epoch) {
  if (Of(agent) >= epoch) return;
  root_ = Merge(root_, {agent, std::make_shared<const Node>(Node{.value = epoch})});
}

bool Clock::AreAlike(const Link& a, const Link& b) {
  if (a == b) return true;
  const Node& left = *a.node;
  const Node& right = *b.node;
  if (a.prefix != b.prefix || left.bit != right.bit || left.value != right.value) return false;
  if (left.bit == 0) return true;
  return AreAlike(left.low, right.low) &&
         ((left.has_twins() && right.has_twins()) || AreAlike(left.high, right.high));
}

Clock::Link Clock::Fork(Agent prefix, Agent bit, Link low, Link high) {
  if (AreAlike(low, high)) high = low;
  uint64_t hash = bit;
  for (const uint64_t part : {low.prefix, low.node->value, high.prefix, high.node->value}) {
    hash = std::rotl(hash + part, 29) * 0x9e37'79b9'7f4a'7c15;
  }
  const size_t size = 1 + low.node->size + (low == high ? 0 : high.node->size);
  return {prefix,
          std::make_shared<const Node>(Node{bit, hash, size, std::move(low), std::move(high)})};
}

Clock::Link Clock::Merge(const Link& a, const Link& b) {
  if (b.node == nullptr || a == b) return a;
  if (a.node == nullptr) return b;
  const Node& wide = *a.node;
  const Node& other = *b.node;
  if (wide.bit < other.bit) return Merge(b, a);
  const auto beneath = [](Agent bit, const Link& link) {
    return Link{link.prefix & (bit - 1), link.node};
  };
  if ((b.prefix & ~wide.free_bits()) != a.prefix) {
    const Agent bit = std::bit_floor(a.prefix ^ b.prefix);
    const bool is_low = (a.prefix & bit) == 0;
    return Fork(a.prefix & ~(2 * bit - 1), bit, beneath(bit, is_low ? a : b),
                beneath(bit, is_low ? b : a));
  }
  if (wide.bit == 0) return wide.value >= other.value ? a : b;
  Link low;
  Link high;
  if (wide.bit == other.bit) {
    low = Merge(wide.low, other.low);
    high = wide.has_twins() && other.has_twins() ? low : Merge(wide.high, other.high);
    if (low == other.low && high == other.high) return b;
  } else {
    const bool is_low = (b.prefix & wide.bit) == 0;
    low = is_low ? Merge(wide.low, beneath(wide.bit, b)) : wide.low;
    high = is_low ? wide.high : Merge(wide.high, beneath(wide.bit, b));
  }
  if (low == wide.low && high == wide.high) return a;
  return Fork(a.prefix, wide.bit, std::move(low), std::move(high));
}

void Clock::ForEachFrom(Agent lowest, const std::function<void(Agent)>& visit) const {
  if (empty()) return;
  std::vector<std::pair<Agent, const Node*>> open = {{root_.prefix, root_.node.get()}};
  while (!open.empty()) {
    const auto [first, node] = open.back();
    open.pop_back();
    if ((first | node->free_bits()) < lowest) continue;
    if (node->bit == 0) {
      visit(first);
      continue;
    }
    open.emplace_back(first | node->bit | node->high.prefix, node->high.node.get());
    open.emplace_back(first | node->low.prefix, node->low.node.get());
  }
}

}  // namespace racecheck::execute
