#include "checker/rules/analysis.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "checker/rules/initialization.h"
#include "checker/rules/layer_placement.h"
#include "checker/rules/lifetimes.h"
#include "checker/rules/opacity.h"
#include "checker/rules/races.h"
#include "checker/rules/single_op.h"
#include "checker/rules/staleness.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

template <class Visit>
void ForEachLayer(const Task& task, Visit visit) {
  if (task.op.layer) visit(LayerUse{*task.op.layer, task.op.site});
  for (const LayerUse use : task.folded_layers) visit(use);
}

void AddHangs(Kind kind, std::span<const Hang> hangs, std::string_view role, Findings& findings) {
  for (const Hang& hang : hangs) {
    Witness* witness = findings.Add({kind, hang.first_site, hang.last_site});
    if (witness == nullptr) continue;
    for (const OpInfo& op : hang.ops) witness->parties.push_back({.op = op, .role = role});
    witness->subject = hang.subject;
    witness->details = hang.details;
  }
}

}  // namespace

class Rules : public Observer {
 public:
  Rules(const Tuning& tuning, size_t flood_findings, Sharing* sharing, LayerPlans known_plans,
        StalenessRule::Overwritten overwritten, bool may_abridge)
      : findings_(flood_findings),
        plans_(std::move(known_plans)),
        races_(tuning, findings_),
        initialization_(tuning, findings_),
        staleness_(tuning, findings_, overwritten),
        opacity_(*sharing, findings_),
        may_abridge_(may_abridge) {
    layer_order_.Plan(plans_.Planned());
  }

  void OnStep(const Step& step, Order& order) override {
    if (step.task == nullptr) return;
    const Task& task = *step.task;
    if (!task.accesses.empty() || task.opaque) {
      ObserveMemory(task, order);
    } else if (task.buffer) {
      CheckLifetimes(task, order, findings_);
    }
    if (task.defect != Task::Defect::kNone) CheckWait(task, order.time(), findings_);
    if (task.op.layer || task.folded) ObserveLayers(task, order);
  }

  // Most tasks are of no interest to most rules, which one look at their accesses settles.
  void ObserveMemory(const Task& task, Order& order) {
    bool is_suspect = false;
    bool needs_initializing = task.opaque;
    bool has_tags = staleness_.has_seen_tags();
    for (const MemoryAccess& access : task.accesses) {
      is_suspect |= access.leaves_buffer || access.float_addends != 0;
      needs_initializing |= access.may_be_uninitialized;
      has_tags |= access.tag != 0;
      has_tagged_host_access_ |= access.tag != 0 && access.accessor.host_access;
    }
    if (is_suspect) CheckAccesses(task, order.time(), findings_);
    CheckLifetimes(task, order, findings_);
    races_.Observe(task, order);
    if (needs_initializing) initialization_.Observe(task, order);
    if (has_tags) staleness_.Observe(task, order);
    opacity_.Observe(task, order);
  }

  void ObserveLayers(const Task& task, Order& order) {
    ForEachLayer(task, [&](LayerUse use) {
      placement_.Observe(task, use, plans_, order.time());
      if (task.op.step) layer_order_.Observe(task, use, order);
    });
  }

  bool wants_every_edge() const override { return false; }

  bool accepts_abridged() const override { return may_abridge_ && findings_.all().empty(); }
  void OnAbridged() override { findings_.Distrust(); }
  bool satisfied() const override { return findings_.has_distrusted(); }

  void OnStuck(const Task& task) override {
    ForEachLayer(task, [&](LayerUse) {
      if (task.op.step) layer_order_.ObserveStuck(*task.op.step);
    });
  }

  void OnBuffer(const Buffer& buffer) override { placement_.Observe(buffer); }

  void OnHazard(const Hazard& hazard) override { AddHazard(hazard, findings_); }

  void OnLayerPlan(const v1::LayerPlan& plan) override {
    plans_.Add(plan);
    layer_order_.Plan(plans_.Planned());
  }

  size_t size() const override { return races_.shadow().size() + staleness_.size(); }

  void Prefetch(SpaceId space, geometry::Address start, const trace::Access& access,
                const Order& order) override {
    races_.shadow().Prefetch(space, start, access, order);
  }

  void Prefetch(const MemoryAccesses& accesses) override {
    for (const MemoryAccess& access : accesses) {
      Shadow::Prefetch(access);
      PrefetchLifetime(access);
    }
  }

  void Retire(const Order& order, const Watermarks& watermarks) override {
    peak_entries_ = std::max(peak_entries_, size() + order.size());
    races_.shadow().Retire(order, watermarks);
    staleness_.Retire(order, watermarks);
    opacity_.Retire(order, watermarks);
    initialization_.Retire(watermarks);
  }

  const Findings& findings() const { return findings_; }
  // Host accesses may be unordered with no race to show it.
  bool tagged_read_raced() const { return races_.tagged_read_raced() || has_tagged_host_access_; }
  bool planned_too_late() const { return layer_order_.planned_too_late(); }

