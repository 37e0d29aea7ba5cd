#include "checker/explain/why.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "checker/explain/describer.h"
#include "checker/explain/timeline.h"
#include "checker/report/words.h"
#include "checker/rules/observed_order.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::checker {
namespace {

using Sites = absl::flat_hash_set<SiteId>;
using Sides = std::array<Sites, 2>;

absl::StatusOr<Sites> Match(const Catalog& catalog, const std::string& text) {
  const auto select = [&](const auto& matches) {
    Sites sites;
    for (uint32_t i = 0; i < catalog.site_count(); ++i) {
      if (matches(catalog.site(SiteId{i}).name)) sites.insert(SiteId{i});
    }
    return sites;
  };
  Sites sites = select([&](const std::string& name) { return name == text; });
  if (!sites.empty()) return sites;
  const RE2 pattern(text, RE2::Quiet);
  if (!pattern.ok()) {
    return InvalidInput("no site is named ", Quoted(text),
                        ", and as a pattern it is malformed: ", pattern.error());
  }
  sites = select([&](const std::string& name) { return RE2::PartialMatch(name, pattern); });
  if (sites.empty()) return absl::NotFoundError(absl::StrCat("no site matches ", Quoted(text)));
  return sites;
}

struct Pair {
  Time first = kNoTime;
  Time second = kNoTime;
  bool ordered = false;
};

// Pairs of neighbouring ops, of one kind.
struct Pairs {
  void Add(Pair pair) {
    if (!shown || (shown->ordered && !pair.ordered)) shown = pair;
    ++count;
    ordered += pair.ordered ? 1 : 0;
  }

  std::optional<Pair> shown;
  uint64_t count = 0;
  uint64_t ordered = 0;
};

class PairFinder : public Observer {
 public:
  explicit PairFinder(const Sides& sides) : sides_(sides) {}

  void OnStep(const Step& step, Order& order) override {
    if (step.task == nullptr) return OnLaunchEnd(step, order);
    const OpInfo& op = step.task->op;
    for (size_t side = 0; side < 2; ++side) {
      if (!sides_[side].contains(op.site)) continue;
      for (const auto& [queue, other] : latest_[1 - side]) {
        pairs_[2 * (1 - side) + (other.step == op.step ? 0 : 1)].Add(
            {other.op.time, order.time(), order.Covers(other.op)});
      }
    }
    if (step.task->action == trace::Action::kLaunch) {
      launches_[order.time()] = op;
    } else {
      Finish(op, order);
    }
  }

  // `a` before `b` if it ever comes first, and within a step if it does there.
  const Pairs* best() const {
    const auto* found =
        std::ranges::find_if(pairs_, [](const Pairs& pairs) { return pairs.count > 0; });
    return found == pairs_.end() ? nullptr : found;
  }

 private:
  struct Latest {
    Stamp op;
    std::optional<uint64_t> step;
  };

  // A launch precedes only what follows its whole graph.
  void OnLaunchEnd(const Step& step, const Order& order) {
    if (!step.finishes_op()) return;
    const auto launch = launches_.extract(step.dependencies.front().node->point.stamp.time);
    if (launch) Finish(launch.mapped(), order);
  }

  void Finish(const OpInfo& op, const Order& order) {
    for (size_t side = 0; side < 2; ++side) {
      if (sides_[side].contains(op.site)) latest_[side][op.queue] = {order.stamp(), op.step};
    }
  }

  const Sides& sides_;
  std::array<std::map<std::optional<QueueId>, Latest>, 2> latest_;
  std::array<Pairs, 4> pairs_;
  absl::flat_hash_map<Time, OpInfo> launches_;
};

const Finding* FindRace(const Findings& findings, const Sides& sides) {
  for (const Finding& finding : findings.all()) {
    const auto [kind, is_within_kernel, low, high] = finding.key;
    if (MayLackOrder(kind) && !is_within_kernel &&
        ((sides[0].contains(low) && sides[1].contains(high)) ||
         (sides[0].contains(high) && sides[1].contains(low)))) {
      return &finding;
    }
  }
  return nullptr;
}

void AddChains(const Pair& pair, Timeline& timeline, const Describer& describer,
               report::Explanation& out) {
  const auto describe = [&](Time time) {
    const Moment* moment = timeline.At(time);
    return moment != nullptr && moment->op ? describer.Describe(*moment->op) : report::Op();
  };
  out.set_ordered(pair.ordered);
  *out.mutable_first() = describe(pair.first);
  *out.mutable_second() = describe(pair.second);
  const std::optional<Time> start =
      pair.ordered ? pair.first : timeline.LastCommon(pair.first, pair.second);
  if (!start) {
    out.add_notes(timeline.lost_track() ? "the last op that both follow lies too far back to show"
                                        : "no op precedes both");
    return;
  }
  for (const Hop& hop : timeline.ChainBetween(*start, pair.second))
    *out.add_chain() = describer.Describe(hop);
  for (const Hop& hop : timeline.ChainBetween(*start, pair.first))
    *out.add_other_chain() = describer.Describe(hop);
  if (out.chain().empty()) out.add_notes("the chain is too long to show");
}

}  // namespace

absl::StatusOr<report::Explanation> Why(std::span<const trace::Input* const> inputs,
                                        const std::string& a, const std::string& b,
                                        const Options& options) {
  Catalog catalog;
  Job job{inputs, options, catalog};
  job.options.tuning.fold_graphs = false;
  ASSIGN_OR_RETURN(const Analysis analysis, AnalyzeAndWeigh(job));
  Sides sides;
  ASSIGN_OR_RETURN(sides[0], Match(catalog, a));
  ASSIGN_OR_RETURN(sides[1], Match(catalog, b));

  report::Explanation out;
  Pair pair;
  if (const Finding* race = FindRace(analysis.findings, sides)) {
    const auto [first, second] =
        std::minmax(race->witness.parties.front().time, race->witness.parties.back().time);
    pair = {first, second, race->witness.ordered_wrongly};
    out.add_notes(absl::StrCat("this pair is reported as ", Name(race->key.kind)));
    if (race->witness.doubt == Doubt::kObservedOrder) {
      out.add_notes("in this run one came after the other, but no synchronisation was seen");
    }
  } else {
    ASSIGN_OR_RETURN(const auto finder, ReadWith<PairFinder>(job, sides));
    const Pairs* pairs = finder.observer->best();
    if (pairs == nullptr || !pairs->shown) {
      const char* cause =
          analysis.reading.stuck_ops > 0
              ? "; some ops never start, and `racecheck check` says what they wait for"
              : "";
      return absl::NotFoundError(absl::StrCat("no op of ", Quoted(a),
                                              " runs together with another of ", Quoted(b), cause));
    }
    pair = *pairs->shown;
    if (pairs->count > 1) {
      out.add_notes(absl::StrCat(WithCommas(pairs->ordered), " of ",
                                 Count(pairs->count, "such pair"), " in the trace are ordered"));
    }
  }

  const std::array times = {std::pair(pair.first, pair.second)};
  ASSIGN_OR_RETURN(const auto timeline, ReadWith<Timeline>(job, times));
  AddChains(pair, *timeline.observer, Describer(catalog, analysis.reading.processes), out);
  return out;
}

}  // namespace racecheck::checker
