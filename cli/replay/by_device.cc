// Replays an unmodified program, by having its virtual device hold one side of a race back until
// the other has run. See capture/log/replay.h.
//
// Nothing is taken on trust. A replay counts only if its own trace has both ops, at their sites,
// and the device's clock shows that one ended before the other began.
#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "capture/log/host_records.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "cli/replay/replayer.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

using Release = log::ReplayResult::Release;

// A consumer that does not wait should come as long after its producer as it did in the first run.
// It is given that many times as long, and this much more.
constexpr uint64_t kLagsToHold = 3;
constexpr uint64_t kLeastHoldNs = 2'000'000'000;
constexpr uint32_t kSeeds = 4;

struct Side {
  std::string Name() const { return Quoted(report::Name(op)); }

  report::Op op;
  log::Party party;
  uint64_t time_ns = 0;
};

// When a replay issued a side: from its first access to its last, if it is the host's.
struct Span {
  uint64_t first_ns = 0;
  uint64_t last_ns = 0;
};

std::optional<lower::Origins::Found> OriginOf(const checker::OpId& op, const Trial& trial) {
  if (op.process >= trial.origins.size()) return std::nullopt;
  return trial.origins[op.process].Of(op.position, op.inner);
}

absl::StatusOr<std::optional<Span>> Find(const Side& side, const Trial& trial) {
  ASSIGN_OR_RETURN(const auto ops, checker::OpsAtSiteOf(side.op, Pointers(trial.inputs)));
  std::optional<Span> span;
  for (const checker::OpId& op : ops) {
    const auto origin = OriginOf(op, trial);
    if (!origin || origin->party != side.party) continue;
    if (!span) span = {origin->time_ns, origin->time_ns};
    span = {std::min(span->first_ns, origin->time_ns), std::max(span->last_ns, origin->time_ns)};
  }
  return span;
}

std::string InSeconds(uint64_t ns) {
  return absl::StrFormat("%.1f s", static_cast<double>(ns) / 1e9);
}

// Why `early` did not run before `late`, or nothing if it did.
std::optional<Replay> Objection(const Side& early, const Side& late, Span early_span,
                                Span late_span, const log::ReplayResult& result) {
  const bool is_hosts = early.party.is_host_access;
  const uint64_t issued_ns = is_hosts ? early_span.first_ns : result.early_issued_ns;
  const uint64_t ended_ns = is_hosts ? early_span.last_ns : result.early_ended_ns;
  const uint64_t began_ns = late.party.is_host_access ? late_span.first_ns : result.late_began_ns;
  if (ended_ns != 0 && ended_ns < began_ns) return std::nullopt;
  if (late.party.is_host_access) {
    return Replay::Not(
        absl::StrCat(late.Name(), " came first, and the host's own accesses cannot be held back"));
  }
  if (issued_ns == 0 || began_ns == 0) {
    return Replay::Not(absl::StrCat("the virtual device cannot single out ",
                                    (began_ns == 0 ? late : early).Name()));
  }
  if (issued_ns < result.late_released_ns) {
    return Replay::Not(absl::StrCat(early.Name(), " did not end while ", late.Name(),
                                    " was held back, since it waits for that on a virtual device"));
  }
  if (result.release != Release::kExpired) {
    return Replay::Not(absl::StrCat("the host waited for ", late.Name(),
                                    ", or let another process wait for it, before it issued ",
                                    early.Name()));
  }
  const std::string held = absl::StrCat(late.Name(), " and any wait for it were held back for ",
                                        InSeconds(result.late_released_ns - result.late_issued_ns));
  if (result.was_locked_out) {
    return Replay::Not(absl::StrCat(held, ", but the thread of ", early.Name(),
                                    " was waiting for a mutex, which it might have taken first"));
  }
  return Replay{Label::kWaited, absl::StrCat("replayed: the consumer waited: ", held, ", and ",
                                             early.Name(), " came only after that")};
}

// A loop may poll such bytes for a while, and then wait in another way.
bool MayBePoll(const report::Finding& race, const Side& side) {
  const int64_t bytes = race.overlap().end() - race.overlap().begin();
  return side.party.is_host_access && report::Name(side.op) != "host write" &&
         std::cmp_less_equal(bytes, log::kMaxFlagBytes);
}

// Of one kernel's launches in two runs, the first that differs.
std::optional<std::array<checker::ReplayOutcome::Work, 2>> FirstDifference(
    const std::string& kernel, const RunOutput& a, const RunOutput& b) {
  const auto left = a.outcome.work.find(kernel);
  const auto right = b.outcome.work.find(kernel);
  if (left == a.outcome.work.end() || right == b.outcome.work.end()) return std::nullopt;
  const auto outputs = &checker::ReplayOutcome::Work::outputs;
  const auto [one, other] =
      std::ranges::mismatch(left->second, right->second, {}, outputs, outputs);
  if (one == left->second.end() || other == right->second.end()) return std::nullopt;
  return std::array{*one, *other};
}

class ByDevice : public Replayer {
 public:
  ByDevice(const Subject& subject, const RunOutput& output)
      : subject_(subject), conditions_(subject.conditions) {
    conditions_.replay.hashes_memory = !output.outcome.host_reads;
  }

