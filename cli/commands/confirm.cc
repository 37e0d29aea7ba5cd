#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "checker/witness/outcome.h"
#include "checker/witness/witness.h"
#include "cli/commands/commands.h"
#include "cli/destinations.h"
#include "cli/launch/trials.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

constexpr const char* kChanges = "changes the output";
constexpr const char* kNoEffect = "no effect seen";
constexpr const char* kNotReplayed = "not replayed";

struct Replayed {
  checker::ReplayOutcome outcome;
  uint64_t printed = 0;
  std::string failure;
};

class Replayer {
 public:
  Replayer(Trials& trials, const std::vector<std::string>& command)
      : trials_(trials), command_(command) {}

  // Tries one occurrence after another, until one changes the output.
  absl::Status Label(int number, std::span<const checker::Swap> swaps, report::Finding& finding) {
    std::string words;
    for (size_t i = 0; i < swaps.size() && finding.replay().outcome() != kChanges; ++i) {
      report::Replay replay;
      const std::string name = absl::StrCat("race", number, i == 0 ? "" : absl::StrCat("-", i + 1));
      ASSIGN_OR_RETURN(const std::string said, Try(swaps[i], name, replay));
      if (i > 0 && replay.outcome() == kNotReplayed) continue;
      *finding.mutable_replay() = replay;
      words = said;
    }
    finding.set_message(absl::StrCat(finding.message(), " [", finding.replay().outcome(), "]"));
    finding.add_details(words);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Replayed> Run(const std::string& name, const std::string& schedule) {
    ASSIGN_OR_RETURN(const Trial trial, trials_.Run(command_, name, {}, schedule));
    ASSIGN_OR_RETURN(const checker::ReplayOutcome outcome,
                     checker::ReadOutcome(Pointers(trial.inputs)));
    trials_.Discard(trial);
    return Replayed{outcome, trial.printed, trial.failure};
  }

  absl::StatusOr<std::string> Try(const checker::Swap& swap, const std::string& name,
                                  report::Replay& replay) {
    replay.set_outcome(kNotReplayed);
    std::vector<Replayed> runs;
    for (const int first : {0, 1}) {
      ASSIGN_OR_RETURN(Replayed run, Run(name + (first == 0 ? "a" : "b"), swap.schedules[first]));
      if (!run.outcome.followed_schedule) {
        return absl::StrCat("with ", report::Mention(swap.ops[first]), " first, the command ",
                            run.failure.empty() ? "did not follow the schedule" : run.failure);
      }
      runs.push_back(std::move(run));
    }
    // What a command prints may hold times, so what its host reads goes first.
    const bool by_reads = runs[0].outcome.host_reads && runs[1].outcome.host_reads;
    const auto digest = [&](const Replayed& run) {
      return absl::StrCat(
          absl::Hex(by_reads ? run.outcome.host_reads.value_or(0) : run.printed, absl::kZeroPad16));
    };
    const bool differs = digest(runs[0]) != digest(runs[1]);
    if (differs) {
      ASSIGN_OR_RETURN(const Replayed again, Run(name + "a-again", swap.schedules[0]));
      if (digest(again) != digest(runs[0])) return "the output varies even under one schedule";
    }
    replay.set_outcome(differs ? kChanges : kNoEffect);
    for (const Replayed& run : runs) replay.add_digests(digest(run));
    const std::string what = by_reads ? "what the host read" : "what it printed";
    if (!differs)
      return absl::StrCat("replayed: ", what, " has the digest ", replay.digests(0),
                          " in both orders");
    return absl::StrCat("replayed: ", what, " has the digest ", replay.digests(0), " with ",
                        Quoted(report::Name(swap.ops[0])), " first, and ", replay.digests(1),
                        " with it second");
  }

  Trials& trials_;
  const std::vector<std::string>& command_;
};

void Summarize(report::Report& report) {
  const auto count = [&](const char* outcome) {
    return std::ranges::count_if(report.findings(), [&](const report::Finding& finding) {
      return finding.replay().outcome() == outcome;
    });
  };
  const auto races = count(kChanges) + count(kNoEffect) + count(kNotReplayed);
  std::string text =
      report::VerdictOf(report) == report::Verdict::kFindings ? "" : report.verdict() + ": ";
  absl::StrAppend(&text, report::Tally(report.summary()), "; ");
  if (races == 0) {
    text += "no race to replay";
  } else {
    absl::StrAppend(&text, "of ", Count(races, "race"), ", ", count(kChanges),
                    " changed the output");
    if (count(kNotReplayed) > 0)
      absl::StrAppend(&text, " and ", count(kNotReplayed), " could not be replayed");
  }
  report.mutable_determinism()->set_conclusion(text);
}

absl::StatusOr<int> Confirm(const Arguments& arguments) {
  const std::vector<std::string>& command = arguments.operands;
  if (command.empty()) return InvalidInput("confirm needs a command: racecheck confirm -- COMMAND");
  ASSIGN_OR_RETURN(const auto destinations, OpenDestinations(arguments));
  ASSIGN_OR_RETURN(const auto trials, Trials::Open(arguments));
  // Under a schedule already, so that the replays meet the same ops.
  ASSIGN_OR_RETURN(const Trial first, trials->Run(command, "first", {}, checker::kPlainSchedule));
  const std::vector<const trace::Input*> inputs = Pointers(first.inputs);
  ASSIGN_OR_RETURN(report::Report report, checker::Check(inputs, OptionsFrom(arguments)));
  if (!first.failure.empty()) {
    const std::string failure = absl::StrCat(command[0], " ", first.failure);
    if (report::VerdictOf(report) != report::Verdict::kFindings)
      return absl::FailedPreconditionError(failure);
    report.add_not_checked(failure);
  }
  ASSIGN_OR_RETURN(const checker::ReplayOutcome outcome, checker::ReadOutcome(inputs));
  ASSIGN_OR_RETURN(const auto swaps, checker::FindSwaps(inputs, report));

  Replayer replayer(*trials, command);
  int races = 0;
  for (int i = 0; i < report.findings_size(); ++i) {
    report::Finding& finding = *report.mutable_findings(i);
    if (swaps[i].empty()) continue;
    if (outcome.followed_schedule) {
      RETURN_IF_ERROR(replayer.Label(++races, swaps[i], finding));
      continue;
    }
    finding.mutable_replay()->set_outcome(kNotReplayed);
    finding.set_message(absl::StrCat(finding.message(), " [", kNotReplayed, "]"));
    finding.add_details("the command did not follow the schedule that $RACECHECK_SCHEDULE names");
  }
  Summarize(report);
  return Deliver(report, destinations, arguments, command);
}

}  // namespace

Command ConfirmCommand() {
  return {
      .name = "confirm",
      .operands = "-- COMMAND...",
      .summary = "Replay each race of a command in both orders, and see if the output changes.",
      .details =
          "The command must record to $RACECHECK_TRACE, and run under the recorder's gate when\n"
          "$RACECHECK_SCHEDULE is set. Its output is what its host threads read, by their "
          "digests,\n"
          "or without those what it prints. A race with no effect seen is still a race.\n"
          "Exits as `check` does.\n",
      .flags = WithReportFlags(WithCaptureFlags({KeepFlag(), TrialTimeoutFlag(), FailOnFlag()})),
      .examples = {{"racecheck confirm -- racecheck-infer --fault=shared-workspace",
                    "prove a race"}},
      .run = Confirm,
  };
}

}  // namespace racecheck::cli
