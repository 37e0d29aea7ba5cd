#include "checker/schedule/folding.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "common/ids.h"

namespace racecheck::checker {
namespace {

bool IsPlain(const trace::Op& op) {
  return op.action == trace::Action::kNone && !op.opaque && !op.step && op.part_of == 0 &&
         std::ranges::all_of(op.accesses, [](const trace::Access& a) { return a.tag == 0; }) &&
         std::ranges::all_of(op.after,
                             [&](trace::OpIndex other) { return Raw(other) < op.position; });
}

}  // namespace

bool LayersAreInOrder(std::span<const trace::Op> graph) {
  std::set<uint32_t> layers;
  std::set<uint32_t> in_order;
  std::vector<std::optional<uint32_t>> highest_reached(graph.size());
  for (const trace::Op& op : graph) {
    std::optional<uint32_t> before;
    for (const trace::OpIndex other : op.after)
      before = std::max(before, highest_reached[Raw(other)]);
    highest_reached[op.position] = std::max(before, op.layer);
    if (!op.layer) continue;
    layers.insert(*op.layer);
    if (before && *before < *op.layer && *before + 1 == *op.layer) in_order.insert(*op.layer);
  }
  return std::ranges::all_of(layers, [&](uint32_t layer) {
    return layer == 0 || !layers.contains(layer - 1) || in_order.contains(layer);
  });
}

bool CanFold(std::span<const trace::Op> graph) {
  return std::ranges::all_of(graph, IsPlain) && LayersAreInOrder(graph);
}

void RemoveRepeats(MemoryAccesses::List& accesses) {
  using Axes = std::vector<std::pair<uint64_t, uint64_t>>;
  std::set<std::tuple<const Buffer*, geometry::Address, geometry::Address, Axes, uint64_t>> seen;
  std::erase_if(accesses, [&](const Shared<MemoryAccess>& access) {
    const geometry::Region& region = access->region;
    Axes axes;
    for (const geometry::Axis& axis : region.axes) axes.emplace_back(axis.count, axis.stride_bytes);
    return !seen.emplace(access->buffer.get(), region.start, region.run_bytes, std::move(axes),
                         access->accessor.bits())
                .second;
  });
}

}  // namespace racecheck::checker
