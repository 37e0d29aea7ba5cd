#include "checker/repair/edge.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

namespace racecheck::checker {
namespace {

struct Level {
  End end;
  uint64_t graph_id = 0;
};

// From the top-level op down to the op itself.
absl::InlinedVector<Level, 2> LevelsOf(const OpInfo& op) {
  absl::InlinedVector<Level, 2> levels;
  End end{op.position_in_graph, op.id.process, op.site};
  for (const GraphRun* run = op.graph.get(); run != nullptr; run = run->parent.get()) {
    levels.push_back({end, run->graph_id});
    end.position = run->position_in_parent;
    end.site = run->launch_site;
  }
  levels.push_back({{op.id.position, op.id.process, end.site, op.queue}});
  std::ranges::reverse(levels);
  return levels;
}

}  // namespace

std::optional<Edge> EdgeBetween(const OpInfo& from, const OpInfo& to, FindingKey cause) {
  const auto sources = LevelsOf(from);
  const auto targets = LevelsOf(to);
  for (size_t i = 0; i < std::min(sources.size(), targets.size()); ++i) {
    const End& source = sources[i].end;
    const End& target = targets[i].end;
    if (source.process != target.process || source.position != target.position) {
      return Edge{source, target, sources[i].graph_id, cause};
    }
  }
  return std::nullopt;
}

}  // namespace racecheck::checker
