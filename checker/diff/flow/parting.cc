#include "checker/diff/flow/parting.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace racecheck::checker::diff::flow {
namespace {

using State = Match::State;
using Nodes = std::vector<NodeId>;

// Each takes a walk of its own.
constexpr size_t kMostUnreadResults = 64;

class Searcher {
 public:
  explicit Searcher(const Lineup& lineup) : lineup_(lineup) {}

  std::optional<Parting> Run(Results& results) const {
    for (const Reach reach : {Reach::kHost, Reach::kBoiledDown}) {
      const Results::Nodes& roots = results.of(reach);
      if (!roots[0].empty() || !roots[1].empty()) return FirstBehind(roots, reach);
    }
    for (const int side : {0, 1}) {
      for (const NodeId id :
           results.of(Reach::kUnread)[side] | std::views::take(kMostUnreadResults)) {
        Results::Nodes root;
        root[side] = {id};
        const Parting parting = FirstBehind(root, Reach::kUnread);
        // A warm-up may compute on whatever memory held, or a struct carry padding.
        if (!lineup_.sides[side].flow.has_host_results || !ReadsOtherBytes(parting)) return parting;
      }
    }
    return std::nullopt;
  }

 private:
  const Match& MatchOf(int side, NodeId id) const { return lineup_.sides[side].matches[id]; }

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
      for (const Value* read : lineup_.OtherInputs(side, id, own.matches[id].counterpart)) {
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

  Parting FirstBehind(Results::Nodes roots, Reach reach) const {
    for (const int side : {0, 1}) {
      for (const NodeId id : Nodes(roots[side])) {
        if (const auto other = MatchOf(side, id).counterpart) roots[1 - side].push_back(*other);
      }
    }
    const std::set<NodeId> reached[] = {WalkBack(0, roots[0]), WalkBack(1, roots[1])};
    Parting parting = {.reach = reach, .spread = {reached[0].size(), reached[1].size()}};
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
    if (firsts[0] && firsts[1] && !is_lone(0) && !is_lone(1)) {
      const Node& a = lineup_.sides[0][*firsts[0]];
      const Node& b = lineup_.sides[1][*firsts[1]];
      // Their weights may have paired each with an op of another layer or step.
      if (a.name == b.name && (lineup_.is_placed_otherwise || a.op.device == b.op.device))
        return firsts;
    }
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
    return is_lone(side) ? WithNamesake(side, *firsts[side]) : Paired(side, *firsts[side]);
  }

  // If both runs have as many ops of its name, the one that has its place among those.
  Pair WithNamesake(int side, NodeId id) const {
    std::array<Nodes, 2> namesakes;
    for (const int each : {0, 1}) {
      for (NodeId other = 0; other < lineup_.sides[each].size(); ++other) {
        if (lineup_.sides[each][other].name == lineup_.sides[side][id].name)
          namesakes[each].push_back(other);
      }
    }
    Pair pair = Paired(side, id);
    if (namesakes[0].size() != namesakes[1].size()) return pair;
    pair[1 - side] =
        namesakes[1 - side][std::ranges::find(namesakes[side], id) - namesakes[side].begin()];
    return pair;
  }

  // In the larger run every op is unlike, for its other rows. In the smaller, an op whose rows lie
  // in another order is too, so one that is launched otherwise goes first.
  Pair FirstOfBatches(const std::set<NodeId> (&reached)[2]) const {
    const int side = reached[*lineup_.smaller].empty() ? 1 - *lineup_.smaller : *lineup_.smaller;
    Pair first = WithNearest(side, *FirstOf(side, reached[side]), reached[1 - side]);
    if (!lineup_.OtherInputs(side, *first[side], first[1 - side]).empty()) return first;
    std::set<Lineup::Launch> launches;
    const Side& other = lineup_.sides[1 - side];
    for (const NodeId id : reached[1 - side]) launches.insert(lineup_.LaunchOf(other[id]));
    for (const NodeId id : reached[side]) {
      const Node& node = lineup_.sides[side][id];
      if (node.computes() && (node.sums_floats || !launches.contains(lineup_.LaunchOf(node)))) {
        return WithNearest(side, id, reached[1 - side]);
      }
    }
    return first;
  }

  // If it has no counterpart, one of `others` that has its name or its largest input.
  Pair WithNearest(int side, NodeId id, const std::set<NodeId>& others) const {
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

  bool ReadsOtherBytes(const Parting& parting) const {
    const auto& [a, b] = parting.nodes;
    return a && b && !lineup_.OtherInputs(0, *a, b).empty();
  }

  const Lineup& lineup_;
};

}  // namespace

std::optional<Parting> FindParting(const Lineup& lineup, Results results) {
  return Searcher(lineup).Run(results);
}

bool RoundsAtBoundary(const Lineup& lineup, int side, NodeId id) {
  const Side& own = lineup.sides[side];
  const Node& node = own[id];
  if (!lineup.HasMoreDevices(side) || own.matches[id].state != State::kLone ||
      node.reads.size() != 1) {
    return false;
  }
  return node.computes() && node.BytesWritten() < node.reads.front().size &&
         node.reads.front().size / kBoilingRatio < node.BytesWritten();
}

}  // namespace racecheck::checker::diff::flow
