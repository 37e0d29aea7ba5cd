#include "cli/checking.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/enums.h"
#include "checker/report/words.h"
#include "cli/memory_budget.h"
#include "cli/progress.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<checker::Triage> ReadTriage(const Arguments& arguments) {
  checker::Triage triage;
  for (const std::string& path : arguments.GetAll("suppressions")) {
    RETURN_IF_ERROR(triage.ReadSuppressions(path));
  }
  if (arguments.Has("write-baseline")) {
    triage.AcceptAll();
    return triage;
  }
  for (const std::string& path : arguments.GetAll("baseline")) {
    RETURN_IF_ERROR(triage.ReadBaseline(path));
  }
  return triage;
}

}  // namespace

std::vector<Flag> WithCheckFlags(std::vector<Flag> flags) {
  flags.insert(flags.end(),
               {FailOnFlag(),
                StrictFlag(),
                {.name = "suppressions",
                 .value = "FILE",
                 .help = "accept the findings that its patterns match"},
                {.name = "baseline", .value = "FILE", .help = "accept the findings that it lists"},
                {.name = "write-baseline",
                 .value = "FILE",
                 .help = "accept every finding, and list them there"},
                {.name = "max-memory",
                 .value = "SIZE",
                 .help = "stop, as incomplete, before racecheck takes more, such as 4G"}});
  return WithReportFlags(std::move(flags));
}

absl::StatusOr<Checking> Checking::Open(Arguments arguments, std::vector<std::string> subjects) {
  Checking checking;
  if (arguments.Has("max-memory")) {
    ASSIGN_OR_RETURN(checking.max_memory_bytes_, ParseMemoryBudget(arguments.Get("max-memory")));
  }
  ASSIGN_OR_RETURN(checking.triage_, ReadTriage(arguments));
  ASSIGN_OR_RETURN(checking.destinations_, OpenDestinations(arguments));
  checking.arguments_ = std::move(arguments);
  checking.subjects_ = std::move(subjects);
  return checking;
}

checker::Options Checking::Options() const {
  checker::Options options = OptionsFrom(arguments_);
  options.triage = &triage_;
  options.draw_scenes = std::ranges::count(destinations_, "html", &Destination::format) > 0;
  if (max_memory_bytes_) options.memory_is_short = &MemoryBudget::is_short();
  return options;
}

std::unique_ptr<MemoryBudget> Checking::StartBudget() const {
  if (!max_memory_bytes_) return nullptr;
  return std::make_unique<MemoryBudget>(*max_memory_bytes_, [this] {
    // The baseline comes first. The old one is better than one that lacks findings.
    const auto reports = std::span(destinations_).subspan(arguments_.Has("write-baseline") ? 1 : 0);
    return cli::Deliver(OutOfMemoryReport(), reports, arguments_, subjects_).value_or(kExitError);
  });
}

absl::StatusOr<report::Report> Checking::Check(const std::vector<std::string>& traces) const {
  const std::unique_ptr<MemoryBudget> budget = StartBudget();
  ASSIGN_OR_RETURN(const auto inputs, OpenTraces(traces));
  ASSIGN_OR_RETURN(report::Report report,
                   checker::Check(Progress(Pointers(inputs)).inputs(), Options()));
  const bool has_lost_findings = budget != nullptr && MemoryBudget::is_short() &&
                                 report.findings_size() < so_far_.findings_size();
  return has_lost_findings ? OutOfMemoryReport() : report;
}

absl::StatusOr<int> Checking::Deliver(report::Report report) const {
  if (arguments_.Has("write-baseline")) {
    report.add_notes(absl::StrCat("wrote ", Count(report.summary().baselined(), "finding"),
                                  " to the baseline ", arguments_.Get("write-baseline")));
  }
  return cli::Deliver(report, destinations_, arguments_, subjects_);
}

report::Report Checking::OutOfMemoryReport() const {
  report::Report report = so_far_;
  if (report.verdict() != report::Name(report::Verdict::kFindings)) {
    report.set_verdict(report::Name(report::Verdict::kIncomplete));
  }
  report.set_fail_on(OptionsFrom(arguments_).fail_on_warning ? "warning" : "error");
  report.mutable_summary();
  report.add_not_checked(report.findings().empty()
                             ? "the memory budget was reached, and left no room for any result"
                             : "the memory budget was reached, so these are the findings so far");
  return report;
}

}  // namespace racecheck::cli
