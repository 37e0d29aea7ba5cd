#include "ptx/execute/races/clock.h"

#include <bit>
#include <utility>
#include <vector>

namespace racecheck::execute {

struct Clock::Node {
  // The bits in which the agents beneath it may differ.
  Agent free_bits() const { return bit == 0 ? 0 : 2 * bit - 1; }
  bool Spans(Agent agent) const { return (agent & ~free_bits()) == prefix; }

  Agent prefix = 0;
  Agent bit = 0;  // That which chooses between `low` and `high`. 0 in a leaf.
  Time time = 0;
  Link low;
  Link high;
};

Time Clock::Of(Agent agent) const {
  const Node* node = root_.get();
  if (node == nullptr) return 0;
  while (node->bit != 0) node = (agent & node->bit) != 0 ? node->high.get() : node->low.get();
  return node->prefix == agent ? node->time : 0;
}

void Clock::Raise(Agent agent, Time time) {
  if (Of(agent) < time) root_ = Merge(root_, std::make_shared<const Node>(Node{agent, 0, time}));
}

Clock::Link Clock::Merge(const Link& a, const Link& b) {
  if (b == nullptr || a == b) return a;
  if (a == nullptr) return b;
  if (a->bit < b->bit) return Merge(b, a);
  if (!a->Spans(b->prefix)) {
    Node fork = {.bit = std::bit_floor(a->prefix ^ b->prefix), .low = a, .high = b};
    fork.prefix = a->prefix & ~fork.free_bits();
    if ((a->prefix & fork.bit) != 0) std::swap(fork.low, fork.high);
    return std::make_shared<const Node>(std::move(fork));
  }
  if (a->bit == 0) return a->time >= b->time ? a : b;
  Node both = *a;
  if (a->bit == b->bit) {
    both.low = Merge(a->low, b->low);
    both.high = Merge(a->high, b->high);
    if (both.low == b->low && both.high == b->high) return b;
  } else {
    Link& side = (b->prefix & a->bit) != 0 ? both.high : both.low;
    side = Merge(side, b);
  }
  if (both.low == a->low && both.high == a->high) return a;
  return std::make_shared<const Node>(std::move(both));
}

void Clock::ForEachFrom(Agent lowest, const std::function<void(Agent)>& visit) const {
  for (std::vector<const Node*> open = {root_.get()}; !open.empty();) {
    const Node* node = open.back();
    open.pop_back();
    if (node == nullptr || (node->prefix | node->free_bits()) < lowest) continue;
    if (node->bit == 0) {
      visit(node->prefix);
    } else {
      open.insert(open.end(), {node->high.get(), node->low.get()});
    }
  }
}

}  // namespace racecheck::execute
