#include "checker/diff/flow/lineup.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"

namespace racecheck::checker::diff::flow {
namespace {

using State = Match::State;
using Digests = absl::flat_hash_set<uint64_t>;
using Key = std::optional<uint64_t>;

// The name under which read-backs line up.
constexpr Word kReadBack = UINT32_MAX;

template <typename Items>
uint64_t HashOf(const Items& items) {
  return absl::Hash<Items>()(items);
}

// Operands stand in order of address, which means nothing. In place, two of them are one.
uint64_t HashOfAll(const std::vector<Value>& values, uint64_t Value::* field) {
  std::vector<uint64_t> all;
  all.reserve(values.size());
  for (const Value& value : values) all.push_back(value.*field);
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return HashOf(all);
}

uint64_t InputsOf(const Node& node) { return HashOfAll(node.reads, &Value::digest); }
uint64_t OutputsOf(const Node& node) { return HashOfAll(node.writes, &Value::digest); }

void AddTo(Digests& digests, const std::vector<Value>& values) {
  for (const Value& value : values) {
    digests.insert(value.digest);
    for (const Value::Row& row : value.rows) digests.insert(row.digest);
  }
}

bool Holds(const Digests& digests, const Value& value) {
  const auto holds_row = [&](const Value::Row& row) { return digests.contains(row.digest); };
  return digests.contains(value.digest) || (!value.rows.empty() && !value.is_labelled() &&
                                            std::ranges::all_of(value.rows, holds_row));
}

bool HasOneThread(const Survey& run) {
  size_t threads = 0;
  for (uint32_t i = 0; i < run.catalog.queue_count(); ++i)
    threads += !run.catalog.queue(QueueId{i}).device;
  return threads == 1;
}

std::set<uint64_t> RequestsOf(const Flow& flow) {
  std::set<uint64_t> requests;
  for (const Node& node : flow.nodes) {
    for (const Value& value : node.writes) {
      for (const Value::Row& row : value.rows) requests.insert(row.request);
    }
  }
  requests.erase(0);
  return requests;
}

// A labelled value comes to stand for the rows of the paired requests alone, and goes if it has
// none. `paired` gives each one's number in the first run.
void KeepPairedRows(std::vector<Value>& values, const std::map<uint64_t, uint64_t>& paired) {
  for (Value& value : values) {
    if (!value.is_labelled()) continue;
    std::map<uint64_t, uint64_t> digests;
    value.size = 0;
    for (const Value::Row& row : value.rows) {
      const auto found = paired.find(row.request);
      if (found == paired.end()) continue;
      digests[found->second] = row.digest;
      value.size += row.size;
    }
    value.digest = HashOf(digests);
  }
  std::erase_if(values, [](const Value& value) { return value.size == 0; });
}

// The ops of one name that are still without a counterpart, in each run.
class Group {
 public:
  void Add(int side, NodeId id) { left_[side].push_back(id); }

  void LineUp(Lineup& lineup, const std::array<Digests, 2>& others_results, RowSizes& row_sizes) {
    const bool are_as_many = left_[0].size() == left_[1].size();
    // Then their rows must also be in their places.
    const bool are_as_large = are_as_many && BytesOf(lineup, 0) == BytesOf(lineup, 1);
    // Ranks often hold equal values, and each had better pair with itself.
    const auto pair_by = [&](const auto& key_of) {
      const auto on_its_device = [&](const Side& side, NodeId id) {
        const Key key = key_of(side, id);
        return key ? HashOf(std::pair(*key, side[id].op.device.value_or(0))) : key;
      };
      if (!lineup.is_placed_otherwise) PairBy(lineup, on_its_device);
      PairBy(lineup, key_of);
    };
    const auto in_order = [](const Side&, NodeId) -> Key { return 0; };
    // One thread makes its calls in one order, so two results that change places differ.
    if (are_as_many && lineup.is_repeat && HasOneThread(lineup.sides[0].run)) pair_by(in_order);
    pair_by([](const Side& side, NodeId id) -> Key {
      return HashOf(std::pair(InputsOf(side[id]), OutputsOf(side[id])));
    });
    pair_by([](const Side& side, NodeId id) -> Key { return OutputsOf(side[id]); });
    // A split may repeat or restage a value. But where the runs do the same work, each result must
    // come up as often in both, or a few small numbers would always agree.
    for (const int side : {0, 1}) {
      std::erase_if(left_[side], [&](NodeId id) {
        const Node& node = lineup.sides[side][id];
        const Digests& known = node.computes() ? lineup.sides[1 - side].has : others_results[side];
        const auto is_known = [&](const Value& value) { return Holds(known, value); };
        if (are_as_large || (are_as_many && !node.has_equal_rows())) return false;
        if (!std::ranges::all_of(node.writes, is_known)) return false;
        lineup.sides[side].matches[id].state = State::kSame;
        return true;
      });
    }
    pair_by([](const Side& side, NodeId id) {
      return side[id].reads.empty() ? Key() : InputsOf(side[id]);
    });
    pair_by(WeightsOf);
    if (left_[0].size() == left_[1].size() || lineup.is_repeat || IsOfReadBacks(lineup)) {
      pair_by(in_order);
    }
    if (left_[0].empty() || left_[1].empty()) return;
    Link(lineup.sides[0][left_[0].front()], lineup.sides[1][left_[1].front()], row_sizes);
  }

