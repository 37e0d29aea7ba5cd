#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "checker/check.h"
#include "checker/diff/diff.h"
#include "checker/report/enums.h"
#include "checker/report/words.h"
#include "cli/commands/commands.h"
#include "cli/destinations.h"
#include "cli/launch/trials.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

constexpr size_t kMaxRuns = 10'000;

struct Setting {
  std::string name;
  std::vector<std::string> flags;
};

// Every combination of the varied flags' values.
absl::StatusOr<std::vector<std::vector<std::string>>> Combinations(const Arguments& arguments) {
  std::vector<std::vector<std::string>> all(1);
  for (const std::string& vary : arguments.GetAll("vary")) {
    const size_t equals = vary.find('=');
    const std::vector<std::string> values = absl::StrSplit(vary.substr(equals + 1), ',');
    if (equals == std::string::npos || equals == 0 || std::ranges::count(values, "") > 0) {
      return InvalidInput(
          "--vary takes a flag and its values, such as --vary=--devices=1,2, not \"", vary, "\"");
    }
    if (all.size() * values.size() > kMaxRuns) {
      return InvalidInput("--vary asks for over ", Count(kMaxRuns, "run"));
    }
    for (const std::vector<std::string>& flags : std::exchange(all, {})) {
      for (const std::string& value : values) {
        all.emplace_back(flags).push_back(vary.substr(0, equals + 1) + value);
      }
    }
  }
  return all;
}

absl::StatusOr<std::vector<Setting>> ListSettings(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto combinations, Combinations(arguments));
  size_t each = combinations.size() > 1 ? 1 : 2;
  if (arguments.Has("runs") &&
      (!absl::SimpleAtoi(arguments.Get("runs"), &each) || each > kMaxRuns ||
       each * combinations.size() < 2 || each * combinations.size() > kMaxRuns)) {
    return InvalidInput("--runs=", arguments.Get("runs"), " must make from 2 to ",
                        Count(kMaxRuns, "run"), " in all");
  }
  std::vector<Setting> settings;
  for (const std::vector<std::string>& flags : combinations) {
    for (size_t i = 0; i < each; ++i) {
      std::string name = absl::StrCat("run ", settings.size() + 1);
      if (!flags.empty()) absl::StrAppend(&name, " (", absl::StrJoin(flags, " "), ")");
      settings.push_back({name, flags});
    }
  }
  return settings;
}

// The checks of all the runs. A finding that several have is given once, at its gravest.
class Checks {
 public:
  void Add(const std::string& run, const report::Report& report) {
    fails_ |= report::VerdictOf(report) == report::Verdict::kFindings;
    for (const std::string& reason : report.not_checked())
      all_.add_not_checked(absl::StrCat(run, ": ", reason));
    std::map<uint32_t, uint32_t> fixes;
    for (const report::Finding& finding : report.findings()) {
      std::vector<std::string>& runs = runs_[finding.fingerprint()];
      runs.push_back(run);
      const auto [place, is_new] = places_.try_emplace(finding.fingerprint(), all_.findings_size());
      report::Finding& kept = is_new ? *all_.add_findings() : *all_.mutable_findings(place->second);
      const bool is_graver = report::SeverityOf(finding) > report::SeverityOf(kept);
      if (!is_new && !is_graver) continue;
      std::swap(runs.front(), runs.back());
      kept = finding;
      for (uint32_t& fix : *kept.mutable_fixes()) {
        const auto [entry, added] = fixes.try_emplace(fix, all_.fixes_size());
        if (added) *all_.add_fixes() = report.fixes(static_cast<int>(fix));
        fix = entry->second;
      }
    }
  }

