#include "checker/diff/flow/parting.h"

#include <algorithm>
#include <set>
#include <string_view>

namespace racecheck::checker::diff::flow {
namespace {

using Reach = Parting::Reach;
using State = Match::State;
using Nodes = std::vector<NodeId>;

// An op boils an input down if that is this many times the size of all that it writes.
constexpr uint64_t kBoilingRatio = 8;

bool IsLabelled(const Node& node) { return std::ranges::any_of(node.writes, &Value::is_labelled); }

class Searcher {
 public:
  explicit Searcher(const Lineup& lineup) : lineup_(lineup) {}

  Search Run() && {
    for (const Reach reach : {Reach::kHost, Reach::kBoiledDown, Reach::kUnread}) {
      std::array<Nodes, 2> roots;
      for (const int side : {0, 1}) {
        for (NodeId id = 0; id < lineup_.sides[side].size(); ++id) AddRoots(reach, side, id, roots);
      }
      if (roots[0].empty() && roots[1].empty()) continue;
      Parting parting = FirstBehind(roots);
      parting.reach = reach;
      if (reach != Reach::kHost && ReadsStaleMemory(parting)) continue;
      search_.parting = parting;
      break;
    }
    return search_;
  }

 private:
  const Match& MatchOf(int side, NodeId id) const { return lineup_.sides[side].matches[id]; }

  void AddRoots(Reach reach, int side, NodeId id, std::array<Nodes, 2>& roots) {
    const Side& own = lineup_.sides[side];
    const Node& node = own[id];
    const Match& match = own.matches[id];
    const auto add = [&](NodeId root) {
      if (Counts(side, root, reach)) roots[side].push_back(root);
    };
    if (reach == Reach::kHost && match.is_unlike() && GivesHostOtherBytes(side, id)) {
      // What goes back to a device may only be on its way to the next stage.
      if (!node.is_used || node.computes() || IsMadeByDifferingOp(side, id)) add(id);
    } else if (reach == Reach::kBoiledDown && node.computes() && match.state == State::kSame) {
      for (const Value& read : node.reads) {
        if (read.size / kBoilingRatio < node.BytesWritten() || lineup_.OtherHas(side, read))
          continue;
        own.flow.ForEachProducer(id, &read, [&](NodeId producer) {
          if (own.matches[producer].is_unlike()) add(producer);
        });
      }
    } else if (reach == Reach::kUnread && node.computes() && match.is_unlike() && !node.is_used) {
      const bool is_exact = std::ranges::none_of(node.writes, &Value::approximate);
      // With no other results, these are all that the program has to show.
      if (!HasResults(side) || IsLabelled(node) ||
          (match.state == State::kDiffers && is_exact && !lineup_.smaller)) {
        add(id);
      }
    }
  }

  bool GivesHostOtherBytes(int side, NodeId id) const {
    const Node& node = lineup_.sides[side][id];
    if (!node.computes()) return node.is_read_back;
    const std::optional<NodeId> counterpart = MatchOf(side, id).counterpart;
    return std::ranges::any_of(node.writes, [&](const Value& value) {
      if (!value.on_host || !counterpart) return value.on_host && !lineup_.OtherHas(side, value);
      const Node& other = lineup_.sides[1 - side][*counterpart];
      return std::ranges::count(other.writes, value.digest, &Value::digest) == 0;
    });
  }

  bool HasResults(int side) {
    std::optional<bool>& known = has_results_[side];
    const auto is_result = [](const Node& node) {
      return node.is_read_back ||
             (node.computes() && std::ranges::any_of(node.writes, &Value::on_host));
    };
    if (!known) known = std::ranges::any_of(lineup_.sides[side].flow.nodes, is_result);
    return *known;
  }

  bool IsMadeByDifferingOp(int side, NodeId id) const {
    bool differs = false;
    lineup_.sides[side].flow.ForEachProducer(id, nullptr, [&](NodeId producer) {
      differs |= MatchOf(side, producer).state == State::kDiffers;
    });
    return differs;
  }

