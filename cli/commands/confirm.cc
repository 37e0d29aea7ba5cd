#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "checker/witness/witness.h"
#include "cli/commands/commands.h"
#include "cli/destinations.h"
#include "cli/launch/trials.h"
#include "cli/replay/replayer.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

using checker::Settlement;
using Replays = std::map<std::string, Replay>;  // By fingerprint.

// Tries one occurrence after another, until one changes the output. The most telling one counts. So
// the consumer has waited only if it did each time, and once that it went ahead is enough.
absl::StatusOr<Replay> TryOccurrences(Replayer& replayer, int number, const report::Finding& race,
                                      std::span<const checker::Swap> swaps) {
  const auto weight = [](const Replay& replay) {
    return std::pair(replay.settlement == Settlement::kUnordered, replay.label);
  };
  Replay best;
  for (size_t i = 0; i < swaps.size() && best.label != Label::kChanges; ++i) {
    const std::string name = absl::StrCat("race", number, i == 0 ? "" : absl::StrCat("-", i + 1));
    ASSIGN_OR_RETURN(Replay replay, replayer.Swap(race, swaps[i], name));
    if (i == 0 || weight(replay) > weight(best)) best = std::move(replay);
  }
  if (best.label == Label::kWaited && race.count() > 1) {
    absl::StrAppend(&best.words, "; ", swaps.size(), " of its ", WithCommas(race.count()),
                    " occurrences were tried");
  }
  return best;
}

absl::StatusOr<Replays> ReplayAll(const Subject& subject, const report::Report& report) {
  ASSIGN_OR_RETURN(const RunOutput output, RunOutput::Of(subject.first));
  ASSIGN_OR_RETURN(const auto swaps, checker::FindSwaps(Pointers(subject.first.inputs), report));
  const std::unique_ptr<Replayer> replayer = subject.trials.is_virtual()
                                                 ? ReplayByDevice(subject, output)
                                                 : ReplayBySchedule(subject, output);
  Replays replays;
  int swapped = 0;
  for (int i = 0; i < report.findings_size(); ++i) {
    const report::Finding& finding = report.findings(i);
    if (!swaps[i].empty()) {
      ASSIGN_OR_RETURN(replays[finding.fingerprint()],
                       TryOccurrences(*replayer, ++swapped, finding, swaps[i]));
    } else if (checker::IsRaceInsideKernel(finding)) {
      ASSIGN_OR_RETURN(replays[finding.fingerprint()], replayer->Shuffle(finding));
    }
  }
  return replays;
}

void AddLabels(const Replays& replays, report::Report& report) {
  for (report::Finding& finding : *report.mutable_findings()) {
    const auto found = replays.find(finding.fingerprint());
    if (found == replays.end()) continue;
    const Replay& replay = found->second;
    finding.mutable_replay()->set_outcome(NameOf(replay.label));
    finding.mutable_replay()->mutable_digests()->Assign(replay.digests.begin(),
                                                        replay.digests.end());
    finding.set_message(absl::StrCat(finding.message(), " [", NameOf(replay.label), "]"));
    finding.add_details(replay.words);
  }
}

void Summarize(const Replays& replays, report::Report& report) {
  const auto count = [&](Label label) {
    return std::ranges::count_if(replays,
                                 [&](const auto& entry) { return entry.second.label == label; });
  };
  std::string text =
      report::VerdictOf(report) == report::Verdict::kFindings ? "" : report.verdict() + ": ";
  absl::StrAppend(&text, report::Tally(report), "; ");
  const auto waited = count(Label::kWaited);
  const auto races = std::ssize(replays) - waited;
  if (waited > 0) {
    absl::StrAppend(&text, "the consumer waited in ", Count(waited, "possible race"),
                    races > 0 ? "; " : "");
  }
  if (replays.empty()) text += "no race to replay";
  if (races > 0) {
    absl::StrAppend(&text, "of ", Count(races, "race"), ", ", count(Label::kChanges),
                    " changed the output");
  }
  if (count(Label::kNotReplayed) > 0) {
    absl::StrAppend(&text, " and ", count(Label::kNotReplayed), " could not be replayed");
  }
  report.mutable_determinism()->set_conclusion(text);
}

absl::StatusOr<int> Confirm(const Arguments& arguments) {
  const std::vector<std::string>& command = arguments.operands;
  if (command.empty()) return InvalidInput("confirm needs a command: racecheck confirm -- COMMAND");
  ASSIGN_OR_RETURN(Conditions conditions, ConditionsFrom(arguments));
  ASSIGN_OR_RETURN(const auto destinations, OpenDestinations(arguments));
  ASSIGN_OR_RETURN(const auto trials, Trials::Open(arguments));
  // Under a schedule or a plan already, so that the replays meet the same ops.
  conditions.replay.is_on = trials->is_virtual();
  ASSIGN_OR_RETURN(const Trial first,
                   trials->Run(command, "first", conditions, checker::kPlainSchedule));
  const std::vector<const trace::Input*> inputs = Pointers(first.inputs);
  const checker::Options options = OptionsFrom(arguments);
  ASSIGN_OR_RETURN(report::Report report, checker::Check(inputs, options));
  const std::string failure = absl::StrCat(command[0], " ", first.failure);
  if (!first.failure.empty() && report::VerdictOf(report) != report::Verdict::kFindings) {
    return absl::FailedPreconditionError(failure);
  }

  ASSIGN_OR_RETURN(const Replays replays, ReplayAll({*trials, command, conditions, first}, report));
  checker::Settlements settlements;
  for (const auto& [fingerprint, replay] : replays) {
    if (replay.settlement) settlements[fingerprint] = *replay.settlement;
  }
  if (!settlements.empty()) {
    ASSIGN_OR_RETURN(report, checker::Check(inputs, options, settlements));
  }
  // A captured trace says so itself.
  if (!first.failure.empty() && !trials->captures()) report.add_not_checked(failure);
  AddLabels(replays, report);
  Summarize(replays, report);
  return Deliver(report, destinations, arguments, command);
}

}  // namespace

Command ConfirmCommand() {
  return {
      .name = "confirm",
      .operands = "-- COMMAND...",
      .summary = "Replay each race of a command in both orders, and see if the output changes.",
      .details =
          "With --virtual it takes any CUDA or HIP program, and also settles possible races "
          "between\n"
          "host threads or processes. Otherwise the command must record to $RACECHECK_TRACE, and\n"
          "run under the recorder's gate when $RACECHECK_SCHEDULE is set. The output is what the\n"
          "host reads, or else what it prints. A race with no effect seen is still a race.\n"
          "Exits as `check` does.\n",
      .flags = WithReportFlags(WithCaptureFlags({KeepFlag(), TrialTimeoutFlag(), FailOnFlag()})),
      .examples = {{"racecheck confirm --virtual -- ./engine", "does its race matter?"},
                   {"racecheck confirm -- racecheck-infer --fault=shared-workspace",
                    "replay through the gate"}},
      .run = Confirm,
  };
}

}  // namespace racecheck::cli
