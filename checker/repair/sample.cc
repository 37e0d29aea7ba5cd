#include "checker/repair/sample.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/status.h"
#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

constexpr double kLargestShare = 1.0 / 8;

// An input, as if it had been cut after some ops.
class Beginning final : public trace::Input {
 public:
  Beginning(const Input& whole, uint64_t ops) : whole_(whole), ops_(ops) {}

  std::string name() const override { return whole_.name(); }

  absl::StatusOr<std::unique_ptr<trace::FieldSource>> Open() const override {
    ASSIGN_OR_RETURN(auto source, whole_.Open());
    return std::make_unique<Source>(std::move(source), ops_);
  }

 private:
  class Source final : public trace::FieldSource {
   public:
    Source(std::unique_ptr<FieldSource> whole, uint64_t ops)
        : whole_(std::move(whole)), ops_(ops) {}

    bool Next(trace::Field& field) override {
      return whole_->Next(field) &&
             (field.number != v1::Trace::kOpFieldNumber || field.index < ops_);
    }
    absl::Status status() const override { return whole_->status(); }
    bool ended_early() const override { return true; }
    std::string Describe(uint64_t place) const override { return whole_->Describe(place); }

   private:
    std::unique_ptr<FieldSource> whole_;
    uint64_t ops_;
  };

  const Input& whole_;
  uint64_t ops_;
};

// The share of each file that shows every finding, and goes on for as long again.
double ShareToSample(const Job& job, const Analysis& original, const Exemptions& exempt) {
  const Reading& reading = original.reading;
  const auto share = [](uint64_t part, uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(std::max<uint64_t>(whole, 1));
  };
  double needed = share(job.options.tuning.fix_sample_ops, reading.counts.all);
  for (const Finding& finding : original.findings.all()) {
    if (exempt.contains(finding.key)) continue;
    for (const Party& party : finding.witness.parties) {
      needed = std::max(needed, 2 * share(Raw(party.time), reading.steps));
    }
  }
  return needed;
}

std::optional<Plan> PlanBeginning(const Job& job, const Analysis& original,
                                  const Exemptions& exempt, double share, uint64_t op_budget) {
  std::vector<std::unique_ptr<Beginning>> owned;
  std::vector<const trace::Input*> inputs(job.inputs.size());
  for (const Process& process : original.reading.processes) {
    const auto ops = static_cast<uint64_t>(share * static_cast<double>(process.listed_ops)) + 1;
    inputs[process.input] =
        owned.emplace_back(std::make_unique<Beginning>(*job.inputs[process.input], ops)).get();
  }
  Job beginning{inputs, job.options, job.catalog};
  const absl::StatusOr<Analysis> analysis = Analyze(beginning);
  if (!analysis.ok()) return std::nullopt;
  absl::StatusOr<Plan> plan = PlanRepair(beginning, *analysis, exempt, op_budget);
  if (!plan.ok() || plan->gave_up || plan->fixes.empty()) return std::nullopt;
  return *std::move(plan);
}

// With the index of each one's fix. Nothing if some edge is of another kind.
std::optional<std::map<StandingWait, size_t>> AsStandingWaits(const Plan& plan) {
  std::map<StandingWait, size_t> waits;
  for (size_t fix = 0; fix < plan.fixes.size(); ++fix) {
    for (const Edge& edge : plan.fixes[fix]) {
      const auto& [from, to, graph_id, cause] = edge;
      if (from.process != to.process || !from.queue || !to.queue || from.path.size() > 1 ||
          to.path.size() > 1 || from.path > to.path) {
        return std::nullopt;
      }
      waits[{{from.site, *from.queue}, {to.site, *to.queue}}] = fix;
    }
  }
  return waits;
}

}  // namespace

std::optional<Plan> PlanFromSample(const Job& job, const Analysis& original,
                                   const Exemptions& exempt, uint64_t op_budget) {
  const Outcome before(original, exempt);
  const double share = ShareToSample(job, original, exempt);
  if (!before.has_hazard || share > kLargestShare) return std::nullopt;
  std::optional<Plan> plan = PlanBeginning(job, original, exempt, share, op_budget);
  if (!plan) return std::nullopt;
  const auto fix_of = AsStandingWaits(*plan);
  if (!fix_of) return std::nullopt;

  std::vector<StandingWait> waits;
  for (const auto& [wait, fix] : *fix_of) waits.push_back(wait);
  Job mended{job.inputs, job.options, job.catalog, job.totals, job.may_retire, waits};
  const absl::StatusOr<Analysis> analysis = Analyze(mended);
  if (!analysis.ok() || analysis->reading.stopped_short) return std::nullopt;
  const Outcome after(*analysis, exempt);
  if (after.needs_edges() || !after.IsNoWorseThan(before)) return std::nullopt;

  plan->counts.resize(plan->fixes.size());
  for (size_t i = 0; i < waits.size(); ++i) {
    plan->counts[fix_of->at(waits[i])] += analysis->reading.standing_wait_counts[i];
  }
  std::erase_if(plan->removed_by, [&](const auto& f) { return after.findings.contains(f.first); });
  // Some findings, such as a layer out of order, show only in a complete trace.
  for (const auto& [key, severity] : before.findings) {
    if (!after.findings.contains(key)) plan->removed_by.try_emplace(key, std::vector<size_t>{0});
  }
  return plan;
}

}  // namespace racecheck::checker