  Analysis Conclude(Reading reading, const Catalog& catalog) {
    Analysis analysis;
    plans_.Check(findings_);
    placement_.Check(plans_, findings_);
    if (reading.missing.empty()) {
      const bool is_inferred = std::ranges::any_of(plans_.all(), &LayerPlan::inferred);
      analysis.broken_links =
          layer_order_.Check(catalog, is_inferred ? Doubt::kInferredPlan : Doubt::kNone, findings_);
    }
    AddHangs(Kind::kCollectiveMismatch, reading.mismatches, "call", findings_);
    AddHangs(Kind::kDeadlock, reading.deadlocks, "blocked", findings_);
    analysis.work =
        reading.search_work + races_.shadow().work() + staleness_.work() + initialization_.work();
    analysis.equations_solved = races_.shadow().equations_solved();
    analysis.peak_entries = std::max(peak_entries_, size()) + initialization_.peak_size();
    analysis.reading = std::move(reading);
    analysis.findings = std::move(findings_);
    analysis.plans = std::move(plans_);
    return analysis;
  }

 private:
  Findings findings_;
  LayerPlans plans_;
  RaceRule races_;
  InitializationRule initialization_;
  StalenessRule staleness_;
  OpacityRule opacity_;
  PlacementRule placement_;
  LayerOrderRule layer_order_;
  bool may_abridge_;
  size_t peak_entries_ = 0;
  bool has_tagged_host_access_ = false;
};

namespace {

// A folded launch neither counts its ops' findings nor can stand as their witness.
bool InvolvesFoldedLaunch(const Findings& findings, const Reading& reading) {
  const auto& folded = reading.folded_sites;
  if (findings.flooded()) return !folded.empty();
  return !folded.empty() && std::ranges::any_of(findings.all(), [&](const Finding& finding) {
    return folded.contains(finding.key.low) || folded.contains(finding.key.high) ||
           finding.key.kind == Kind::kLayerOrder;
  });
}

}  // namespace

absl::StatusOr<Analysis> Analyze(Job& job) {
  using Overwritten = StalenessRule::Overwritten;
  Sharing& sharing = job.catalog.sharing();
  LayerPlans known_plans;
  Overwritten overwritten = Overwritten::kDrop;
  bool may_abridge = true;
  while (true) {
    ASSIGN_OR_RETURN(auto observed,
                     ReadWith<Rules>(job, job.options.tuning, job.flood_findings, &sharing,
                                     known_plans, overwritten, may_abridge));
    Rules& rules = *observed.observer;
    Analysis analysis = rules.Conclude(std::move(observed.reading), job.catalog);
    if (analysis.reading.stopped_short) return analysis;
    if (analysis.reading.lost_bet || analysis.findings.has_distrusted()) {
      may_abridge = false;
      continue;
    }
    const bool unfold = InvolvesFoldedLaunch(analysis.findings, analysis.reading);
    const bool dropped_too_much = overwritten == Overwritten::kDrop && rules.tagged_read_raced();
    const bool shares_more = sharing.Settle();
    if (!rules.planned_too_late() && !unfold && !dropped_too_much && !shares_more) return analysis;
    if (dropped_too_much) overwritten = Overwritten::kKeep;
    known_plans = std::move(analysis.plans);
    if (unfold) job.options.tuning.fold_graphs = false;
  }
}

OngoingAnalysis::OngoingAnalysis(const Job& job)
    : job_(job),
      rules_(std::make_unique<Rules>(job_.options.tuning, job_.flood_findings,
                                     &job_.catalog.sharing(), LayerPlans(),
                                     StalenessRule::Overwritten::kDrop, /*may_abridge=*/false)) {}

OngoingAnalysis::~OngoingAnalysis() = default;

absl::StatusOr<std::unique_ptr<OngoingAnalysis>> OngoingAnalysis::Open(const Job& job) {
  std::unique_ptr<OngoingAnalysis> opened(new OngoingAnalysis(job));
  ASSIGN_OR_RETURN(opened->reading_, OngoingReading::Open(opened->job_, *opened->rules_));
  return opened;
}

absl::StatusOr<bool> OngoingAnalysis::Advance(Deadline deadline) {
  ASSIGN_OR_RETURN(const bool has_caught_up, reading_->Advance(deadline));
  if (!job_.totals.assumption_failed) return has_caught_up;
  return absl::FailedPreconditionError("its signals or collectives must be counted first");
}

const Findings& OngoingAnalysis::findings() const { return rules_->findings(); }

bool OngoingAnalysis::FindingsAreFolded() const {
  return !findings().all().empty() && InvolvesFoldedLaunch(findings(), reading_->SoFar());
}

Analysis OngoingAnalysis::Conclude(std::vector<std::string>& unchecked) {
  if (reading_->fell_below_watermark()) {
    unchecked.emplace_back("work that does not follow what all other threads had waited for");
  }
  if (rules_->planned_too_late()) unchecked.emplace_back("the order of layers");
  if (rules_->tagged_read_raced()) unchecked.emplace_back("stale reads");
  if (job_.catalog.sharing().Settle()) unchecked.emplace_back("opaque ops on shared memory");
  return rules_->Conclude(reading_->Conclude(), job_.catalog);
}

}  // namespace racecheck::checker
