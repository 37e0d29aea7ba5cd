// A short form of a graph that has patches, tags, signals or collectives, which folding.h cannot
// take. It is made from a rehearsal, a launch that ran op by op, and stands for later ones on its
// queue.
//
// A buffer varies if the rehearsal tagged it, or patched an access of it. The accesses of such
// buffers still run op by op, in their order. All the others are fixed: the rehearsal has checked
// them against each other, so they run as two tasks that have each distinct region once. One has
// those that conflict with a partner's (see ensembles.h), and the other the rest.
//
//   the graph                                   its abridged launch
//   1 norm     read x, write tmp                start
//   2 append   read tmp, write kv[patched]      shared   write out, read the peer's out
//   3 attend   read kv[patched], write out      own      read x, write tmp
//   4 signal, and await the peer's              2        write kv[patched]
//   5 reduce   read the peer's out, write tmp   3        read kv[patched]
//   6 signal, and await the peer's              finish   follows 3, and the peer's `shared`
//
// Seen from outside, each access follows and precedes no more than it truly does. So this can give
// a finding that the job does not have, but cannot hide that the job has some. Only a clean result
// is believed, and at the first finding the job is read again without abridging.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "checker/schedule/names.h"

namespace racecheck::checker {

struct Ensemble;

// Whether its ops are only tasks, signals, awaits and collectives, each after earlier ones.
bool CanAbridge(std::span<const trace::Op> graph);

struct Abridgement {
  struct Fixed {
    Shared<MemoryAccess> access;
    Shared<Node> op;  // In the rehearsal.
    bool is_shared = false;
  };
  struct VaryingOp {
    uint32_t position = 0;
    bool is_patched = false;
    bool is_end = true;                      // No other follows it.
    absl::InlinedVector<uint32_t, 4> after;  // Indices of some of those that it follows.
  };

  // `finishes` has the node of each of the launch's ops. Null if the fixed accesses cannot be kept
  // apart from the rest.
  static std::shared_ptr<Abridgement> Of(const trace::Op& launch, const GraphState& graph,
                                         std::span<const Shared<Node>> finishes, Names& names);

  bool Varies(const trace::Access& access) const {
    return Raw(access.buffer) < buffers.size() && buffers[access.buffer].varies;
  }
  // Whether the launch differs from the rehearsal only in its accesses of the buffers that vary.
  bool Fits(const trace::Op& launch, const GraphState& graph, const Names& names) const;
  // Turns `fixed` into the two tasks.
  void Condense();

  // What the rehearsal's buffer indices stood for.
  struct Known {
    Shared<Buffer> buffer;
    bool varies = false;
  };
  IdVector<trace::BufferIndex, Known> buffers;
  std::vector<Fixed> fixed;
  std::vector<VaryingOp> varying;
  OpCounts counts;  // Of the other ops.
  Task shared;
  Task own;

  // Of the rehearsal.
  QueueId queue{};
  uint64_t round = 0;
  Shared<Node> start;
  Shared<Node> finish;

  std::shared_ptr<Ensemble> ensemble;  // Once all its partners' rehearsals have been read.
  uint32_t seat = 0;                   // Its number there.
  std::vector<uint32_t> ranks;         // On each of the ensemble's communicators.
};

}  // namespace racecheck::checker