  // Whether an unlike op's results are known to be different, and not just other or more.
  bool Counts(int side, NodeId id, Reach reach) {
    const Node& node = lineup_.sides[side][id];
    const State state = MatchOf(side, id).state;
    const bool has_more_devices =
        lineup_.sides[side].run.devices.size() > lineup_.sides[1 - side].run.devices.size();
    const bool is_batch =
        lineup_.batched == side || (reach != Reach::kHost && lineup_.smaller == 1 - side);
    if (lineup_.goes_by_labels ? !IsLabelled(node)
                               : is_batch || (state == State::kLone && has_more_devices &&
                                              reach != Reach::kBoiledDown)) {
      search_.has_extra_results |= reach == Reach::kHost;
      return false;
    }
    const bool may_be_cut_otherwise =
        state == State::kResized || (state == State::kLone && !node.has_equal_rows() &&
                                     (lineup_.smaller || IsAnyResized(side, node)));
    if (may_be_cut_otherwise && !search_.incomparable) search_.incomparable = {side, id};
    return !may_be_cut_otherwise;
  }

  // Of the ops that line up with this one's kind.
  bool IsAnyResized(int side, const Node& node) {
    std::optional<std::set<Word>>& names = resized_[side];
    const auto name_of = [](const Node& of) { return of.computes() ? of.name : Word{}; };
    if (!names) {
      names.emplace();
      for (NodeId id = 0; id < lineup_.sides[side].size(); ++id) {
        if (MatchOf(side, id).state == State::kResized)
          names->insert(name_of(lineup_.sides[side][id]));
      }
    }
    return names->contains(name_of(node));
  }

  // The unlike ops that these depend on, and they themselves.
  std::set<NodeId> WalkBack(int side, Nodes open) const {
    const Side& own = lineup_.sides[side];
    std::set<NodeId> reached(open.begin(), open.end());
    const auto follow = [&](NodeId producer) {
      if (own.matches[producer].is_unlike() && reached.insert(producer).second) {
        open.push_back(producer);
      }
    };
    while (!open.empty()) {
      const NodeId id = open.back();
      open.pop_back();
      if (own[id].is_read_back) own.flow.ForEachProducer(id, nullptr, follow);
      for (const Value* read : OtherInputs(lineup_, side, id, own.matches[id].counterpart)) {
        own.flow.ForEachProducer(id, read, follow);
      }
    }
    return reached;
  }

  // The first that none of the others feeds. Processes are read in turns, so that need not be the
  // lowest.
  std::optional<NodeId> FirstOf(int side, const std::set<NodeId>& reached) const {
    for (const NodeId id : reached) {
      bool is_fed = false;
      lineup_.sides[side].flow.ForEachProducer(
          id, nullptr, [&](NodeId producer) { is_fed |= reached.contains(producer); });
      if (!is_fed) return id;
    }
    return reached.empty() ? std::nullopt : std::optional(*reached.begin());
  }

  Parting FirstBehind(std::array<Nodes, 2> roots) const {
    for (const int side : {0, 1}) {
      for (const NodeId id : Nodes(roots[side])) {
        if (const auto other = MatchOf(side, id).counterpart) roots[1 - side].push_back(*other);
      }
    }
    const std::set<NodeId> reached[] = {WalkBack(0, roots[0]), WalkBack(1, roots[1])};
    Parting parting = {.spread = {reached[0].size(), reached[1].size()}};
    parting.nodes = lineup_.smaller ? FirstOfBatches(reached)
                                    : Choose({FirstOf(0, reached[0]), FirstOf(1, reached[1])});
    return parting;
  }

  using Pair = std::array<std::optional<NodeId>, 2>;

  Pair Paired(int side, NodeId id) const {
    Pair pair;
    pair[side] = id;
    pair[1 - side] = MatchOf(side, id).counterpart;
    return pair;
  }

  // From the first unlike op of each run.
  Pair Choose(const Pair& firsts) const {
    const auto is_lone = [&](int side) {
      return firsts[side] && MatchOf(side, *firsts[side]).state == State::kLone &&
             lineup_.sides[side][*firsts[side]].computes();
    };
    for (const int side : {0, 1}) {
      if (!firsts[side] || !RoundsAtBoundary(lineup_, side, *firsts[side])) continue;
      Pair alone;
      alone[side] = firsts[side];
      return alone;
    }
    if (is_lone(0) && is_lone(1)) return firsts;  // One stands in the other's place.
    // A read-back differs because of what comes before it in the other run, if anything does.
    const auto rank = [&](int side) {
      return !firsts[side]                                   ? 0
             : is_lone(side)                                 ? 3
             : lineup_.sides[side][*firsts[side]].computes() ? 2
                                                             : 1;
    };
    const bool is_second_earlier =
        firsts[0] && firsts[1] && *firsts[1] < MatchOf(0, *firsts[0]).counterpart;
    const int side = rank(1) > rank(0) || (rank(1) == rank(0) && is_second_earlier) ? 1 : 0;
    return Paired(side, *firsts[side]);
  }