  // They may be the same values, cut otherwise.
  static void Link(const Node& a, const Node& b, RowSizes& row_sizes) {
    for (const auto values : {&Node::reads, &Node::writes}) {
      const std::vector<uint64_t> sizes[] = {SizesOf(a.*values), SizesOf(b.*values)};
      for (size_t i = 0; sizes[0].size() == sizes[1].size() && i < sizes[0].size(); ++i) {
        row_sizes.Link(sizes[0][i], sizes[1][i]);
      }
    }
  }

 private:
  static std::vector<uint64_t> SizesOf(const std::vector<Value>& values) {
    std::vector<uint64_t> sizes;
    for (const Value& value : values) {
      if (!value.is_labelled()) sizes.push_back(value.size);
    }
    std::ranges::sort(sizes);
    return sizes;
  }

  // Its largest input that nothing has computed.
  static Key WeightsOf(const Side& side, NodeId id) {
    const Value* largest = nullptr;
    for (const Value& read : side[id].reads) {
      if (largest != nullptr && read.size <= largest->size) continue;
      bool is_computed = false;
      side.flow.ForEachProducer(id, &read, [&](NodeId by) { is_computed |= side[by].computes(); });
      if (!is_computed) largest = &read;
    }
    return largest == nullptr ? Key() : largest->digest;
  }

  uint64_t BytesOf(const Lineup& lineup, int side) const {
    uint64_t bytes = 0;
    for (const NodeId id : left_[side]) bytes += lineup.sides[side][id].BytesWritten();
    return bytes;
  }

  bool IsOfReadBacks(const Lineup& lineup) const {
    return !left_[0].empty() && lineup.sides[0][left_[0].front()].is_read_back;
  }

  static State Judge(const Node& a, const Node& b, bool is_repeat) {
    if (OutputsOf(a) == OutputsOf(b)) return State::kSame;
    const bool are_comparable =
        a.BytesWritten() == b.BytesWritten() || (a.has_equal_rows() && b.has_equal_rows());
    return is_repeat || are_comparable ? State::kDiffers : State::kResized;
  }

  // Those with one key pair in order.
  template <typename KeyOf>
  void PairBy(Lineup& lineup, const KeyOf& key_of) {
    auto& [a, b] = lineup.sides;
    if (left_[0].empty() || left_[1].empty()) return;
    absl::flat_hash_map<uint64_t, std::vector<NodeId>> waiting;  // The first last.
    for (const NodeId id : left_[1] | std::views::reverse) {
      if (const Key key = key_of(b, id)) waiting[*key].push_back(id);
    }
    for (const NodeId id : left_[0]) {
      const Key key = key_of(a, id);
      const auto found = key ? waiting.find(*key) : waiting.end();
      if (found == waiting.end() || found->second.empty()) continue;
      const NodeId other = found->second.back();
      found->second.pop_back();
      a.matches[id] = {Judge(a[id], b[other], lineup.is_repeat), other};
      b.matches[other] = {a.matches[id].state, id};
    }
    for (const int side : {0, 1}) {
      std::erase_if(left_[side],
                    [&](NodeId id) { return lineup.sides[side].matches[id].counterpart; });
    }
  }

