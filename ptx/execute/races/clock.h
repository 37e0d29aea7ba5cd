// A vector clock that is cheap to copy, for launches with a million warps.
//
// It is a binary trie whose nodes never change, so clocks share them. A join skips each subtree
// that both sides share. When the blocks of a scan each learn what the one before knew, a step
// therefore costs a path of the trie, and not a copy of all earlier blocks.
//
// A node does not know where it is, so one can be both halves of its parent. A clock that knows the
// same of each of a million blocks therefore has a few dozen nodes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace racecheck::execute {

// Something that makes accesses one after another. See knowledge.h.
using Agent = uint64_t;
// It counts an agent's steps in the order, so blocks that do the same have the same epochs.
using Epoch = uint64_t;

class Clock {
 public:
  bool empty() const { return root_.node == nullptr; }
  // At least the number of its nodes.
  size_t size() const;
  // Equal clocks that were made apart compare as different.
  bool operator==(const Clock&) const = default;

  // What the agent did before this epoch is known. It is 0 for one that is not known at all.
  Epoch Of(Agent agent) const;
  void Raise(Agent agent, Epoch epoch);
  void Join(const Clock& other) {
    if (!other.empty() && other != *this) root_ = Merge(root_, other.root_);
  }

  // In rising order.
  void ForEachFrom(Agent lowest, const std::function<void(Agent)>& visit) const;

 private:
  struct Node;
  struct Link {
    bool operator==(const Link&) const = default;

    Agent prefix = 0;  // What the agents beneath it have in common, below the bit of its parent.
    std::shared_ptr<const Node> node;
  };

  static bool AreAlike(const Link& a, const Link& b);
  static Link Fork(Agent prefix, Agent bit, Link low, Link high);
  static Link Merge(const Link& a, const Link& b);

  Link root_;
};

}  // namespace racecheck::execute
