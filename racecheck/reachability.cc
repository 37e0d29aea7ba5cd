#include "racecheck/reachability.h"

namespace racecheck::graph {

Reachability::Reachability(std::vector<std::vector<uint32_t>> successors)
    : successors_(std::move(successors)),
      ranks_(successors_.size(), kUnranked),
      reached_in_(successors_.size()) {
  std::vector<uint64_t> waits(successors_.size());
  for (const std::vector<uint32_t>& list : successors_) {
    for (const uint32_t next : list) ++waits[next];
  }
  std::vector<uint32_t> order;
  for (uint32_t node = 0; node < waits.size(); ++node) {
    if (waits[node] == 0) order.push_back(node);
  }
  for (uint32_t rank = 0; rank < order.size(); ++rank) {
    const uint32_t node = order[rank];
    ranks_[node] = rank;
    for (const uint32_t next : successors_[node]) {
      if (--waits[next] == 0) order.push_back(next);
    }
  }
}

bool Reachability::Reaches(uint32_t from, uint32_t to) {
  if (source_ != from) {
    source_ = from;
    ++search_;
    frontier_ = {};
    frontier_.emplace(ranks_[from], from);
  }
  while (reached_in_[to] != search_ && !frontier_.empty()) {
    const auto [rank, node] = frontier_.top();
    if (rank >= ranks_[to] && ranks_[to] != kUnranked) break;
    frontier_.pop();
    Expand(node);
  }
  return reached_in_[to] == search_;
}

void Reachability::Expand(uint32_t node) {
  work_ += successors_[node].size();
  for (const uint32_t next : successors_[node]) {
    if (std::exchange(reached_in_[next], search_) != search_ && next != source_) {
      frontier_.emplace(ranks_[next], next);
    }
  }
}

}  // namespace racecheck::graph