  void MergeInto(report::Report& report, bool fail_on_warning) && {
    for (report::Finding& finding : *all_.mutable_findings()) {
      const std::vector<std::string>& runs = runs_[finding.fingerprint()];
      finding.add_details(absl::StrCat(
          "found in ", runs[0], runs.size() > 1 ? " and " + Count(runs.size() - 1, "other") : ""));
    }
    const auto errors = std::ranges::count_if(all_.findings(), report::IsError);
    const auto warnings = all_.findings_size() - errors;
    report.MergeFrom(all_);
    report.set_fail_on(fail_on_warning ? "warning" : "error");
    report.mutable_summary()->set_errors(report.summary().errors() + errors);
    report.mutable_summary()->set_warnings(warnings);
    const bool was_clean = report::VerdictOf(report) == report::Verdict::kClean;
    if (fails_) {
      report.set_verdict(report::Name(report::Verdict::kFindings));
    } else if (was_clean && !report.not_checked().empty()) {
      report.set_verdict(report::Name(report::Verdict::kIncomplete));
    }
    std::string& conclusion = *report.mutable_determinism()->mutable_conclusion();
    const std::string tally =
        absl::StrCat(Count(errors, "error"), ", ", Count(warnings, "warning"), " in their traces");
    conclusion =
        was_clean && report::VerdictOf(report) != report::Verdict::kClean
            ? absl::StrCat("not verified: ", tally, fails_ ? "" : ", but not all was checked",
                           "; this time they came out the ", conclusion)
            : absl::StrCat(conclusion, "; ", tally);
  }

 private:
  report::Report all_;
  std::map<std::string, std::vector<std::string>> runs_;  // By fingerprint.
  std::map<std::string, int> places_;                     // Likewise, in `all_`.
  bool fails_ = false;
};

absl::StatusOr<int> Verify(const Arguments& arguments) {
  if (arguments.operands.empty()) {
    return InvalidInput("verify needs a command: racecheck verify -- COMMAND");
  }
  ASSIGN_OR_RETURN(const std::vector<Setting> settings, ListSettings(arguments));
  ASSIGN_OR_RETURN(const auto destinations, OpenDestinations(arguments));
  ASSIGN_OR_RETURN(const auto trials, Trials::Open(arguments));

  const checker::Options options = OptionsFrom(arguments);
  Checks checks;
  std::deque<Trial> done;
  std::vector<checker::NamedRun> runs;
  for (const Setting& setting : settings) {
    std::vector<std::string> command = arguments.operands;
    command.insert(command.end(), setting.flags.begin(), setting.flags.end());
    absl::StatusOr<Trial> trial = trials->Run(command, absl::StrCat("run", runs.size() + 1));
    RETURN_IF_ERROR(FailureAt(setting.name, trial.status()));
    runs.push_back({setting.name, Pointers(trial->inputs)});
    ASSIGN_OR_RETURN(report::Report checked, checker::Check(runs.back().inputs, options));
    if (!trial->failure.empty()) checked.add_not_checked(absl::StrCat("it ", trial->failure));
    // A hang, say, is explained by its trace; any other failure is the command's own affair.
    if (!trial->failure.empty() && report::VerdictOf(checked) != report::Verdict::kFindings) {
      return absl::FailedPreconditionError(
          absl::StrCat(setting.name, ": ", command[0], " ", trial->failure));
    }
    checks.Add(setting.name, checked);
    done.push_back(*std::move(trial));
  }
  ASSIGN_OR_RETURN(report::Report report, checker::Diff(runs, {.strict = options.strict}));
  if (report::VerdictOf(report) != report::Verdict::kFindings &&
      std::ranges::count(done, done[0].printed, &Trial::printed) < std::ssize(done)) {
    report.add_notes("the runs printed different text, which is not what is compared");
  }
  std::move(checks).MergeInto(report, options.fail_on_warning);
  return Deliver(report, destinations, arguments, arguments.operands);
}

}  // namespace

Command VerifyCommand() {
  return {
      .name = "verify",
      .operands = "-- COMMAND...",
      .summary = "Run a traced command several times, check each trace, and diff them.",
      .details =
          "The command must record to $RACECHECK_TRACE, with digests if $RACECHECK_DIGESTS is 1.\n"
          "Exits 0 if every run is clean and all are the same, 1 on a finding or a difference, 2 "
          "on\n"
          "bad usage or if the command fails, and 3 if it could not tell.\n",
      .flags =
          WithReportFlags({{.name = "runs",
                            .value = "N",
                            .help = "how often to run it: 2, or 1 for each varied value"},
                           {.name = "vary",
                            .value = "FLAG=V1,V2,...",
                            .help = "append the flag with each value in turn; may be repeated"},
                           KeepFlag(),
                           TrialTimeoutFlag(),
                           FailOnFlag(),
                           StrictFlag()}),
      .examples = {{"racecheck verify --runs=5 -- ./my-engine", "is it repeatable?"},
                   {"racecheck verify --vary=--devices=1,2,4 -- racecheck-infer",
                    "does the split matter?"}},
      .run = Verify,
  };
}

}  // namespace racecheck::cli