  std::array<std::vector<NodeId>, 2> left_;
};

void PairRequests(Lineup& lineup, RequestPairs pairs) {
  const std::set<uint64_t> ids[] = {RequestsOf(lineup.sides[0].flow),
                                    RequestsOf(lineup.sides[1].flow)};
  if (ids[0].empty() || ids[1].empty()) return;
  const bool are_given = !pairs.empty();
  for (const uint64_t id : ids[0]) {
    if (!are_given) pairs.emplace_back(id, id);
  }
  std::map<uint64_t, uint64_t> paired[2];
  for (const auto& [first, second] : pairs) {
    if (!ids[0].contains(first) || !ids[1].contains(second)) continue;
    paired[0][first] = first;
    paired[1][second] = first;
  }
  lineup.shares_no_request = paired[0].empty();
  lineup.goes_by_labels = paired[0].size() != ids[0].size() || paired[1].size() != ids[1].size();
  for (const int side : {0, 1}) {
    for (Node& node : lineup.sides[side].flow.nodes) {
      if (!lineup.goes_by_labels) break;
      KeepPairedRows(node.reads, paired[side]);
      KeepPairedRows(node.writes, paired[side]);
    }
  }
}

// Of the run whose ops are smaller, if a third or more of the ops that both have are so.
std::optional<int> FindSmaller(const std::map<Word, std::array<uint64_t, 2>>& largest_results) {
  int shared = 0;
  int votes = 0;
  for (const auto& [name, sizes] : largest_results) {
    if (sizes[0] == 0 || sizes[1] == 0) continue;
    ++shared;
    votes += (sizes[0] > sizes[1]) - (sizes[0] < sizes[1]);
  }
  if (votes == 0 || 3 * std::abs(votes) < shared) return std::nullopt;
  return votes > 0 ? 1 : 0;
}

}  // namespace

Lineup::Lineup(Side a, Side b, const Words& words, const RequestPairs& requests, bool is_repeat,
               RowSizes& row_sizes)
    : sides{std::move(a), std::move(b)},
      words(words),
      is_repeat(is_repeat),
      is_placed_otherwise(sides[0].run.devices.size() != sides[1].run.devices.size()) {
  PairRequests(*this, requests);
  std::map<Word, Group> groups;
  std::map<Word, std::array<uint64_t, 2>> largest_results;
  std::array<Digests, 2> others_results;
  std::array<uint64_t, 2> bytes_read_back = {};
  for (const int side : {0, 1}) {
    Side& own = sides[side];
    own.matches.resize(own.size());
    for (NodeId id = 0; id < own.size(); ++id) {
      const Node& node = own[id];
      AddTo(own.has, node.reads);
      AddTo(own.has, node.writes);
      if (node.computes() && !node.is_hashed) own.matches[id].state = State::kUnhashed;
      if (node.writes.empty() || (!node.computes() && !node.is_read_back)) continue;
      own.matches[id].state = State::kLone;
      const Word name = node.computes() ? node.name : kReadBack;
      groups[name].Add(side, id);
      largest_results[name][side] = std::max(largest_results[name][side], node.BytesWritten());
      if (!node.is_read_back) continue;
      AddTo(others_results[1 - side], node.writes);
      bytes_read_back[side] += node.BytesWritten();
    }
  }
  for (auto& [name, group] : groups) group.LineUp(*this, others_results, row_sizes);
  for (NodeId id = 0; id < sides[0].size(); ++id) {
    const Match& match = sides[0].matches[id];
    if (match.state != State::kResized) continue;
    Group::Link(sides[0][id], sides[1][*match.counterpart], row_sizes);
  }
  // A split or a repeat that works on fewer rows has lost some.
  if (is_placed_otherwise || is_repeat) return;
  smaller = FindSmaller(largest_results);
  if (smaller && bytes_read_back[*smaller] < bytes_read_back[1 - *smaller]) batched = 1 - *smaller;
}

Lineup::Launch Lineup::LaunchOf(const Node& node) const {
  const std::string_view config = words[node.config];
  return {node.name, config.substr(0, config.rfind(", grid "))};
}

std::set<Lineup::Launch> Lineup::LaunchesOf(int side) const {
  std::set<Launch> launches;
  for (const Node& node : sides[side].flow.nodes) launches.insert(LaunchOf(node));
  return launches;
}

bool Lineup::HasStandIn(const Node& node) const {
  return node.computes() && !words[node.config].starts_with("block size");
}

std::vector<const Value*> Lineup::OtherInputs(int side, NodeId id,
                                              std::optional<NodeId> counterpart) const {
  const Side& own = sides[side];
  const Node* other = counterpart ? &sides[1 - side][*counterpart] : nullptr;
  std::vector<const Value*> inputs;
  for (const Value& read : own[id].reads) {
    bool is_same = other == nullptr || smaller
                       ? OtherHas(side, read)
                       : std::ranges::count(other->reads, read.digest, &Value::digest) != 0;
    if (!is_same && smaller) {
      // Reads have no rows, but whatever wrote them has.
      is_same = true;
      own.flow.ForEachProducer(id, &read, [&](NodeId producer) {
        const auto is_had = [&](const Value& value) { return OtherHas(side, value); };
        is_same &= std::ranges::all_of(own[producer].writes, is_had);
      });
    }
    if (!is_same) inputs.push_back(&read);
  }
  return inputs;
}

bool Lineup::OtherHas(int side, const Value& value) const {
  return Holds(sides[1 - side].has, value);
}

}  // namespace racecheck::checker::diff::flow