  absl::StatusOr<Replay> Swap(const report::Finding& race, const checker::Swap& swap,
                              const std::string& name) override {
    std::array<Side, 2> sides;
    for (const int i : {0, 1}) {
      const auto origin = OriginOf(swap.ids[i], subject_.first);
      if (!origin) {
        return Replay::Not(
            absl::StrCat(report::Mention(swap.ops[i]), " is no work that a virtual device runs"));
      }
      sides[i] = {swap.ops[i], origin->party, origin->time_ns};
    }
    if (sides[1].time_ns < sides[0].time_ns) std::swap(sides[0], sides[1]);
    const auto& [producer, consumer] = sides;

    Conditions conditions = conditions_;
    conditions.replay.hold_ns = kLeastHoldNs + kLagsToHold * (consumer.time_ns - producer.time_ns);
    // New memory is zeros here and need not be on a GPU, which would hide a clearing that comes
    // late.
    conditions.replay.soils_memory = absl::StrContains(producer.op.name(), "Memset");
    ASSIGN_OR_RETURN(Attempt swapped, Run(consumer, producer, conditions, name + "b"));
    if (swapped.objection) {
      if (swapped.objection->label != Label::kWaited) return *swapped.objection;
      if (swap.rests_on_observed_order)
        swapped.objection->settlement = checker::Settlement::kOrdered;
      // The trace shows that no wait can explain an error.
      return report::IsError(race)
                 ? Replay::Not(absl::StrCat(consumer.Name(), " did not come while ",
                                            producer.Name(), " was held back"))
                 : *swapped.objection;
    }

    ASSIGN_OR_RETURN(Replay replay, CompareWithPlainOrder(sides, swapped.output, conditions, name));
    if (swap.rests_on_observed_order && !MayBePoll(race, consumer)) {
      replay.settlement = checker::Settlement::kUnordered;
      replay.words = absl::StrCat(consumer.Name(), " went ahead while ", producer.Name(),
                                  " was held back, so nothing orders them; ", replay.words);
    }
    return replay;
  }

  absl::StatusOr<Replay> Shuffle(const report::Finding& race) override {
    Replay replay;
    for (uint32_t seed = 1; seed < kSeeds; ++seed) {
      ASSIGN_OR_RETURN(const RunOutput* plain, Seeded(0, "seed0"));
      ASSIGN_OR_RETURN(const RunOutput* shuffled, Seeded(seed, absl::StrCat("seed", seed)));
      const auto again = [&]() -> absl::StatusOr<RunOutput> {
        ASSIGN_OR_RETURN(const RunOutput* output, Seeded(0, "seed0-again"));
        return *output;
      };
      ASSIGN_OR_RETURN(replay, Compare(*plain, *shuffled,
                                       {"under seed 0", absl::StrCat("under seed ", seed),
                                        absl::StrCat("under the seeds 0 to ", seed)},
                                       again));
      if (replay.label == Label::kNoEffect) continue;
      if (replay.label != Label::kChanges) return replay;
      // A seed reorders the threads of every kernel, so the change must be traced to this one.
      const auto launches = FirstDifference(race.ops(0).name(), *plain, *shuffled);
      if (!launches || (*launches)[0].inputs != (*launches)[1].inputs) {
        return Replay::Not(
            "the output changes with the seed, but other work is the first to differ");
      }
      if ((*launches)[0].sums_floats) {
        return Replay::Not(
            "the output changes with the seed, but the kernel's float atomics could explain that");
      }
      return replay;
    }
    return replay;
  }

 private:
  struct Attempt {
    RunOutput output;
    std::optional<Replay> objection;  // Unless it ran in the order that was asked for.
  };

  absl::StatusOr<Replay> CompareWithPlainOrder(const std::array<Side, 2>& sides,
                                               const RunOutput& swapped,
                                               const Conditions& conditions,
                                               const std::string& name) {
    ASSIGN_OR_RETURN(const Attempt plain, Run(sides[0], sides[1], conditions, name + "a"));
    if (plain.objection) return Replay::Not(plain.objection->words);
    return Compare(plain.output, swapped, Wording::ForOrdersOf(sides[0].op),
                   [&]() -> absl::StatusOr<RunOutput> {
                     ASSIGN_OR_RETURN(Attempt again,
                                      Run(sides[0], sides[1], conditions, name + "a-again"));
                     return std::move(again.output);
                   });
  }

  absl::StatusOr<Attempt> Run(const Side& early, const Side& late, Conditions conditions,
                              const std::string& name) {
    conditions.replay.early = early.party;
    conditions.replay.late = late.party;
    ASSIGN_OR_RETURN(const Trial trial, subject_.trials.Run(subject_.command, name, conditions));
    Attempt attempt;
    ASSIGN_OR_RETURN(attempt.output, RunOutput::Of(trial));
    ASSIGN_OR_RETURN(const std::optional<Span> early_span, Find(early, trial));
    ASSIGN_OR_RETURN(const std::optional<Span> late_span, Find(late, trial));
    subject_.trials.Discard(trial);
    if (early_span && late_span && !trial.was_stopped) {
      attempt.objection = Objection(early, late, *early_span, *late_span, trial.replay);
    } else {
      attempt.objection = Replay::Not(absl::StrCat(
          "with ", early.Name(), " to go first, the command ",
          trial.failure.empty() ? "did not make the calls of its first run" : trial.failure));
    }
    return attempt;
  }

  // All races inside kernels share these runs.
  absl::StatusOr<const RunOutput*> Seeded(uint32_t seed, const std::string& name) {
    if (const auto done = seeded_.find(name); done != seeded_.end()) return &done->second;
    Conditions conditions = conditions_;
    conditions.seed = seed;
    ASSIGN_OR_RETURN(const Trial trial, subject_.trials.Run(subject_.command, name, conditions));
    ASSIGN_OR_RETURN(RunOutput output, RunOutput::Of(trial));
    subject_.trials.Discard(trial);
    return &(seeded_[name] = std::move(output));
  }

  const Subject subject_;
  Conditions conditions_;
  std::map<std::string, RunOutput> seeded_;  // By name.
};

}  // namespace

std::unique_ptr<Replayer> ReplayByDevice(const Subject& subject, const RunOutput& output) {
  return std::make_unique<ByDevice>(subject, output);
}

}  // namespace racecheck::cli
