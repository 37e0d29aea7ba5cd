#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/log/environment.h"
#include "checker/diff/diff.h"
#include "checker/report/enums.h"
#include "checker/report/words.h"
#include "cli/checking.h"
#include "cli/commands/commands.h"
#include "cli/launch/settings.h"
#include "cli/launch/trials.h"
#include "cli/merged_checks.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

// One run of each setting.
struct Round {
  std::deque<Trial> trials;
  std::vector<checker::NamedRun> runs;
};

// Text that differs even between two runs of one command holds times, and says nothing.
void CompareText(Round& round) {
  for (size_t i = 0; i < round.runs.size(); ++i) {
    checker::NamedRun& run = round.runs[i];
    run.prints_otherwise = round.trials[i].printed != round.trials[run.base].printed;
  }
  const auto varies = [](const checker::NamedRun& run) {
    return run.is_repeat && run.prints_otherwise;
  };
  if (std::ranges::none_of(round.runs, varies)) return;
  for (checker::NamedRun& run : round.runs) run.prints_otherwise = false;
}

// `checks` is null in a round that only hashes again. `suffix` tells their folders apart.
absl::StatusOr<Round> RunAll(const std::vector<Setting>& settings, Trials& trials,
                             const std::string& suffix, const Checking& checking,
                             MergedChecks* checks) {
  Round round;
  for (const Setting& setting : settings) {
    const std::string name = absl::StrCat("run", round.runs.size() + 1, suffix);
    absl::StatusOr<Trial> made = trials.Run(setting.command, name, setting.conditions);
    RETURN_IF_ERROR(FailureAt(setting.name, made.status()));
    const Trial& trial = round.trials.emplace_back(*std::move(made));
    round.runs.push_back({setting.name, Pointers(trial.inputs), setting.base, setting.is_repeat});
    if (checks == nullptr && trial.failure.empty()) continue;
    ASSIGN_OR_RETURN(report::Report checked, checking.Check({trial.folder}));
    if (!trial.failure.empty()) checked.add_not_checked(absl::StrCat("it ", trial.failure));
    // A hang, say, is explained by its trace; any other failure is the command's own affair.
    if (!trial.failure.empty() && report::VerdictOf(checked) != report::Verdict::kFindings) {
      return absl::FailedPreconditionError(
          absl::StrCat(setting.name, ": ", setting.command[0], " ", trial.failure));
    }
    if (checks != nullptr) checks->Add(setting.name, checked);
  }
  CompareText(round);
  return round;
}

void SayHowManySchedules(const std::vector<Setting>& settings, report::Determinism& determinism) {
  std::set<uint32_t> seeds;
  for (const Setting& setting : settings) seeds.insert(setting.conditions.seed);
  determinism.set_schedules(seeds.size());
  absl::StrAppend(determinism.mutable_conclusion(), ", under ", Count(seeds.size(), "schedule"));
}

absl::StatusOr<int> Verify(const Arguments& arguments) {
  if (arguments.operands.empty()) {
    return InvalidInput("verify needs a command: racecheck verify -- COMMAND");
  }
  ASSIGN_OR_RETURN(std::vector<Setting> settings, ListSettings(arguments));
  ASSIGN_OR_RETURN(const Checking checking, Checking::Open(arguments, arguments.operands));
  ASSIGN_OR_RETURN(const auto trials, Trials::Open(arguments));

  MergedChecks checks;
  ASSIGN_OR_RETURN(Round round, RunAll(settings, *trials, "", checking, &checks));
  const checker::DiffOptions options = {.strict = arguments.Has("strict")};
  checker::RowSizes row_sizes;
  ASSIGN_OR_RETURN(report::Report report, checker::Diff(round.runs, options, &row_sizes));
  // Only now is it known into what rows the runs' results must be cut to be compared.
  const std::map<uint64_t, uint64_t> rows = row_sizes.Choose();
  if (report::VerdictOf(report) != report::Verdict::kClean && !rows.empty()) {
    for (Setting& setting : settings) {
      setting.conditions.variables[log::kRowsVariable] =
          absl::StrJoin(rows, ",", absl::PairFormatter(":"));
    }
    for (const Trial& trial : round.trials) trials->Discard(trial);
    ASSIGN_OR_RETURN(round, RunAll(settings, *trials, "-by-rows", checking, nullptr));
    ASSIGN_OR_RETURN(report, checker::Diff(round.runs, options));
  }
  const auto& done = round.trials;
  if (report::VerdictOf(report) == report::Verdict::kClean &&
      std::ranges::count(done, done[0].printed, &Trial::printed) < std::ssize(done)) {
    report.add_notes("the runs printed different text, which is not what is compared");
  }
  if (trials->is_virtual()) SayHowManySchedules(settings, *report.mutable_determinism());
  std::move(checks).MergeInto(report);
  return checking.Deliver(report);
}

}  // namespace

Command VerifyCommand() {
  std::vector<Flag> flags = SettingFlags();
  flags.insert(flags.end(), {KeepFlag(), TrialTimeoutFlag()});
  return {
      .name = "verify",
      .operands = "-- COMMAND...",
      .summary = "Run a program several times, check each run, and compare their bits.",
      .details =
          "It captures the program as `run` does, unless that records itself to $RACECHECK_TRACE.\n"
          "With --virtual it runs each choice once, and makes three more runs under seeds.\n"
          "Exits 0 if every run is clean and all are the same, 1 on a finding or a difference,\n"
          "2 on bad usage or if the command fails, and 3 if it could not tell.\n",
      .flags = WithCheckFlags(WithCaptureFlags(std::move(flags))),
      .examples = {{"racecheck verify --virtual -- ./engine", "is it repeatable?"},
                   {"racecheck verify --virtual --devices=1,2,4 -- ./engine",
                    "does the split matter?"},
                   {"racecheck verify --virtual --vary=n=1,8 -- ./engine -b {n}",
                    "does the batch?"}},
      .run = Verify,
  };
}

}  // namespace racecheck::cli
