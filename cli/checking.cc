#include "cli/checking.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/words.h"
#include "cli/memory_budget.h"
#include "cli/progress.h"
#include "cli/traces.h"
#include "cli/verdict.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<checker::Triage> ReadTriage(const Arguments& arguments) {
  checker::Triage triage;
  for (const std::string& path : arguments.GetAll("suppressions")) {
    if (absl::Status status = triage.ReadSuppressions(path); !status.ok()) return status;
  }
  if (arguments.Has("write-baseline")) {
    triage.AcceptAll();
    return triage;
  }
  for (const std::string& path : arguments.GetAll("baseline")) {
    if (absl::Status status = triage.ReadBaseline(path); !status.ok()) return status;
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
    const absl::StatusOr<uint64_t> bytes = ParseMemoryBudget(arguments.Get("max-memory"));
    if (!bytes.ok()) return bytes.status();
    checking.max_memory_bytes_ = *bytes;
  }
  absl::StatusOr<checker::Triage> triage = ReadTriage(arguments);
  if (!triage.ok()) return triage.status();
  absl::StatusOr<std::vector<Destination>> destinations = OpenDestinations(arguments);
  if (!destinations.ok()) return destinations.status();
  checking.arguments_ = std::move(arguments);
  checking.subjects_ = std::move(subjects);
  checking.triage_ = *std::move(triage);
  checking.destinations_ = *std::move(destinations);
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
  const auto inputs = OpenTraces(traces);
  if (!inputs.ok()) return inputs.status();
  auto report = checker::Check(Progress(Pointers(*inputs)).inputs(), options);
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
  report.set_verdict("incomplete");
  report.set_fail_on(OptionsFrom(arguments_).fail_on_warning ? "warning" : "error");
  report.mutable_summary();
  report.add_not_checked("the memory budget was reached, and left no room for any result");
  // The baseline comes first. The old one is better than an empty one.
  const auto reports = std::span(destinations_).subspan(arguments_.Has("write-baseline") ? 1 : 0);
  return cli::Deliver(report, reports, arguments_, subjects_).value_or(kExitError);
}

}  // namespace racecheck::cli
