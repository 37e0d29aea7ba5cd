// What one process's indices stand for.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "checker/job/catalog.h"
#include "checker/job/task.h"
#include "checker/schedule/observer.h"
#include "checker/schedule/scheduler.h"
#include "common/ids.h"
#include "trace/read/reader.h"

namespace racecheck::checker {

// Numbers the address spaces of a job.
class Spaces {
 public:
  SpaceId Private(uint32_t process) { return {next_++, process}; }
  SpaceId OfSharedObject(std::string_view key);

 private:
  uint64_t next_ = 1;
  absl::flat_hash_map<std::string, uint64_t> shared_;
};

// How well an op's accesses are known.
enum class Precision : uint8_t { kNoAccess, kExact, kApproximate, kOpaque };

inline Precision PrecisionOf(std::span<const trace::Access> accesses, bool is_opaque,
                             Origin origin) {
  if (is_opaque) return Precision::kOpaque;
  // The host's own accesses are many, and would hide how little is known of the devices' work.
  if (accesses.empty() || origin.host_access) return Precision::kNoAccess;
  bool is_approximate = false;
  for (const trace::Access& access : accesses) is_approximate |= access.approximate;
  return is_approximate ? Precision::kApproximate : Precision::kExact;
}

struct OpCounts {
  uint64_t all = 0;
  uint64_t exact = 0;
  uint64_t approximate = 0;
  uint64_t opaque = 0;

  void Add(Precision precision) {
    ++all;
    exact += precision == Precision::kExact ? 1 : 0;
    approximate += precision == Precision::kApproximate ? 1 : 0;
    opaque += precision == Precision::kOpaque ? 1 : 0;
  }
  void Add(const OpCounts& other);
};

struct QueueState {
  QueueId id{};
  std::optional<uint32_t> device;
  SlotClaim* claim = nullptr;  // Null once released.
  Shared<Node> last;
  // Whether ops have started from this queue with no issuer behind them.
  bool is_root = false;
};

// What a graph's op touches, from the first launch that does not patch it.
struct KeptAccesses {
  MemoryAccesses accesses;
  Precision precision = Precision::kNoAccess;
  bool known = false;
};

struct Abridgement;

struct GraphState {
  uint64_t id = 0;
  std::string_view name;
  std::span<const trace::Op> ops;
  std::vector<uint32_t> ends;  // The launch finishes when these ops have.
  bool can_fold = false;
  std::vector<KeptAccesses> kept;  // By op.

  // The latest launch that ran each op, unpatched.
  Shared<Node> checked_by;
  std::optional<QueueId> checked_on;
  std::optional<Task> folded;
  OpCounts folded_counts;
  bool folded_needs_initializing = false;

  uint64_t unabridged_launches = 0;
  std::shared_ptr<Abridgement> abridgement;  // From its latest rehearsal.
};

class Names : public trace::Declarations {
 public:
  Names(Catalog& catalog, Spaces& spaces, Observer& observer)
      : catalog_(catalog), spaces_(spaces), observer_(observer) {}

  // Before anything is declared.
  void SetProcess(uint32_t process);

  void OnQueue(trace::QueueIndex index, const v1::Queue& queue) override;
  void OnSite(trace::SiteIndex index, const v1::Site& declared) override;
  void OnBuffer(trace::BufferIndex index, const trace::Buffer& declared) override;
  void OnBufferAmended(trace::BufferIndex index, const trace::Buffer& declared) override;
  void OnGraph(trace::GraphIndex index, const trace::Graph& graph) override;
  void OnLayerPlan(const v1::LayerPlan& plan) override { observer_.OnLayerPlan(plan); }
  void OnGap(std::string_view reason) override { ++gaps[std::string(reason)]; }
  void OnNote(std::string_view text) override { notes.emplace_back(text); }
  void OnHazard(const trace::Hazard& declared) override;

  Shared<Node>& event(trace::EventIndex index) { return events_.Grown(index); }
  Shared<Node>& op_with_id(trace::OpIndex index) { return ids_.Grown(index); }
  // Null for a raw address.
  Buffer* BufferOf(const trace::Access& access) const {
    return access.buffer == trace::kNoBuffer ? nullptr : buffers[access.buffer].get();
  }
  [[gnu::always_inline]] void AppendAccesses(std::span<const trace::Access> listed, Origin origin,
                                             MemoryAccesses::List& accesses) {
    for (const trace::Access& access : listed) {
      access_cache_.Append(access, origin, BufferOf(access), accesses);
    }
  }
  // The space of an access, and the address that its offset counts from.
  std::pair<SpaceId, geometry::Address> OriginOf(const trace::Access& access) const {
    const Buffer* buffer = BufferOf(access);
    if (buffer == nullptr) return {addresses_, 0};
    return {buffer->space, buffer->info.base};
  }
  void Release(const trace::Release& release, Order& order);

  IdVector<trace::QueueIndex, QueueState> queues;
  IdVector<trace::SiteIndex, Origin> origins;
  IdVector<trace::BufferIndex, Shared<Buffer>> buffers;
  IdVector<trace::GraphIndex, GraphState> graphs;
  std::vector<std::string> notes;
  std::map<std::string, uint64_t> gaps;  // How often each reason was given.
  uint64_t next_position = 0;            // Of the op to be read next.

 private:
  Catalog& catalog_;
  Spaces& spaces_;
  Observer& observer_;
  uint32_t process_ = 0;
  SpaceId addresses_;
  AccessCache access_cache_;
  std::deque<SlotClaim> claims_;  // Held steps may outlast their queue's release.
  IdVector<trace::EventIndex, Shared<Node>> events_;
  IdVector<trace::OpIndex, Shared<Node>> ids_;
};

}  // namespace racecheck::checker
