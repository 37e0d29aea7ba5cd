#include "trace/import/mscclpp_sync.h"

#include <algorithm>

namespace racecheck::trace::mscclpp {
namespace {

bool InOrder(const TaskGraph& graph, const Use& first, const Use& second) {
  return first.call != second.call || first.thread == second.thread ||
         graph.Precedes(first.node, second.node);
}

}  // namespace

void Counter::Post(const Use& use) {
  const uint64_t wait = initial_value_ + posts_.size();
  posts_.push_back(use);
  if (wait < waits_.size()) Match(use, waits_[wait]);
}

void Counter::Wait(const Use& use) {
  if (CanPass() && waits_.size() >= initial_value_)
    Match(posts_[waits_.size() - initial_value_], use);
  waits_.push_back(use);
}

void Counter::Match(const Use& post, const Use& wait) {
  if (post.relaxed || wait.relaxed) {
    graph_.OrderIncidentally({post.node}, wait.node, name_);
  } else {
    graph_.Order(post.node, wait.node);
  }
}

void Counter::Finish(Index first_unplaced) {
  const auto can_swap = [&](const std::vector<Use>& uses, size_t second) {
    return second > 0 && second < uses.size() && uses[second].node < first_unplaced &&
           !InOrder(graph_, uses[second - 1], uses[second]);
  };
  for (size_t wait = initial_value_; wait < waits_.size(); ++wait) {
    const size_t post = wait - initial_value_;
    if (post >= posts_.size()) {
      graph_.WaitForever(waits_[wait].node, name_);
    } else if (can_swap(posts_, post + 1)) {
      graph_.WaitAmbiguously(waits_[wait].node, posts_[post].node, posts_[post + 1].node, name_);
    } else if (can_swap(waits_, wait)) {
      const Index earlier = posts_[post == 0 ? 0 : post - 1].node;
      graph_.WaitAmbiguously(waits_[wait].node, earlier, posts_[post].node, name_);
    }
  }
}

void Barrier::Open(Index meeting, uint32_t blocks) {
  open_ = meeting;
  missing_ = blocks;
}

void Barrier::Arrive(Index node, bool in_running_order) {
  graph_.Order(node, *open_);
  // Unless it follows the last meeting, this block could have taken a place in that one.
  if (closed_ && in_running_order && !graph_.Precedes(*closed_, node))
    graph_.WaitAmbiguously(*closed_, closing_arrival_, node, name_);
  if (--missing_ > 0) return;
  closed_ = std::exchange(open_, std::nullopt);
  closing_arrival_ = node;
}

void Barrier::Finish() {
  if (!open_) return;
  graph_.WaitForever(*open_, absl::StrCat(name_, ", which lacks ", missing_, " of its blocks"));
  open_.reset();
}

void Proxy::Serve(const Use& request, Index service) {
  graph_.Order(request.node, service);
  for (const auto& [thread, last] : last_by_thread_) {
    if (InOrder(graph_, last.first, request)) graph_.Order(last.second, service);
  }
  last_by_thread_[request.thread] = {request, service};
}

std::vector<Packets::Piece> Packets::WritesOf(const Span& span) const {
  std::vector<Piece> pieces;
  const auto all = writes_.find(span.buffer);
  if (all == writes_.end()) return pieces;
  for (const Piece& write : all->second) {
    const Piece piece{std::max(write.begin, span.offset),
                      std::min(write.end, span.offset + span.size), write.node};
    if (piece.begin < piece.end) pieces.push_back(piece);
  }
  std::ranges::stable_sort(pieces, {}, &Piece::begin);
  return pieces;
}

bool Packets::HaveArrived(const Span& span) const {
  uint64_t covered = span.offset;
  for (const Piece& piece : WritesOf(span)) {
    if (piece.begin <= covered) covered = std::max(covered, piece.end);
  }
  return covered == span.offset + span.size;
}

void Packets::Write(const Span& span, Index node) {
  writes_[span.buffer].push_back({span.offset, span.offset + span.size, node});
}

void Packets::Read(const Span& span, Index node) {
  for (const Piece& piece : WritesOf(span)) graph_.Order(piece.node, node);
  reads_.emplace_back(span, node);
}

void Packets::Finish() {
  for (const auto& [span, node] : reads_) {
    const std::string name = absl::StrCat("packets in the scratch of rank ", span.rank);
    const std::vector<Piece> pieces = WritesOf(span);
    const auto twin = std::ranges::adjacent_find(
        pieces, [](const Piece& a, const Piece& b) { return b.begin < a.end; });
    if (!HaveArrived(span)) {
      graph_.WaitForever(node, name);
    } else if (twin != pieces.end()) {
      graph_.WaitAmbiguously(node, twin[0].node, twin[1].node, name);
    } else {
      for (const Piece& piece : pieces) {
        if (piece.node > node) graph_.Order(piece.node, node);
      }
    }
  }
  writes_.clear();
  reads_.clear();
}

}  // namespace racecheck::trace::mscclpp
