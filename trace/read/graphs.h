// The graphs of one file. A graph is checked in three stages, since it may name what is declared
// after it, and a launch may patch away a name that was released:
//   - declared: the rules that need nothing outside it;
//   - linked, at its first launch: its ids become indices. It is linked again only after the
//     release of a name that some graph uses, so a launch otherwise costs O(patches);
//   - audited, when released or at the end, if it was never launched.
//
// Methods throw when the trace breaks a rule; see invalid.h.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "trace/input.h"
#include "trace/read/draft.h"
#include "trace/read/id_table.h"
#include "trace/read/names.h"
#include "trace/read/reader.h"

namespace racecheck::trace {

class Graphs {
 public:
  Graphs(Names& names, Declarations& declarations, Detail detail);
  ~Graphs();

  void Declare(const Field& field);

  // For a launch outside any graph: sets its target and patches, counts the graph's allocs and
  // frees, and adds the graph's releases to the draft's.
  void Launch(Draft& draft);

  // The graph's ops last until DropReleased, unless they are taken first.
  GraphIndex Release(uint64_t id);
  void DropReleased() {
    if (!released_.empty()) Drop();
  }
  std::shared_ptr<const void> TakeReleased();

  // A cut file may lack declarations that its graphs name.
  void AuditUnlaunched(const FieldSource& source, bool cut);

 private:
  struct State;

  uint64_t Epoch() const;
  void Drop();
  State* Find(uint64_t id);

  State& ResolveLaunch(Draft& draft, int depth);
  void Link(State& graph, int depth);
  void LinkOp(State& graph, Draft& draft, int depth);
  void LinkAccesses(State& graph, Draft& draft);
  void RunEffects(State& graph, Draft& launch);

  // False if something is not declared yet, which throws instead if `final`.
  bool Audit(State& graph, int depth, bool final);
  bool AuditOp(State& graph, Draft& draft, int depth, bool final);

  Names& names_;
  Declarations& declarations_;
  Detail detail_;
  IdTable<GraphIndex> ids_{"graph"};
  uint64_t pass_ = 0;  // Numbers each walk over nested graphs, so that it can mark what it visited.
  IdVector<GraphIndex, std::unique_ptr<State>> live_;
  std::vector<std::unique_ptr<State>> released_;
  absl::btree_map<uint64_t, std::unique_ptr<State>> unaudited_;  // Released ones, by id.
};

}  // namespace racecheck::trace