  // In the larger run every op is unlike, for its other rows. In the smaller, an op whose rows lie
  // in another order is too, so one that is launched otherwise goes first.
  Pair FirstOfBatches(const std::set<NodeId> (&reached)[2]) const {
    const int side = reached[*lineup_.smaller].empty() ? 1 - *lineup_.smaller : *lineup_.smaller;
    Pair first = WithStandIn(side, *FirstOf(side, reached[side]), reached[1 - side]);
    if (!OtherInputs(lineup_, side, *first[side], first[1 - side]).empty()) return first;
    std::set<std::pair<Word, std::string_view>> launches;
    const Side& other = lineup_.sides[1 - side];
    for (const NodeId id : reached[1 - side]) launches.insert(LaunchOf(other[id]));
    for (const NodeId id : reached[side]) {
      const Node& node = lineup_.sides[side][id];
      if (node.computes() && (node.sums_floats || !launches.contains(LaunchOf(node)))) {
        return WithStandIn(side, id, reached[1 - side]);
      }
    }
    return first;
  }

  std::pair<Word, std::string_view> LaunchOf(const Node& node) const {
    return {node.name, WithoutGrid(lineup_.words[node.config])};
  }

  // If it has no counterpart, one of `others` that has its name or its largest input.
  Pair WithStandIn(int side, NodeId id, const std::set<NodeId>& others) const {
    Pair pair = Paired(side, id);
    const Node& node = lineup_.sides[side][id];
    const Side& other = lineup_.sides[1 - side];
    const auto largest = std::ranges::max_element(node.reads, {}, &Value::size);
    for (const bool by_input : {true, false}) {
      for (const NodeId candidate : others) {
        if (pair[1 - side]) return pair;
        const bool fits = by_input ? largest != node.reads.end() &&
                                         std::ranges::count(other[candidate].reads, largest->digest,
                                                            &Value::digest) != 0
                                   : other[candidate].name == node.name;
        if (fits) pair[1 - side] = candidate;
      }
    }
    return pair;
  }

  bool ReadsStaleMemory(const Parting& parting) const {
    if (!parting.nodes[0] || !parting.nodes[1]) return false;
    bool is_stale = false;
    for (const Value* read : OtherInputs(lineup_, 0, *parting.nodes[0], parting.nodes[1])) {
      bool is_given = false;
      lineup_.sides[0].flow.ForEachProducer(*parting.nodes[0], read, [&](NodeId producer) {
        is_given |= !lineup_.sides[0][producer].computes();
      });
      is_stale |= !is_given;
    }
    return is_stale;
  }

  const Lineup& lineup_;
  Search search_;
  std::array<std::optional<bool>, 2> has_results_;
  std::array<std::optional<std::set<Word>>, 2> resized_;
};

}  // namespace

Search FindParting(const Lineup& lineup) { return Searcher(lineup).Run(); }

std::vector<const Value*> OtherInputs(const Lineup& lineup, int side, NodeId id,
                                      std::optional<NodeId> counterpart) {
  const Side& own = lineup.sides[side];
  const Node* other = counterpart ? &lineup.sides[1 - side][*counterpart] : nullptr;
  std::vector<const Value*> inputs;
  for (const Value& read : own[id].reads) {
    bool is_same = other == nullptr || lineup.smaller
                       ? lineup.OtherHas(side, read)
                       : std::ranges::count(other->reads, read.digest, &Value::digest) != 0;
    if (!is_same && lineup.smaller) {
      // Reads have no rows, but whatever wrote them has.
      is_same = true;
      own.flow.ForEachProducer(id, &read, [&](NodeId producer) {
        const auto is_had = [&](const Value& value) { return lineup.OtherHas(side, value); };
        is_same &= std::ranges::all_of(own[producer].writes, is_had);
      });
    }
    if (!is_same) inputs.push_back(&read);
  }
  return inputs;
}

bool RoundsAtBoundary(const Lineup& lineup, int side, NodeId id) {
  const Side& own = lineup.sides[side];
  const Node& node = own[id];
  const bool has_more_devices = own.run.devices.size() > lineup.sides[1 - side].run.devices.size();
  if (!has_more_devices || own.matches[id].state != State::kLone || node.reads.size() != 1) {
    return false;
  }
  return node.computes() && node.BytesWritten() < node.reads.front().size &&
         node.reads.front().size / kBoilingRatio < node.BytesWritten();
}

}  // namespace racecheck::checker::diff::flow
