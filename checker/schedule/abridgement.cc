#include "checker/schedule/abridgement.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "checker/memory/region_index.h"
#include "checker/schedule/collectives.h"
#include "checker/schedule/folding.h"
#include "checker/schedule/launch.h"

namespace racecheck::checker {
namespace {

using trace::Action;

bool MayBeAbridged(const trace::Op& op) {
  const auto is_point_to_point = [](const trace::Call& call) { return IsPointToPoint(call.kind); };
  const bool has_simple_action = op.action == Action::kNone || op.action == Action::kSignal ||
                                 op.action == Action::kAwait || op.action == Action::kCollective;
  return has_simple_action && !op.opaque && !op.incidental && !op.observed && !op.step &&
         op.part_of == 0 && std::ranges::none_of(op.calls, is_point_to_point) &&
         std::ranges::all_of(op.after,
                             [&](trace::OpIndex other) { return Raw(other) < op.position; });
}

bool AreSame(const trace::Access& a, const trace::Access& b) {
  const auto fields = [](const trace::Access& access) {
    const trace::Atomic& atomic = access.atomic;
    return std::tie(access.mode, access.approximate, access.buffer, access.offset, access.size,
                    access.tag, atomic.op, atomic.type, atomic.returns, atomic.addends,
                    atomic.device);
  };
  const auto are_same = [](const trace::Dimension& x, const trace::Dimension& y) {
    return x.count == y.count && x.stride_bytes == y.stride_bytes;
  };
  return fields(a) == fields(b) && std::ranges::equal(a.dimensions, b.dimensions, are_same);
}

// False if an access that varies has no buffer.
bool FindVaryingBuffers(const trace::Op& launch, const GraphState& graph, const Names& names,
                        Abridgement& abridgement) {
  const auto note = [&](const trace::Access& access, bool varies) {
    if (access.buffer == trace::kNoBuffer) return !varies;
    Abridgement::Known& known = abridgement.buffers.Grown(access.buffer);
    known = {names.buffers[access.buffer], known.varies || varies};
    return true;
  };
  for (LaunchedOps ops(launch, graph); !ops.done();) {
    const auto [op, accesses, patched] = ops.Next();
    for (size_t i = 0; i < std::max(accesses.size(), op.accesses.size()); ++i) {
      const bool in_both = i < accesses.size() && i < op.accesses.size();
      const bool varies = !in_both || accesses[i].tag != 0 || !AreSame(accesses[i], op.accesses[i]);
      if (i < accesses.size() && !note(accesses[i], varies)) return false;
      if (i < op.accesses.size() && !note(op.accesses[i], varies)) return false;
    }
  }
  return true;
}

// Buffers may alias each other.
bool AreApart(const Abridgement& abridgement) {
  std::map<uint64_t, RegionIndex<TreeCell>> varying;
  for (const auto& [buffer, varies] : abridgement.buffers) {
    if (!varies || !buffer || buffer->info.size == 0) continue;
    const BufferInfo& info = buffer->info;
    varying[buffer->space.number].FindOrAdd({info.base, info.size});
  }
  geometry::OverlapCache overlaps;
  bool are_apart = true;
  for (const Abridgement::Fixed& fixed : abridgement.fixed) {
    const auto space = varying.find(fixed.access->space.number);
    if (space == varying.end()) continue;
    space->second.ForEachOverlap({fixed.access->region, overlaps},
                                 [&](TreeCell&) { return are_apart = false; });
  }
  return are_apart;
}

// Which site makes an access matters only to a finding, and a plain write finds all that any
// access of its bytes would.
void KeepStrongest(MemoryAccesses::List& accesses) {
  using Place = std::tuple<const Buffer*, uint64_t, geometry::Region>;
  const auto place = [](const MemoryAccess& access) {
    return Place(access.buffer.get(), access.space.number, access.region);
  };
  const auto is_plain_write = [](Accessor accessor) {
    return accessor.writes() && accessor.mode != trace::Mode::kAtomic;
  };
  absl::flat_hash_map<Place, const MemoryAccess*> writes;
  for (const Shared<MemoryAccess>& access : accesses) {
    if (is_plain_write(access->accessor)) writes.try_emplace(place(*access), access.get());
  }
  absl::flat_hash_set<std::pair<Place, uint64_t>> seen;
  std::erase_if(accesses, [&](const Shared<MemoryAccess>& access) {
    const auto write = writes.find(place(*access));
    Accessor anywhere = access->accessor;
    anywhere.site = {};
    return (write != writes.end() && write->second != access.get()) ||
           !seen.emplace(place(*access), anywhere.bits()).second;
  });
}

}  // namespace

bool CanAbridge(std::span<const trace::Op> graph) {
  return std::ranges::all_of(graph, MayBeAbridged) && LayersAreInOrder(graph);
}

std::shared_ptr<Abridgement> Abridgement::Of(const trace::Op& launch, const GraphState& graph,
                                             std::span<const Shared<Node>> finishes, Names& names) {
  constexpr size_t kMostAfter = 4;
  const auto made = std::make_shared<Abridgement>();
  if (!FindVaryingBuffers(launch, graph, names, *made)) return nullptr;

  std::map<uint32_t, SiteId> layers;
  // By op: the latest varying ops that it follows or is.
  std::vector<absl::InlinedVector<uint32_t, 4>> latest(graph.ops.size());
  for (LaunchedOps ops(launch, graph); !ops.done();) {
    const auto [op, accesses, patched] = ops.Next();
    const Origin origin = names.origins[op.site];
    // Order that is left out would not show as a race between two host accesses.
    if (origin.host_access) return nullptr;
    if (op.layer) layers.try_emplace(*op.layer, origin.site);
    bool varies = patched;
    MemoryAccesses::List fixed;
    for (const trace::Access& access : accesses) {
      varies |= made->Varies(access);
      if (!made->Varies(access)) names.AppendAccesses({&access, 1}, origin, fixed);
    }
    for (Shared<MemoryAccess>& access : fixed) {
      made->fixed.push_back({std::move(access), finishes[op.position]});
    }

    auto& after = latest[op.position];
    for (const trace::OpIndex other : op.after) {
      after.insert(after.end(), latest[Raw(other)].begin(), latest[Raw(other)].end());
    }
    std::ranges::sort(after, std::greater<>());
    after.erase(std::unique(after.begin(), after.end()), after.end());
    after.resize(std::min(after.size(), kMostAfter));
    if (!varies) {
      made->counts.Add(PrecisionOf(accesses, /*is_opaque=*/false, origin));
      continue;
    }
    for (const uint32_t other : after) made->varying[other].is_end = false;
    made->varying.push_back(
        {.position = static_cast<uint32_t>(op.position), .is_patched = patched, .after = after});
    after = {static_cast<uint32_t>(made->varying.size() - 1)};
  }
  for (const auto& [layer, site] : layers) made->own.folded_layers.push_back({layer, site});
  made->round = launch.round;
  return AreApart(*made) ? made : nullptr;
}

bool Abridgement::Fits(const trace::Op& launch, const GraphState& graph, const Names& names) const {
  const auto is_known = [&](const trace::Access& access) {
    return access.buffer == trace::kNoBuffer ||
           (Raw(access.buffer) < buffers.size() &&
            buffers[access.buffer].buffer.get() == names.BufferOf(access));
  };
  const auto fixed_of = [&](std::span<const trace::Access> accesses) {
    return accesses | std::views::filter([&](const trace::Access& a) { return !Varies(a); });
  };
  const auto fits = [&](const trace::Patch& patch, const VaryingOp& op) {
    return patch.position == op.position && std::ranges::all_of(patch.accesses, is_known) &&
           std::ranges::equal(fixed_of(patch.accesses), fixed_of(graph.ops[op.position].accesses),
                              AreSame);
  };
  return std::ranges::equal(launch.patches, varying | std::views::filter(&VaryingOp::is_patched),
                            fits);
}

void Abridgement::Condense() {
  for (Task* task : {&shared, &own}) {
    task->folded = true;
    task->accesses.Assign([&](MemoryAccesses::List& list) {
      for (const Fixed& each : fixed) {
        if (each.is_shared == (task == &shared)) list.push_back(each.access);
      }
      KeepStrongest(list);
    });
  }
  fixed = std::vector<Fixed>();
}

}  // namespace racecheck::checker
