// Lines two flows up by their values, with no labels.
//
// Ops that compute line up by their names, and read-backs with each other. Among those, equal
// results pair first. The rest pair by equal inputs, then by the same weights, then in order:
//
//   one device    layer(w0) layer(w1)                          layer(w2) read back
//   two devices   layer(w0) layer(w1) to_half copy to_float    layer(w2) read back
//                 same      same      lone         lone        differs   differs
//
// Other copies and fills never pair, since what matters of them shows where they are read.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "checker/diff/flow/flow.h"
#include "checker/diff/flow/row_sizes.h"

namespace racecheck::checker::diff::flow {

struct Match {
  enum class State : uint8_t {
    kIgnored,   // It takes no part: a copy, a fill, or work for another request.
    kUnhashed,  // It was not run.
    kSame,      // The other run has its results.
    kDiffers,
    kResized,  // Its counterpart's results are of another size, so nothing is known.
    kLone,
  };

  bool is_unlike() const { return state >= State::kDiffers; }

  State state = State::kIgnored;
  std::optional<NodeId> counterpart;
};

struct Side {
  const Node& operator[](NodeId id) const { return flow.nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(flow.nodes.size()); }

  Survey& run;
  Flow flow;
  std::vector<Match> matches;  // By node.
  // The digests of all its values and of their rows.
  absl::flat_hash_set<uint64_t> has;
};

struct Lineup {
  // `requests` pairs labels of the two runs. With none, they pair by number.
  Lineup(Side a, Side b, const Words& words, const RequestPairs& requests, bool is_repeat,
         RowSizes& row_sizes);

  // Whether the other run has that value somewhere, whole or row by row.
  bool OtherHas(int side, const Value& value) const;

  // The inputs of an op that are not those of `counterpart`, which is in the other run.
  std::vector<const Value*> OtherInputs(int side, NodeId id,
                                        std::optional<NodeId> counterpart) const;
  bool HasMoreDevices(int side) const {
    return sides[side].run.devices.size() > sides[1 - side].run.devices.size();
  }
  // An op's name and config, less its grid, which follows the batch even if rows are treated alike.
  using Launch = std::pair<Word, std::string_view>;
  Launch LaunchOf(const Node& node) const;
  std::set<Launch> LaunchesOf(int side) const;
  // Whether a virtual device computes it in a way of its own, as it does a routine of cuBLAS or one
  // of PyTorch's kernels. Only their configs start otherwise than with a block size.
  bool HasStandIn(const Node& node) const;

  std::array<Side, 2> sides;
  const Words& words;
  bool is_repeat = false;            // One command made both, so they should do the very same work.
  bool is_placed_otherwise = false;  // They use other numbers of devices.
  // Set if ops of the two runs work on other numbers of rows: the run whose ops are smaller.
  std::optional<int> smaller;
  // Set if they also have other amounts of results: the run that has other requests besides.
  std::optional<int> batched;
  // Both label rows, and not for the same requests. Only labelled results then count.
  bool goes_by_labels = false;
  bool shares_no_request = false;
};

}  // namespace racecheck::checker::diff::flow
