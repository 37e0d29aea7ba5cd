#include "checker/diff/flow/structure.h"

#include <array>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"

namespace racecheck::checker::diff::flow {
namespace {

using Keys = std::vector<uint64_t>;  // By node.
using Firsts = std::array<std::optional<NodeId>, 2>;

Keys Launches(const Side& side) {
  Keys keys;
  for (const Node& node : side.flow.nodes) keys.push_back(uint64_t{node.name} << 32 | node.config);
  return keys;
}

// Each stands for its launch, and for all the computing that leads to it.
Keys Histories(const Side& side) {
  Keys keys = Launches(side);
  for (NodeId id = 0; id < side.size(); ++id) {
    if (!side[id].computes()) continue;
    std::set<uint64_t> producers;
    side.flow.ForEachProducer(id, nullptr, [&](NodeId producer) {
      if (side[producer].computes()) producers.insert(keys[producer]);
    });
    keys[id] = absl::Hash<std::pair<uint64_t, std::set<uint64_t>>>()({keys[id], producers});
  }
  return keys;
}

// In each run, the first op that computes, and for whose key the other has no op left.
Firsts FirstUnmatched(const Lineup& lineup, Keys (*keys_of)(const Side&), uint64_t& matched) {
  const Keys keys[] = {keys_of(lineup.sides[0]), keys_of(lineup.sides[1])};
  Firsts firsts;
  for (const int side : {0, 1}) {
    const Side& other = lineup.sides[1 - side];
    absl::flat_hash_map<uint64_t, int64_t> left;
    for (NodeId id = 0; id < other.size(); ++id) left[keys[1 - side][id]] += other[id].computes();
    matched = 0;
    for (NodeId id = 0; id < lineup.sides[side].size(); ++id) {
      if (!lineup.sides[side][id].computes()) continue;
      const bool is_matched = --left[keys[side][id]] >= 0;
      matched += is_matched;
      if (!is_matched && !firsts[side]) firsts[side] = id;
    }
  }
  return firsts;
}

class Unlike : DivergenceWriter {
 public:
  Unlike(const Lineup& lineup, const Firsts& firsts, const RunNames& names)
      : DivergenceWriter(names) {
    const Node* nodes[2] = {};
    for (const int side : {0, 1}) {
      if (!firsts[side]) continue;
      nodes[side] = &lineup.sides[side][*firsts[side]];
      AddOp(side, Describe(lineup.sides[side].run, nodes[side]->op));
    }
    if (nodes[0] == nullptr || nodes[1] == nullptr) {
      Headline("missing", absl::StrCat("only ", finding_.ops(0).role(), " has this op"));
      Cause("structure", "the runs do different work");
    } else if (nodes[0]->name == nodes[1]->name) {
      Headline("config", "it has another config");
      Cause("config", "a different config");
      ShowConfigs(lineup.words[nodes[0]->config], lineup.words[nodes[1]->config]);
    } else {
      Headline("config", "another kernel runs in its place");
      Cause("config", "another kernel does this work");
      ShowConfigs(lineup.words[nodes[0]->name], lineup.words[nodes[1]->name]);
    }
  }

  report::Finding Take() && { return std::move(finding_); }
};

}  // namespace

Structure CompareStructure(const Lineup& lineup, const RunNames& names) {
  Structure structure;
  const auto doubt = [&](int side, NodeId id, const std::string& words) {
    const report::Op op = Describe(lineup.sides[side].run, lineup.sides[side][id].op);
    structure.doubt = absl::StrCat("in ", names[side], ", ", Whereabouts(op), " ", words);
    return structure;
  };
  Firsts firsts = FirstUnmatched(lineup, Launches, structure.matched_ops);
  if (firsts[0] || firsts[1]) {
    const auto& [a, b] = lineup.sides;
    const bool is_reconfigured = firsts[0] && firsts[1] && a[*firsts[0]].name == b[*firsts[1]].name;
    // A split may bring set-up and staging of its own.
    if (lineup.is_placed_otherwise && !is_reconfigured) {
      const int side = firsts[0] ? 0 : 1;
      return doubt(side, *firsts[side], "is the first op that " + names[1 - side] + " lacks");
    }
    structure.finding = Unlike(lineup, firsts, names).Take();
    return structure;
  }
  for (NodeId id = 0; id < lineup.sides[0].size(); ++id) {
    if (lineup.sides[0][id].sums_floats) return doubt(0, id, "is the first op with float atomics");
  }
  uint64_t ignored = 0;
  firsts = FirstUnmatched(lineup, Histories, ignored);
  if (!firsts[0]) return structure;
  return doubt(0, *firsts[0],
               "is the first op whose inputs may come from other ops than in " + names[1]);
}

}  // namespace racecheck::checker::diff::flow
