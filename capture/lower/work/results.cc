#include "capture/lower/work/results.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "capture/lower/memory/access.h"

namespace racecheck::lower {
namespace {

// Beyond that, the bytes stay as they were marked.
constexpr uint64_t kMostRows = 1 << 16;

std::string Explain(const Run& run) {
  if (run.record.outcome == log::Execution::kTooCostly) {
    return "it would have taken too long; --execute=always runs it";
  }
  const std::string reason(run.reason.empty() ? "it depends on other work that was not"
                                              : run.reason);
  return reason + "; --execute=never accepts that, and checks only the path that the program took";
}

}  // namespace

SiteId Results::CauseOf(const Run& run, SiteId site, const std::vector<Access>& touched) {
  if (run.record.outcome == log::Execution::kUnknownInput) {
    for (Access access : touched) {
      const std::optional<SiteId> cause = memory_.contents.UnknownBecauseOf(Normalize(access));
      if (cause && access.mode != Mode::kWrite) return *cause;
    }
    // The device marks more bytes as unknown than inference does.
    if (first_cause_ != SiteId{}) return first_cause_;
  }
  if (first_cause_ == SiteId{}) first_cause_ = site;
  if (!causes_.contains(site)) causes_[site] = Explain(run);
  return site;
}

void Results::MarkKnown(const Access& written) {
  std::vector<uint64_t> starts = {written.offset_bytes};
  for (const auto& [count, stride] : written.dimensions) {
    if (count > kMostRows / starts.size()) return;
    for (size_t i = 0, rows = starts.size(); starts.size() < rows * count; ++i) {
      starts.push_back(starts[i] + stride);
    }
  }
  for (const uint64_t start : starts)
    memory_.contents.MarkKnown(Range::Sized(start, written.size_bytes));
}

void Results::MarkUnknown(Range written, SiteId cause) {
  memory_.contents.MarkUnknown(written, cause);
  CheckReach(written);
}

void Results::CheckReach(Range range) {
  if (causes_.empty() || has_reported_ || (!facts_.shares && facts_.watches_host)) return;
  for (const Allocation* allocation : memory_.space.Within(range, AddressSpace::Accessor::kHost)) {
    const std::optional<SiteId> cause = memory_.contents.UnknownBecauseOf(allocation->range);
    if (!cause) continue;
    if (facts_.shares && allocation->aliased) {
      Report("another process may read bytes that are unknown", {}, *cause);
    } else if (!facts_.watches_host && allocation->memory != log::Memory::kDevice) {
      Report("the host, which was not watched, may read bytes that are unknown", {}, *cause);
    }
  }
}

void Results::FollowTransfer(Access target, bool is_one_run, Range source) {
  if (causes_.empty()) return;
  const Range hull = Normalize(target);
  // Contents moves the marks of one run byte by byte.
  if (!is_one_run) {
    const std::optional<SiteId> cause = memory_.contents.UnknownBecauseOf(source);
    cause ? memory_.contents.MarkUnknown(hull, *cause) : MarkKnown(target);
  }
  CheckReach(hull);
}

bool Results::ReadsUnknownBytes(Access access) const {
  return access.mode != Mode::kWrite && !access.approximate &&
         memory_.contents.UnknownBecauseOf(Normalize(access));
}

Task Results::Follow(std::optional<Run> run, bool returns_result,
                     const std::function<Task(const std::optional<Run>&)>& lower) {
  if (!run || (run->ran() && causes_.empty())) return lower(run);
  // The device has no inference, so it can miss a skipped write, such as one through a table.
  const auto is_misled = [&](const log::Touch& touch) {
    Access access = AccessOf(touch);
    if (touch.mode == log::Touch::kAtomic) access.mode = Mode::kAtomic;
    return ReadsUnknownBytes(std::move(access));
  };
  const Run misled = {{.outcome = log::Execution::kUnknownInput}};
  if (run->ran() && std::ranges::any_of(run->touches, is_misled)) run = misled;
  std::vector<Access> touched;
  memory_.touched = &touched;
  Task task = lower(run);
  memory_.touched = nullptr;
  const Op& op = task.ops.front();
  const auto reads_unknown = [&](const Access& access) { return ReadsUnknownBytes(access); };
  if (run->ran() && std::ranges::any_of(touched, reads_unknown)) run = misled;
  if (run->ran()) {
    for (const Access& access : touched) {
      if (access.mode == Mode::kWrite && !access.approximate) MarkKnown(access);
    }
    return task;
  }
  if (run->record.outcome == log::Execution::kStopped) {
    remarks_.Gap(absl::StrCat("{} did not finish: ", std::string(run->reason)), op.site);
    has_reported_ = true;  // What follows from that needs no line of its own.
  }
  const SiteId cause = CauseOf(*run, op.site, touched);
  for (Access& access : touched) {
    if (access.mode != Mode::kRead) MarkUnknown(Normalize(access), cause);
  }
  if (op.opaque || (task.early && task.early->opaque)) {
    for (const Allocation* allocation :
         memory_.space.Within(kEverywhere, AddressSpace::Accessor::kHost)) {
      MarkUnknown(allocation->range, cause);
    }
  }
  if (returns_result) Report("{} returned a value that is unknown", op.site, cause);
  return task;
}

void Results::Report(std::string_view what, SiteId site, SiteId cause) {
  if (std::exchange(has_reported_, true)) return;
  remarks_.Gap(
      absl::StrCat(std::string(what), ", so the program may take another path than on a GPU: `",
                   std::string(sites_.NameOf(cause)), "` was not run, because ", causes_[cause]),
      site);
}

void Results::ReadBack(Range range, SiteId site, bool is_certain) {
  if (const std::optional<SiteId> cause = memory_.contents.UnknownBecauseOf(range)) {
    return Report(is_certain ? "at {} the host read bytes that are unknown"
                             : "from {} on the host may have read bytes that are unknown",
                  site, *cause);
  }
  if (!is_certain || !facts_.is_virtual || facts_.computes || has_reported_) return;
  const std::optional<SiteId> writer = memory_.contents.ComputedBy(range);
  if (!writer) return;
  has_reported_ = true;
  remarks_.Note(
      std::string("at {} the program first read back bytes that no kernel computed: `")
          .append(sites_.NameOf(*writer))
          .append("` did not run, so from there on it may take another path than on a GPU"),
      site);
}

}  // namespace racecheck::lower
