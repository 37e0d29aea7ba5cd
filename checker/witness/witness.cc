#include "checker/witness/witness.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "checker/explain/describer.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/rules/observed_order.h"
#include "checker/rules/races.h"
#include "checker/schedule/file_reader.h"
#include "common/status.h"
#include "geometry/overlap.h"

namespace racecheck::checker {
namespace {

// Later occurrences are looked for only among this many recent ops of a site.
constexpr size_t kRecentOps = 32;

using Pair = std::array<OpInfo, 2>;

struct Wanted {
  FindingKey key;
  std::array<Time, 2> times;  // Of the analysis's witness.
  Doubt doubt;
};

class Occurrences : public Observer {
 public:
  struct Found {
    Pair first;
    std::optional<Pair> middle;
    std::optional<Pair> last;
    std::optional<Pair> next_middle;
    uint64_t count = 0;
  };

  explicit Occurrences(std::span<const Wanted> wanted) : found(wanted.size()), wanted_(wanted) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      sites_[wanted[i].key.low].races.push_back(i);
      if (wanted[i].key.high != wanted[i].key.low) sites_[wanted[i].key.high].races.push_back(i);
    }
  }

  void OnStep(const Step& step, Order& order) override {
    if (step.task == nullptr) return;
    const Task& task = *step.task;
    const auto site = sites_.find(task.op.site);
    if (site == sites_.end() || task.accesses.empty()) return;
    for (const size_t race : site->second.races) {
      const auto& [key, times, doubt] = wanted_[race];
      for (const int party : {0, 1}) {
        if (times[party] == order.time()) found[race].first[party] = task.op;
      }
      const std::deque<Recent>& others =
          sites_.at(key.low == task.op.site ? key.high : key.low).recent;
      const auto other = std::ranges::find_if(others, [&](const Recent& recent) {
        return !order.Covers(recent.stamp) && Race(recent.accesses, task.accesses, key);
      });
      if (other != others.end()) Add({other->op, task.op}, found[race]);
    }
    std::deque<Recent>& recent = site->second.recent;
    if (recent.size() == kRecentOps) recent.pop_back();
    recent.push_front({task.op, order.stamp(), task.accesses});
  }

  std::vector<Found> found;

 private:
  struct Recent {
    OpInfo op;
    Stamp stamp;
    MemoryAccesses accesses;
  };
  struct SiteState {
    std::vector<size_t> races;
    std::deque<Recent> recent;  // Latest first.
  };

  static bool Race(const MemoryAccesses& earlier, const MemoryAccesses& later, FindingKey key) {
    for (const MemoryAccess& a : earlier) {
      for (const MemoryAccess& b : later) {
        if (a.space.number == b.space.number && Conflicts(a.accessor, b.accessor) &&
            RaceKey(a.accessor, b.accessor) == key &&
            geometry::FindSharedByte(a.region, b.region).outcome ==
                geometry::ByteSearch::Outcome::kFound) {
          return true;
        }
      }
    }
    return false;
  }

  // The last power of two but one lies between a quarter and a half of the way.
  static void Add(const Pair& pair, Found& found) {
    found.last = pair;
    if (std::has_single_bit(++found.count)) found.middle = std::exchange(found.next_middle, pair);
  }

  std::span<const Wanted> wanted_;
  absl::flat_hash_map<SiteId, SiteState> sites_;
};

SiteId SiteOf(const report::Op& op, Catalog& catalog) {
  Site site{.name = op.name(), .test = op.test(), .raw_name = op.raw_name()};
  for (const report::Frame& frame : op.frames()) {
    const std::string& file = frame.has_library() ? frame.library() : frame.file();
    site.frames.push_back({frame.function(), file, frame.line()});
  }
  return catalog.Intern(std::move(site));
}

