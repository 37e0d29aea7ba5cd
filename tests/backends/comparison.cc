#include "tests/backends/comparison.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "geometry/coverage.h"
#include "tests/oracle/job.h"
#include "tests/oracle/order.h"

namespace racecheck {
namespace {

using geometry::ByteSearch;
using geometry::Region;

struct Use {
  Region region;
  bool writes;
  bool exact;
  std::string role;
};

struct Launch {
  std::string name;
  size_t first_task;
  size_t last_task;
  bool opaque;
  std::vector<Use> uses;
};

struct Run {
  std::vector<Launch> launches;
  oracle::Order order;

  bool Precedes(size_t a, size_t b) const {
    return order.Precedes(launches[a].last_task, launches[b].first_task);
  }
};

void AddUses(const oracle::Task& task, std::vector<Use>& uses) {
  for (const v1::Access& access : *task.accesses) {
    const v1::Buffer* buffer = oracle::Find(task.file->buffer(), access.buffer());
    std::vector<geometry::Dimension> dimensions(access.count_size());
    for (int i = 0; i < access.count_size(); ++i)
      dimensions[i] = {access.count(i), access.stride(i)};
    const std::optional<Region> region = Region::Of(
        (buffer != nullptr ? buffer->address() : 0) + access.offset(), access.size(), dimensions);
    if (!region) continue;
    uses.push_back(
        {*region, access.mode() != v1::Access::READ, !access.approximate(), access.role()});
  }
}

void RemoveBarriers(google::protobuf::RepeatedPtrField<v1::Op>& ops) {
  for (v1::Op& op : ops) {
    if (op.has_signal() || op.has_await() || op.has_collective()) op.clear_action();
  }
}

// A recorded collective is its call, and then its phases and barriers, which are one launch. So are
// the parts of a recovered one, up to the op after the last.
Run RunOf(const v1::Trace& file) {
  Run run;
  oracle::Job job = {file};
  const std::vector<oracle::Task> tasks = oracle::Expand(job);
  bool after_call = false;
  uint64_t whole = 0;
  for (size_t i = 0; i < tasks.size(); ++i) {
    const v1::Op& op = *tasks[i].op;
    after_call |= op.has_collective();
    if (op.part_of() != 0) {
      const std::string site = oracle::SiteOf(tasks[i]);
      if (std::exchange(whole, op.part_of()) != op.part_of()) {
        run.launches.push_back({site.substr(0, site.find('@')), i});
      }
      run.launches.back().last_task = i + 1;
      AddUses(tasks[i], run.launches.back().uses);
      continue;
    }
    const bool is_phase = op.has_signal() || op.has_await();
    if (!tasks[i].device || (!is_phase && tasks[i].accesses->empty() && !op.opaque())) continue;
    if (!is_phase || std::exchange(after_call, false)) {
      const std::string site = oracle::SiteOf(tasks[i]);
      run.launches.push_back({site.substr(0, site.find('@')), i, i, op.opaque()});
    }
    run.launches.back().last_task = i;
    AddUses(tasks[i], run.launches.back().uses);
  }
  RemoveBarriers(*job[0].mutable_op());
  for (v1::Graph& graph : *job[0].mutable_graph()) RemoveBarriers(*graph.mutable_op());
  oracle::Witnesses unused;
  run.order = oracle::FindOrder(job, tasks, {.incidental = false}, unused);
  return run;
}

// A recovered buffer has no address, so it takes that of the recorded allocation of its turn. The
// back end's first is for its alarms, and is not recorded.
bool CopyAddresses(const v1::Trace& recorded, v1::Trace& recovered) {
  std::map<uint64_t, v1::Buffer*> by_id;
  for (v1::Buffer& buffer : *recovered.mutable_buffer()) by_id[buffer.id()] = &buffer;
  auto next = by_id.begin();
  for (const v1::Op& op : recorded.op()) {
    if (!op.has_alloc() || oracle::Find(recorded.queue(), op.queue())->has_device()) continue;
    const v1::Buffer& buffer = *oracle::Find(recorded.buffer(), op.alloc());
    if (next != by_id.end()) ++next;
    if (next == by_id.end() || next->second->size() != buffer.size()) return false;
    next->second->set_address(buffer.address());
  }
  return true;
}

// A launch may read back what it writes, so a write stands for a read too.
bool Covers(const Launch& launch, const Use& use, bool exactly = false) {
  std::vector<Region> covers;
  for (const Use& own : launch.uses) {
    if ((own.writes || !use.writes) && (own.exact || !exactly)) covers.push_back(own.region);
  }
  return geometry::FindUncoveredByte({&use.region, 1}, covers).outcome ==
         ByteSearch::Outcome::kNone;
}

void CompareUses(const Launch& declared, const Launch& inferred, Comparison& comparison) {
  const auto differ = [&](const char* how, const Use& use) {
    comparison.differences.push_back(absl::StrCat(
        declared.name, " (", inferred.name, ") ", how, use.writes ? " a write" : " a read",
        " at 0x", absl::Hex(static_cast<uint64_t>(use.region.start)), " ", use.role));
  };
  if (inferred.opaque) comparison.differences.push_back(inferred.name + " is opaque");
  for (const Use& use : inferred.uses) {
    if (use.exact && !Covers(declared, use)) differ("does not declare", use);
  }
  const bool is_kernel = absl::StrContains(inferred.name, "Kernel<");
  for (const Use& use : declared.uses) {
    if (!use.exact) continue;
    if (!Covers(inferred, use)) differ("was not seen to make", use);
    comparison.declared += is_kernel ? 1 : 0;
    comparison.filled += is_kernel && Covers(inferred, use, /*exactly=*/true) ? 1 : 0;
  }
}

}  // namespace

Comparison Compare(const v1::Trace& recorded, v1::Trace recovered) {
  if (!CopyAddresses(recorded, recovered)) return {{"the allocations differ"}};
  const Run declared = RunOf(recorded);
  const Run inferred = RunOf(recovered);
  const size_t count = declared.launches.size();
  Comparison comparison{.launches = static_cast<int>(count)};
  if (inferred.launches.size() != count) {
    comparison.differences = {absl::StrCat(count, " launches were recorded and ",
                                           inferred.launches.size(), " recovered")};
    return comparison;
  }
  for (size_t b = 0; b < count; ++b) {
    CompareUses(declared.launches[b], inferred.launches[b], comparison);
    for (size_t a = 0; a < b; ++a) {
      comparison.unordered_pairs += declared.Precedes(a, b) ? 0 : 1;
      if (declared.Precedes(a, b) == inferred.Precedes(a, b)) continue;
      comparison.differences.push_back(
          absl::StrCat(declared.launches[a].name, " #", a, " precedes ", declared.launches[b].name,
                       " #", b, " only as ", declared.Precedes(a, b) ? "recorded" : "recovered"));
    }
  }
  return comparison;
}

}  // namespace racecheck
