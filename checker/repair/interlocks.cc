#include "checker/repair/interlocks.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "checker/schedule/lookup.h"
#include "common/status.h"
#include "geometry/overlap.h"

namespace racecheck::checker {
namespace {

constexpr geometry::Address kWordBytes = 8;
constexpr geometry::Address kMaxFlagRowBytes = 256;  // A word for each of 64 blocks or ranks.

bool SeesValues(const MemoryAccess& access) {
  const trace::Mode mode = access.accessor.mode;
  return mode == trace::Mode::kRead || mode == trace::Mode::kReadWrite || access.returns_old_value;
}

// Whether the shared bytes of the two accesses may be flags rather than data.
bool MayBeFlags(const MemoryAccess& read, const MemoryAccess& write, bool is_between_devices) {
  if (read.returns_old_value || write.returns_old_value) return true;
  if (is_between_devices && (read.accessor.approximate || write.accessor.approximate)) return true;
  // Two kernels that both update more than a word share a workspace.
  const bool both_update = read.accessor.writes() && SeesValues(write);
  const geometry::Address shorter_run = std::min(read.region.run_bytes, write.region.run_bytes);
  return shorter_run <= (both_update ? kWordBytes : kMaxFlagRowBytes);
}

bool MayPoll(const Task& reader, const Task& writer, const Catalog& catalog) {
  if (reader.opaque || writer.opaque) return reader.opaque && writer.opaque;
  const bool is_between_devices = reader.op.device != writer.op.device;
  // The ranks of one kernel may poll the data itself, whatever its size.
  const bool are_ranks =
      is_between_devices && catalog.site(reader.op.site).name == catalog.site(writer.op.site).name;
  for (const MemoryAccess& read : reader.accesses) {
    if (!SeesValues(read)) continue;
    for (const MemoryAccess& write : writer.accesses) {
      if (!write.accessor.writes() || read.space.number != write.space.number) continue;
      if (!are_ranks && !MayBeFlags(read, write, is_between_devices)) continue;
      if (geometry::FindSharedByte(read.region, write.region).outcome !=
          geometry::ByteSearch::Outcome::kNone) {
        return true;
      }
    }
  }
  return false;
}

// An imported plan spells out its waits, so its steps hide none.
bool IsKernel(const Task& task, const Catalog& catalog) {
  const Terms* terms = catalog.terms(task.op.site);
  return task.op.device && (terms == nullptr || !terms->wait.empty());
}

// The two ops that a race or an unchecked finding shows to be unordered.
std::optional<std::pair<Time, Time>> UnorderedPair(const Finding& finding) {
  const std::vector<Party>& parties = finding.witness.parties;
  const Kind kind = finding.key.kind;
  if (kind == Kind::kUnchecked) return std::pair(parties[0].time, finding.witness.unordered_with);
  if (finding.key.info().family != Family::kRace) return std::nullopt;
  return std::pair(parties[0].time, parties[1].time);
}

}  // namespace

absl::StatusOr<Keys> FindInterlocks(Job& job, const Analysis& analysis) {
  std::set<Time> times;
  for (const Finding& finding : analysis.findings.all()) {
    if (const auto pair = UnorderedPair(finding)) times.insert({pair->first, pair->second});
  }
  if (times.empty()) return Keys();
  ASSIGN_OR_RETURN(const auto tasks, TasksAt(job, times));

  Keys interlocks;
  for (const Finding& finding : analysis.findings.all()) {
    const auto pair = UnorderedPair(finding);
    if (!pair || !tasks.contains(pair->first) || !tasks.contains(pair->second)) continue;
    const Task& a = tasks.at(pair->first);
    const Task& b = tasks.at(pair->second);
    // A wait between streams cannot start or end inside a kernel.
    if (a.part_of != 0 || b.part_of != 0) interlocks.insert(finding.key);
    if (!IsKernel(a, job.catalog) || !IsKernel(b, job.catalog)) continue;
    if (MayPoll(a, b, job.catalog) && MayPoll(b, a, job.catalog)) interlocks.insert(finding.key);
  }
  return interlocks;
}

}  // namespace racecheck::checker
