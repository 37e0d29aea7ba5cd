#include "capture/lower/origins.h"

namespace racecheck::lower {

std::optional<Origins::Found> Origins::Of(uint64_t position, uint32_t inner) const {
  if (position >= ops_.size()) return std::nullopt;
  OpOrigin call = ops_[position].origin;
  log::Turn node;
  if (inner != 0) {
    const uint64_t graph = ops_[position].graph;
    if (graph == 0 || inner > graphs_[graph - 1].size()) return std::nullopt;
    const OpOrigin& own = graphs_[graph - 1][inner - 1];
    if (own.turn == log::Turn()) return std::nullopt;
    // A batch of copies is lowered as a graph, which no call launches.
    if (call.turn == log::Turn()) {
      call = own;
    } else {
      node = own.turn;
    }
  }
  if (call.turn == log::Turn()) return std::nullopt;
  return Found{{process_, call.turn, node, call.is_host_access}, call.time_ns};
}

}  // namespace racecheck::lower
