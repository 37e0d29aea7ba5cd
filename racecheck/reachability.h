// Answers whether a path leads from one node of a directed graph to another.
//
// A search expands nodes in topological order and stops at its target's rank, since nothing later
// can lead there. It is kept, so the next question about the same source goes on from where it
// stopped: all those together visit each edge at most once. Memory is linear in the graph.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

namespace racecheck::graph {

class Reachability {
 public:
  explicit Reachability(std::vector<std::vector<uint32_t>> successors);

  // By a path of at least one edge.
  bool Reaches(uint32_t from, uint32_t to);

  // The edges that all searches so far have followed.
  uint64_t work() const { return work_; }

 private:
  // Of a node on or behind a cycle. No such node leads to a ranked one.
  static constexpr uint32_t kUnranked = UINT32_MAX;
  using RankAndNode = std::pair<uint32_t, uint32_t>;

  void Expand(uint32_t node);

  std::vector<std::vector<uint32_t>> successors_;
  std::vector<uint32_t> ranks_;

  std::optional<uint32_t> source_;
  uint64_t search_ = 0;               // Counts the searches.
  std::vector<uint64_t> reached_in_;  // The last search to reach each node.
  std::priority_queue<RankAndNode, std::vector<RankAndNode>, std::greater<>> frontier_;
  uint64_t work_ = 0;
};

}  // namespace racecheck::graph
