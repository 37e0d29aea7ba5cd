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
                 .help = "stop, as incomplete, before the check takes more, such as 4G"}});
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

absl::StatusOr<report::Report> Checking::Check(const std::vector<std::string>& traces) const {
  checker::Options options = OptionsFrom(arguments_);
  options.triage = &triage_;
  options.draw_scenes = std::ranges::count(destinations_, "html", &Destination::format) > 0;
  std::optional<MemoryBudget> budget;
  if (max_memory_bytes_) {
    budget.emplace(*max_memory_bytes_, [this] { return DeliverNothing(); });
    options.memory_is_short = &MemoryBudget::is_short();
  }
  ASSIGN_OR_RETURN(const auto inputs, OpenTraces(traces));
  auto report = checker::Check(Progress(Pointers(inputs)).inputs(), options);
  if (report.ok() && arguments_.Has("write-baseline")) {
    report->add_notes(absl::StrCat("wrote ", Count(report->summary().baselined(), "finding"),
                                   " to the baseline ", arguments_.Get("write-baseline")));
  }
  return report;
}

absl::StatusOr<int> Checking::Deliver(const report::Report& report) const {
  return cli::Deliver(report, destinations_, arguments_, subjects_);
}

int Checking::DeliverNothing() const {
  report::Report report;
  report.set_verdict(report::Name(report::Verdict::kIncomplete));
  report.set_fail_on(OptionsFrom(arguments_).fail_on_warning ? "warning" : "error");
  report.mutable_summary();
  report.add_not_checked("the memory budget was reached, and left no room for any result");
  // The baseline comes first. The old one is better than an empty one.
  const auto reports = std::span(destinations_).subspan(arguments_.Has("write-baseline") ? 1 : 0);
  return cli::Deliver(report, reports, arguments_, subjects_).value_or(kExitError);
}

}  // namespace racecheck::cli
