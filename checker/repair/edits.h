// What has to change in each file of a job to add some edges.
//
// Within one list an edge is an entry in `after`. Any other is a signal and an await, each an op of
// its own. A launch whose graph's ops get such an op launches a copy of the graph instead.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "checker/repair/edge.h"
#include "checker/schedule/pass.h"
#include "trace/input.h"
#include "trace/trace.pb.h"

namespace racecheck::checker {

// A signal after an op, or an await before it.
struct Handshake {
  Path path;
  std::string key;
  bool posts = false;
};

struct OpEdit {
  bool is_source = false;
  uint64_t id = 0;                         // If it is a source: its own, or a new one.
  absl::InlinedVector<uint64_t, 1> after;  // Positions.
  std::vector<Handshake> handshakes;       // At the op, or inside the graph that it launches.
};

struct Edits {
  absl::btree_map<uint64_t, OpEdit> ops;  // By position.
  // By id, with their new edges. Empty if no edge has an end in a graph.
  std::map<uint64_t, v1::Graph> graphs;
  absl::flat_hash_set<uint64_t> kept_ids;  // Sources' own, which must no longer be released.
  uint64_t added_ops = 0;
  uint64_t first_free_op_id = 0;
  uint64_t first_free_graph_id = 0;
};

// One for each of `inputs`. Reads once each file that changes.
absl::StatusOr<std::vector<Edits>> PlanEdits(std::span<const trace::Input* const> inputs,
                                             std::span<const Process> processes,
                                             std::span<const Edge> edges);

// The trace has been read before, so its fields are well formed.
template <class Message>
Message ParseField(std::string_view payload) {
  Message message;
  message.ParseFromArray(payload.data(), static_cast<int>(payload.size()));
  return message;
}

bool HasRelease(std::string_view op);

// An id that none of the graph's ops has.
uint64_t FreeOpId(const v1::Graph& graph);
// The id of the op at `position`, which is given one if need be.
uint64_t IdOfOp(v1::Graph& graph, uint64_t position);

}  // namespace racecheck::checker
