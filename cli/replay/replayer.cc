#include "cli/replay/replayer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

// What stands for a run's output.
struct Measure {
  std::string DigestOf(const RunOutput& output) const {
    return absl::StrCat(absl::Hex(of(output), absl::kZeroPad16));
  }

  const char* name;
  uint64_t (*of)(const RunOutput&);
};

// What a command prints may hold times, so what its host reads goes first.
Measure MeasureFor(const RunOutput& a, const RunOutput& b) {
  if (a.outcome.host_reads && b.outcome.host_reads) {
    return {"what the host read",
            [](const RunOutput& o) { return o.outcome.host_reads.value_or(0); }};
  }
  // Holding work back can by itself change what threads print, or in what order.
  const bool is_device_alike = a.on_device == b.on_device && a.outcome.read == b.outcome.read;
  if (!a.on_device || !b.on_device || ((a.has_printed || b.has_printed) && !is_device_alike)) {
    return {"what it printed", [](const RunOutput& o) { return o.printed; }};
  }
  return {"the host read nothing back, and what was computed on the device",
          [](const RunOutput& o) { return o.on_device.value_or(0); }};
}

}  // namespace

const char* NameOf(Label label) {
  constexpr const char* kNames[] = {"the consumer waited", "not replayed", "no effect seen",
                                    "changes the output"};
  return kNames[static_cast<int>(label)];
}

absl::StatusOr<RunOutput> RunOutput::Of(const Trial& trial) {
  RunOutput output;
  output.printed = trial.printed;
  output.has_printed = trial.has_printed;
  output.failure = trial.failure;
  ASSIGN_OR_RETURN(output.outcome, checker::ReadOutcome(Pointers(trial.inputs)));
  checker::ReplayOutcome& outcome = output.outcome;
  const log::ReplayResult& result = trial.replay;
  if (result.host_reads != 0)
    outcome.host_reads = outcome.host_reads.value_or(0) + result.host_reads;
  if (result.memory != 0 || result.lacks_memory) output.on_device = outcome.written + result.memory;
  output.lacks_memory = result.lacks_memory;
  return output;
}

absl::StatusOr<Replay> Compare(const RunOutput& first, const RunOutput& second,
                               const Wording& wording,
                               const std::function<absl::StatusOr<RunOutput>()>& again) {
  const Measure measure = MeasureFor(first, second);
  const std::vector<std::string> digests = {measure.DigestOf(first), measure.DigestOf(second)};
  const std::string start =
      absl::StrCat("replayed: ", measure.name, " has the digest ", digests[0]);
  const auto [least_unhashed, most_unhashed] =
      std::minmax(first.outcome.unhashed_ops, second.outcome.unhashed_ops);
  const bool lacks_values = most_unhashed != 0 || first.lacks_memory || second.lacks_memory;
  // Digests that only one run has would differ for that reason alone.
  if (digests[0] == digests[1] || least_unhashed != most_unhashed) {
    if (lacks_values) {
      return Replay::Not(
          "both orders ran, but some results were not computed or not hashed, so their outputs are "
          "not known");
    }
    return Replay{Label::kNoEffect, absl::StrCat(start, " ", wording.both), digests};
  }
  ASSIGN_OR_RETURN(const RunOutput repeated, again());
  if (measure.DigestOf(repeated) != digests[0]) {
    return Replay::Not("the output varies even under one schedule");
  }
  return Replay{Label::kChanges,
                absl::StrCat(start, " ", wording.first, ", and ", digests[1], " ", wording.second),
                digests};
}

Wording Wording::ForOrdersOf(const report::Op& op) {
  return {absl::StrCat("with ", Quoted(report::Name(op)), " first"), "with it second",
          "in both orders"};
}

}  // namespace racecheck::cli
