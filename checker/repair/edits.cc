#include "checker/repair/edits.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

using v1::Op;
using v1::Trace;

struct OpIds {
  uint64_t own = 0;
  uint64_t highest_named = 0;
  bool releases = false;
};

// Much quicker than parsing the op.
OpIds ScanIds(std::string_view payload) {
  OpIds ids;
  const auto name = [&](uint64_t id) { ids.highest_named = std::max(ids.highest_named, id); };
  for (protozero::pbf_reader op(payload.data(), payload.size()); op.next();) {
    const bool varint = op.wire_type() == protozero::pbf_wire_type::varint;
    if (op.tag() == Op::kIdFieldNumber && varint) {
      name(ids.own = op.get_uint64());
    } else if (op.tag() == Op::kAfterFieldNumber && varint) {
      name(op.get_uint64());
    } else if (op.tag() == Op::kAfterFieldNumber &&
               op.wire_type() == protozero::pbf_wire_type::length_delimited) {
      for (const uint64_t id : op.get_packed_uint64()) name(id);
    } else {
      ids.releases |= op.tag() == Op::kReleaseFieldNumber;
      op.skip();
    }
  }
  return ids;
}

// New ids start above every id in use, or far from both ends where there is no room above.
uint64_t FirstFreeId(uint64_t highest) {
  constexpr uint64_t kFarFromBothEnds = 0x5d1e'ce00'0000'0000;
  return highest < UINT64_MAX - UINT32_MAX ? highest + 1 : kFarFromBothEnds;
}

struct Survey {
  bool needs_graphs = false;
  std::vector<const Edge*> graph_edges;
  std::map<uint64_t, uint64_t> launched;  // From the position of each of their launches, its graph.
};

void AddGraphEdge(const Edge& edge, uint64_t outermost_graph, Edits& edits) {
  // The edge's own graph id may be that of a copy, from a reading with earlier edges.
  v1::Graph* graph = &edits.graphs.at(outermost_graph);
  for (size_t depth = 1; depth + 1 < edge.from.path.size(); ++depth) {
    graph = &edits.graphs.at(graph->op(static_cast<int>(edge.from.path[depth])).launch());
  }
  const uint64_t source = IdOfOp(*graph, edge.from.path.back());
  Op& target = *graph->mutable_op(static_cast<int>(edge.to.path.back()));
  if (std::ranges::count(target.after(), source) == 0) target.add_after(source);
}

// Fills in what depends on the file: ids, and graphs.
absl::Status Complete(const trace::Input& input, Survey& survey, Edits& edits) {
  if (edits.ops.empty() && !survey.needs_graphs) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto source, input.Open());
  uint64_t highest = 0;
  auto edit = edits.ops.begin();
  for (trace::Field field; source->Next(field);) {
    if (field.number == Trace::kGraphFieldNumber && survey.needs_graphs) {
      auto graph = ParseField<v1::Graph>(field.payload);
      edits.graphs[graph.id()] = std::move(graph);
    }
    if (field.number != Trace::kOpFieldNumber) continue;
    const OpIds ids = ScanIds(field.payload);
    highest = std::max(highest, ids.highest_named);
    if (ids.releases) {
      const Op op = ParseField<Op>(field.payload);
      for (const uint64_t id : op.release().op()) highest = std::max(highest, id);
    }
    if (const auto launch = survey.launched.find(field.index); launch != survey.launched.end()) {
      launch->second = ParseField<Op>(field.payload).launch();
    }
    if (edit == edits.ops.end() || edit->first != field.index) continue;
    if (edit->second.is_source && ids.own != 0) edits.kept_ids.insert(edit->second.id = ids.own);
    ++edit;
  }
  RETURN_IF_ERROR(source->status());

  edits.first_free_op_id = FirstFreeId(highest);
  for (auto& [position, op] : edits.ops) {
    if (op.is_source && op.id == 0) op.id = edits.first_free_op_id++;
  }
  if (!edits.graphs.empty()) edits.first_free_graph_id = FirstFreeId(edits.graphs.rbegin()->first);
  for (const Edge* edge : survey.graph_edges) {
    AddGraphEdge(*edge, survey.launched[edge->from.path.front()], edits);
  }
  return absl::OkStatus();
}

}  // namespace

bool HasRelease(std::string_view op) { return ScanIds(op).releases; }

uint64_t FreeOpId(const v1::Graph& graph) {
  uint64_t highest = 0;
  for (const Op& op : graph.op()) highest = std::max(highest, op.id());
  return highest < UINT64_MAX ? highest + 1 : FirstFreeId(highest) + graph.op_size();
}

uint64_t IdOfOp(v1::Graph& graph, uint64_t position) {
  Op& op = *graph.mutable_op(static_cast<int>(position));
  if (op.id() == 0) op.set_id(FreeOpId(graph));
  return op.id();
}

absl::StatusOr<std::vector<Edits>> PlanEdits(std::span<const trace::Input* const> inputs,
                                             std::span<const Process> processes,
                                             std::span<const Edge> edges) {
  std::vector<Edits> edits(inputs.size());
  std::vector<Survey> surveys(inputs.size());
  const auto name = [&](const End& end) {
    return absl::StrCat(processes[end.process].number, ":", absl::StrJoin(end.path, "."));
  };
  const auto add_handshake = [&](const End& end, const std::string& key, bool posts) {
    const size_t input = processes[end.process].input;
    const bool in_graph = end.path.size() > 1;
    OpEdit& op = edits[input].ops[end.path.front()];
    op.handshakes.push_back({end.path, key, posts});
    op.is_source |= posts && !in_graph;
    edits[input].added_ops += in_graph ? 0 : 1;
    surveys[input].needs_graphs |= in_graph;
  };
  for (const Edge& edge : edges) {
    const auto& [from, to, graph_id, cause] = edge;
    const size_t input = processes[from.process].input;
    if (graph_id != 0) {
      surveys[input].needs_graphs = true;
      surveys[input].graph_edges.push_back(&edge);
      surveys[input].launched.try_emplace(from.path.front());
    } else if (from.process == to.process && from.path.size() == 1 && to.path.size() == 1) {
      edits[input].ops[from.path.front()].is_source = true;
      edits[input].ops[to.path.front()].after.push_back(from.path.front());
    } else {
      const std::string key = absl::StrCat("fix ", name(from), " to ", name(to));
      add_handshake(from, key, /*posts=*/true);
      add_handshake(to, key, /*posts=*/false);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    RETURN_IF_ERROR(Complete(*inputs[i], surveys[i], edits[i]));
  }
  return edits;
}

}  // namespace racecheck::checker
