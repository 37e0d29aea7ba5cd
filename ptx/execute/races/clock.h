// A vector clock that is cheap to copy, for launches with a million warps.
//
// It is a binary trie whose nodes never change, so clocks share them. A join skips each subtree
// that both sides share. When the blocks of a scan each learn what the one before knew, a step
// therefore costs a path of the trie, and not a copy of all earlier blocks.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace racecheck::execute {

// Something that makes accesses one after another. See knowledge.h.
using Agent = uint64_t;
using Time = uint64_t;

class Clock {
 public:
  bool empty() const { return root_ == nullptr; }
  // Equal clocks that were made apart compare as different.
  bool operator==(const Clock&) const = default;

  // What the agent did before this time is known. It is 0 for one that is not known at all.
  Time Of(Agent agent) const;
  void Raise(Agent agent, Time time);
  void Join(const Clock& other) {
    if (!other.empty() && other != *this) root_ = Merge(root_, other.root_);
  }

  // In rising order.
  void ForEachFrom(Agent lowest, const std::function<void(Agent)>& visit) const;

 private:
  struct Node;
  using Link = std::shared_ptr<const Node>;

  static Link Merge(const Link& a, const Link& b);

  Link root_;
};

}  // namespace racecheck::execute
