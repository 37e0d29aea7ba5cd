// Findings as the rules leave them: small, and without the names and context that a report adds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "checker/job/task.h"
#include "checker/order/clock.h"
#include "checker/rules/kinds.h"

namespace racecheck::checker {

// Why a finding is only possible.
enum class Doubt : uint8_t {
  kNone,
  kApproximate,
  kUndecided,
  kOpaqueWriter,
  kInferredPlan,
  kObservedOrder,        // Order that was only observed removes it.
  kObservedOrderUnread,  // It may, but memory ran short before that was known.
};

// One op's part in a finding. Shadow state keeps only an op's site and time; the rest of `op` is
// filled in by reading the trace again.
struct Party {
  static Party Current(const Task& task, Time time, std::string_view role);
  static Party Earlier(SiteId site, Time time, std::string_view role);

  OpInfo op;
  bool op_known = true;
  Time time = kNoTime;  // kNoTime if it never ran.
  std::string_view role;
  std::optional<geometry::Region> region;
  std::optional<BufferInfo> buffer;
  std::string thread;  // Of a Hazard.
};

std::string_view Role(trace::Mode mode);
Party PartyOf(const Task& task, Time time, const MemoryAccess& access);

struct Witness {
  std::vector<Party> parties;
  Doubt doubt = Doubt::kNone;
  uint64_t space = 0;                     // That of the parties' regions.
  std::optional<geometry::Address> byte;  // One that shows the mistake.
  std::string subject;  // Completes the report's headline, for kinds without a buffer.
  std::vector<std::string> details;
  std::string advice;  // In place of its kind's.
  // An op that is not part of the finding's identity but is unordered with its only party.
  Time unordered_with = kNoTime;
  // Of a lifetime finding: the use is outside the buffer's life in every schedule.
  bool ordered_wrongly = false;
};

struct FindingKey {
  static constexpr SiteId kNoSite{UINT32_MAX};

  FindingKey(Kind kind, SiteId a = kNoSite, SiteId b = kNoSite)  // NOLINT: a kind alone is a key.
      : kind(kind), low(std::min(a, b)), high(std::max(a, b)) {}

  const KindInfo& info() const {
    if (is_within_kernel) return WithinOneKernel(kind);
    return kind == Kind::kAtomicOrder && high == kNoSite ? AtomicOrderWithinOneOp() : InfoOf(kind);
  }
  Severity SeverityWith(Doubt doubt) const {
    return doubt == Doubt::kNone ? info().severity : Severity::kWarning;
  }

  friend auto operator<=>(const FindingKey&, const FindingKey&) = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const FindingKey& key) {
    return Hash::combine(std::move(hash), key.kind, key.is_within_kernel, key.low, key.high);
  }

  Kind kind;
  bool is_within_kernel = false;  // It is a Hazard, so no wait between ops mends it.
  SiteId low;
  SiteId high;
};

using Keys = absl::flat_hash_set<FindingKey>;

struct Finding {
  FindingKey key;
  Severity severity = Severity::kWarning;
  uint64_t count = 0;
  Time last_counted = kNoTime;
  Witness witness;
  // Of a race: whether it has occurred with that site's op as the later one in its file.
  bool low_came_later = false;
  bool high_came_later = false;
};

// One finding per key, in order of discovery, with the first witness of its highest severity.
//
// N sites that share a workspace make N * N pairs. So past `flood` findings, a pair is left out if
// both its sites are in a few already, and the findings grow only with the sites.
class Findings {
 public:
  explicit Findings(size_t flood = SIZE_MAX) : flood_(flood) {}

  // Counts occurrences, once per op unless `time` is kNoTime. Returns the witness to fill in if
  // this occurrence is the one to show, and otherwise null.
  Witness* Add(FindingKey key, Time time = kNoTime, Doubt doubt = Doubt::kNone, uint64_t times = 1);
  // In an occurrence that has been added, the op of `site` is the later one in its file.
  void MarkLater(FindingKey key, SiteId site);

  const Finding* Find(FindingKey key) const;
  // Whether another occurrence in the op at `time` would change nothing.
  bool IsCounted(FindingKey key, Time time, Doubt doubt) const;
  Time last_counted() const { return last_counted_; }  // Of any finding.
  // Whether any has been left out. From then on a rule need not look for every pair.
  bool flooded() const { return flooded_; }
  void LeaveOut(const Keys& keys);
  // From now on any might be false, so none is kept. Only that there was one is noted.
  void Distrust() { is_distrusted_ = true; }
  bool has_distrusted() const { return has_distrusted_; }

  std::deque<Finding>& all() { return findings_; }
  const std::deque<Finding>& all() const { return findings_; }

 private:
  bool Admit(FindingKey key);

  std::deque<Finding> findings_;
  absl::flat_hash_map<FindingKey, size_t> index_;
  Time last_counted_ = kNoTime;
  size_t flood_;
  absl::flat_hash_map<SiteId, size_t> pairs_by_site_;
  bool flooded_ = false;
  bool is_distrusted_ = false;
  bool has_distrusted_ = false;
};

inline bool RestsOnObservedOrder(Doubt doubt) {
  return doubt == Doubt::kObservedOrder || doubt == Doubt::kObservedOrderUnread;
}

}  // namespace racecheck::checker
