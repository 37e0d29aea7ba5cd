#include "checker/diff/flow/results.h"

#include <algorithm>
#include <set>

namespace racecheck::checker::diff::flow {
namespace {

using State = Match::State;

bool IsLabelled(const Node& node) { return std::ranges::any_of(node.writes, &Value::is_labelled); }

// All read-backs go by one name.
Word NameOf(const Node& node) { return node.computes() ? node.name : Word{}; }

// Of one of the two runs.
class Finder {
 public:
  Finder(const Lineup& lineup, int side, Results& results)
      : lineup_(lineup), side_(side), own_(lineup.sides[side]), results_(results) {
    for (NodeId id = 0; id < own_.size(); ++id) {
      if (own_.matches[id].state == State::kResized) resized_.insert(NameOf(own_[id]));
    }
  }

  void Look(NodeId id) {
    const Match& match = own_.matches[id];
    if (match.state == State::kSame && own_[id].computes()) AddWhatItBoilsDown(id);
    if (match.state == State::kSame && MayAgreeByChance(id) && !results_.incomparable) {
      results_.incomparable = {side_, id};
    }
    if (!match.is_unlike()) return;
    if (ReachesHost(id)) {
      Add(id, Reach::kHost);
    } else if (IsUnreadResult(id)) {
      Add(id, Reach::kUnread);
    }
  }

 private:
  // A few small numbers are likely to be among a batch's, whatever they should be. That is no
  // matter if the op is launched alike, or if they are made from rows that were compared.
  bool MayAgreeByChance(NodeId id) const {
    constexpr uint64_t kFewBytes = 16;
    const Node& node = own_[id];
    if (lineup_.smaller != side_ || !node.computes() || !node.has_equal_rows()) return false;
    const auto is_few = [](const Value& value) {
      return value.size / value.rows.size() < kFewBytes;
    };
    const auto is_large = [&](const Value& read) {
      return read.size / kBoilingRatio >= node.BytesWritten();
    };
    return std::ranges::all_of(node.writes, is_few) && std::ranges::none_of(node.reads, is_large) &&
           !others_launches_.contains(lineup_.LaunchOf(node));
  }

  bool ReachesHost(NodeId id) const {
    const Node& node = own_[id];
    if (lineup_.goes_by_labels && IsLabelled(node)) return true;
    // What goes back to a device may only be on its way to the next stage.
    if (node.is_read_back) return !node.is_used || IsMadeByDifferingOp(id);
    return (node.is_read_by_host || !node.is_used) && WritesOtherBytesOnHost(id);
  }

  bool IsMadeByDifferingOp(NodeId id) const {
    bool differs = false;
    own_.flow.ForEachProducer(id, nullptr, [&](NodeId producer) {
      differs |= own_.matches[producer].state == State::kDiffers;
    });
    return differs;
  }

  bool WritesOtherBytesOnHost(NodeId id) const {
    const std::optional<NodeId> counterpart = own_.matches[id].counterpart;
    return std::ranges::any_of(own_[id].writes, [&](const Value& value) {
      if (!value.on_host) return false;
      if (!counterpart) return !lineup_.OtherHas(side_, value);
      const Node& other = lineup_.sides[1 - side_][*counterpart];
      return std::ranges::count(other.writes, value.digest, &Value::digest) == 0;
    });
  }

  void AddWhatItBoilsDown(NodeId id) {
    for (const Value& read : own_[id].reads) {
      const bool is_boiled_down = read.size / kBoilingRatio >= own_[id].BytesWritten();
      if (!is_boiled_down || lineup_.OtherHas(side_, read)) continue;
      own_.flow.ForEachProducer(id, &read, [&](NodeId producer) {
        if (own_.matches[producer].is_unlike() && !IsOrderOfArrival(producer)) {
          Add(producer, Reach::kBoiledDown);
        }
      });
    }
  }

  // It gives the same items in another order, which a sum of integers, say, does not show.
  bool IsOrderOfArrival(NodeId id) const {
    const std::optional<NodeId> counterpart = own_.matches[id].counterpart;
    return own_[id].may_take_tickets && !own_[id].may_sum_floats && counterpart &&
           lineup_.OtherInputs(side_, id, counterpart).empty();
  }

  bool IsUnreadResult(NodeId id) const {
    const Node& node = own_[id];
    if (!node.computes() || node.is_used) return false;
    if (!own_.flow.has_host_results) return true;
    const bool is_exact = std::ranges::none_of(node.writes, &Value::approximate);
    return own_.matches[id].state == State::kDiffers && is_exact && !lineup_.smaller;
  }

  // Whether it is work for a request or a device that the other run does not have.
  bool IsExtra(NodeId id, Reach reach) const {
    if (lineup_.goes_by_labels) return !IsLabelled(own_[id]);
    if (lineup_.batched == side_ || (reach != Reach::kHost && lineup_.smaller == 1 - side_)) {
      return true;
    }
    return own_.matches[id].state == State::kLone && lineup_.HasMoreDevices(side_) &&
           reach != Reach::kBoiledDown && !own_[id].is_read_by_host;
  }

  bool MayBeCutOtherwise(NodeId id) const {
    const State state = own_.matches[id].state;
    if (state != State::kLone || own_[id].has_equal_rows()) return state == State::kResized;
    return lineup_.smaller || resized_.contains(NameOf(own_[id]));
  }

  void Add(NodeId id, Reach reach) {
    if (IsExtra(id, reach)) {
      const bool is_of_split = lineup_.HasMoreDevices(side_) && !lineup_.goes_by_labels;
      if (is_of_split && own_[id].is_read_back && !results_.extra) results_.extra = {side_, id};
    } else if (!MayBeCutOtherwise(id)) {
      results_.of(reach)[side_].push_back(id);
    } else if (!results_.incomparable) {
      results_.incomparable = {side_, id};
    }
  }

  const Lineup& lineup_;
  const int side_;
  const Side& own_;
  Results& results_;
  std::set<Word> resized_;
  const std::set<Lineup::Launch> others_launches_ = lineup_.LaunchesOf(1 - side_);
};

}  // namespace

Results FindDifferingResults(const Lineup& lineup) {
  Results results;
  for (const int side : {0, 1}) {
    Finder finder(lineup, side, results);
    for (NodeId id = 0; id < lineup.sides[side].size(); ++id) finder.Look(id);
  }
  return results;
}

}  // namespace racecheck::checker::diff::flow