std::string Entry(const OpInfo& info, const report::Op& op, bool with_process) {
  std::string text =
      absl::StrCat("# ", report::Printable(report::Whereabouts(op, with_process)), "\n");
  if (with_process) absl::StrAppend(&text, op.process(), ":");
  absl::StrAppend(&text, info.id.position);
  if (info.id.inner != 0) absl::StrAppend(&text, ".", info.id.inner);
  // The name is only a check, so one that a line cannot hold is left out.
  const std::string& name = op.name();
  if (!name.empty() && report::Printable(name) == name &&
      absl::StripAsciiWhitespace(name) == name) {
    absl::StrAppend(&text, " ", name);
  }
  return text + "\n";
}

Swap SwapOf(const Pair& pair, const report::Finding& finding, const Describer& describer,
            bool with_process) {
  Swap swap{{describer.Describe(pair[0]), describer.Describe(pair[1])}, {pair[0].id, pair[1].id}};
  for (const int first : {0, 1}) {
    swap.schedules[first] = absl::StrCat(kPlainSchedule, "# ", report::Printable(finding.message()),
                                         "\n", Entry(pair[first], swap.ops[first], with_process),
                                         Entry(pair[1 - first], swap.ops[1 - first], with_process));
  }
  return swap;
}

}  // namespace

bool IsRace(const report::Finding& finding) {
  return finding.ops_size() == 2 && !finding.inside_kernel() &&
         FamilyOf(report::KindOf(finding)) == Family::kRace;
}

bool IsRaceInsideKernel(const report::Finding& finding) {
  return finding.ops_size() == 2 && finding.inside_kernel() &&
         FamilyOf(report::KindOf(finding)) == Family::kRace;
}

absl::StatusOr<std::vector<std::vector<Swap>>> FindSwaps(
    std::span<const trace::Input* const> inputs, const report::Report& report) {
  std::vector<std::vector<Swap>> swaps(report.findings_size());
  if (std::ranges::none_of(report.findings(), IsRace)) return swaps;
  Catalog catalog;
  Job job{inputs, {}, catalog};
  job.options.tuning.fold_graphs = false;
  ASSIGN_OR_RETURN(const Analysis analysis, AnalyzeAndWeigh(job));

  std::vector<Wanted> wanted;
  std::vector<int> findings;
  for (int i = 0; i < report.findings_size(); ++i) {
    const report::Finding& finding = report.findings(i);
    if (!IsRace(finding)) continue;
    const FindingKey key(report::KindOf(finding), SiteOf(finding.ops(0), catalog),
                         SiteOf(finding.ops(1), catalog));
    const Finding* found = analysis.findings.Find(key);
    if (found == nullptr) continue;
    wanted.push_back({key,
                      {found->witness.parties[0].time, found->witness.parties[1].time},
                      found->witness.doubt});
    findings.push_back(i);
  }
  ASSIGN_OR_RETURN(const auto observed,
                   ReadWith<Occurrences>(job, std::span<const Wanted>(wanted)));

  const Describer describer(catalog, analysis.reading.processes);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Occurrences::Found& found = observed.observer->found[i];
    std::vector<Swap>& own = swaps[findings[i]];
    for (const std::optional<Pair>& pair : {std::optional(found.first), found.middle, found.last}) {
      if (!pair) continue;
      Swap swap = SwapOf(*pair, report.findings(findings[i]), describer, inputs.size() > 1);
      swap.rests_on_observed_order = wanted[i].doubt == Doubt::kObservedOrder;
      if (std::ranges::count(own, swap.schedules, &Swap::schedules) == 0)
        own.push_back(std::move(swap));
    }
  }
  return swaps;
}

absl::StatusOr<std::vector<OpId>> OpsAtSiteOf(const report::Op& op,
                                              std::span<const trace::Input* const> inputs) {
  Catalog catalog;
  const SiteId site = SiteOf(op, catalog);
  std::vector<OpId> found;
  for (const trace::Input* input : inputs) {
    Observer nobody;
    FileReader file(catalog, nobody);
    RETURN_IF_ERROR(file.Open(*input, 0));
    while (const ListedOp* listed = file.Next()) {
      if (listed->info.site != site || listed->accesses.empty()) continue;
      found.emplace_back(listed->info.id).process = file.reader().header().process;
    }
    RETURN_IF_ERROR(file.reader().status());
  }
  return found;
}

}  // namespace racecheck::checker
