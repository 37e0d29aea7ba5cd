#include "checker/live_check.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/assemble.h"
#include "checker/explain/findings.h"
#include "checker/rules/analysis.h"
#include "checker/rules/observed_order.h"
#include "checker/triage/triage.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

using Timer = std::chrono::steady_clock;

// Starting again takes at most a tenth of the time, however often there is a reason to.
constexpr int kRestPerRereading = 9;
// Past this, catching up with observed order would delay the first error.
constexpr uint64_t kOpsBeforeObserving = 1'000'000;

}  // namespace

class LiveCheck::Impl {
 public:
  explicit Impl(const Options& options) : options_(options) {}

  void Add(const trace::Input& growing) {
    inputs_.push_back(&growing);
    Invalidate("a process that started late");
  }

  void Invalidate(std::string what) {
    if (!upset_) upset_ = std::move(what);
  }

  const absl::Status& failure() const { return failure_; }

  void ForgoHindsight() {
    if (hindsight_ == Hindsight::kPossible) hindsight_ = Hindsight::kLastChance;
  }

  bool Advance(Deadline deadline) {
    if (upset_ && hindsight_ == Hindsight::kPossible && Timer::now() < rest_until_) return true;
    if (failure_.ok() && !inputs_.empty()) {
      const absl::StatusOr<bool> has_caught_up = Read(deadline);
      failure_ = has_caught_up.status();
      if (!has_caught_up.value_or(true)) return false;
    }
    if (const auto start = std::exchange(rereading_since_, std::nullopt)) {
      rest_until_ = Timer::now() + kRestPerRereading * (Timer::now() - *start);
    }
    if (hindsight_ == Hindsight::kLastChance) hindsight_ = Hindsight::kGone;
    return true;
  }

  bool HasReadWholeJob() const {
    return !upset_ && plain_ && plain_->reading().has_read_whole_job();
  }

  std::optional<report::Report> News() {
    if (plain_ == nullptr || (upset_ && hindsight_ != Hindsight::kGone)) return std::nullopt;
    const size_t weight = WeightOf(plain_.get()) + WeightOf(observing_.get());
    if (std::exchange(last_weight_, weight) == weight) return std::nullopt;
    Analysis analysis = {.reading = plain_->reading().SoFar(), .findings = plain_->findings()};
    return ReportOn(std::move(analysis));
  }

  std::optional<report::Report> Conclude() {
    const bool can_read_again = hindsight_ != Hindsight::kGone;
    const auto needs_check = [&] {
      return upset_ || !failure_.ok() || !plain_->findings().all().empty();
    };
    if (plain_ == nullptr || (can_read_again && needs_check())) return std::nullopt;
    Advance(Deadline::max());
    if (plain_ == nullptr || (can_read_again && needs_check())) return std::nullopt;

    std::vector<std::string> unchecked;
    Analysis analysis = plain_->Conclude(unchecked);
    const Reading& reading = analysis.reading;
    if (can_read_again) {
      const bool is_plain = unchecked.empty() && analysis.findings.all().empty() &&
                            reading.stuck_queues.empty() && !reading.stopped_short;
      return is_plain ? std::optional(ReportOn(std::move(analysis))) : std::nullopt;
    }
    if (upset_) unchecked.push_back(*upset_);
    if (!failure_.ok())
      unchecked.push_back(absl::StrCat("all the ops, since ", failure_.message()));
    if (upset_ || !failure_.ok()) DropWhatMayBeUntrue(analysis);
    for (const std::string& what : unchecked) {
      analysis.reading.missing.push_back(
          absl::StrCat("the trace was too long to be kept, and it would take a second reading to "
                       "check ",
                       what));
    }
    return ReportOn(std::move(analysis));
  }

 private:
  enum class Hindsight : uint8_t { kPossible, kLastChance, kGone };

  // It rises with each new finding, and with each that becomes an error.
  static size_t WeightOf(const OngoingAnalysis* analysis) {
    if (analysis == nullptr) return 0;
    const std::deque<Finding>& all = analysis->findings().all();
    return all.size() + std::ranges::count(all, Severity::kError, &Finding::severity);
  }

  // What ops wait for, or what wrote a buffer, may lie in what was not taken into account.
  static void DropWhatMayBeUntrue(Analysis& analysis) {
    std::erase_if(analysis.findings.all(), [](const Finding& finding) {
      return finding.key.kind == Kind::kUninitializedRead ||
             (finding.key.kind == Kind::kDeadlock && !finding.key.is_within_kernel);
    });
  }

  Job NewJob(bool counts_observed) {
    return {.inputs = read_inputs_,
            .options = options_,
            .catalog = *catalog_,
            .may_retire = may_retire_,
            .counts_observed = counts_observed,
            .flood_findings = options_.flood_findings,
            .is_growing = true};
  }

  absl::Status StartAgain() {
    upset_.reset();
    rereading_since_ = rereading_since_.value_or(Timer::now());
    observing_.reset();
    plain_.reset();
    read_inputs_ = inputs_;
    catalog_ = std::make_unique<Catalog>();
    last_weight_ = 0;
    ASSIGN_OR_RETURN(plain_, OngoingAnalysis::Open(NewJob(/*counts_observed=*/false)));
    return absl::OkStatus();
  }

  void UseHindsight() {
    if (plain_->reading().fell_below_watermark() && std::exchange(may_retire_, false)) {
      Invalidate("what was forgotten");
    }
    if (plain_->FindingsAreFolded() && std::exchange(options_.tuning.fold_graphs, false)) {
      Invalidate("the ops of graphs");
    }
  }

  bool NeedsObserving() const {
    const Reading reading = plain_->reading().SoFar();
    return reading.has_observed &&
           (hindsight_ == Hindsight::kLastChance || reading.counts.all > kOpsBeforeObserving ||
            NeedWeighing(plain_->findings()));
  }

  absl::StatusOr<bool> Read(Deadline deadline) {
    const bool can_read_again = hindsight_ != Hindsight::kGone;
    if (plain_ == nullptr && !can_read_again) return true;
    do {
      if (upset_ && can_read_again) RETURN_IF_ERROR(StartAgain());
      ASSIGN_OR_RETURN(const bool has_caught_up, plain_->Advance(deadline));
      if (!has_caught_up) return false;
      if (can_read_again) UseHindsight();
    } while (upset_ && can_read_again);
    if (observing_ == nullptr && can_read_again && NeedsObserving()) {
      ASSIGN_OR_RETURN(observing_, OngoingAnalysis::Open(NewJob(/*counts_observed=*/true)));
    }
    if (hindsight_ != Hindsight::kPossible && !plain_->reading().SoFar().has_observed) {
      before_observed_ = plain_->findings();
    }
    if (observing_ == nullptr) return true;
    return observing_->Advance(deadline);
  }

  report::Report ReportOn(Analysis analysis) {
    if (observing_ != nullptr) {
      const Findings& observed = observing_->findings();
      const bool is_whole = !observing_->reading().SoFar().stopped_short;
      for (Finding* error : Weigh(analysis.findings, observed,
                                  is_whole ? Doubt::kObservedOrder : Doubt::kObservedOrderUnread)) {
        error->witness = observed.Find(error->key)->witness;
        error->witness.ordered_wrongly = false;  // It may hold in this run alone.
      }
    } else if (analysis.reading.has_observed) {
      Weigh(analysis.findings, before_observed_, Doubt::kObservedOrderUnread);
    }
    std::vector<report::Finding> findings = DescribeFindings(*catalog_, analysis);
    report::Report report;
    const Triage accepts_nothing;
    (options_.triage != nullptr ? *options_.triage : accepts_nothing).Apply(findings, report);
    Assemble(NewJob(/*counts_observed=*/false), analysis, std::move(findings), Plan(), report);
    return report;
  }

  Options options_;
  std::vector<const trace::Input*> inputs_;
  Hindsight hindsight_ = Hindsight::kPossible;
  bool may_retire_ = true;
  std::optional<std::string> upset_;  // What the present reading cannot take into account.
  absl::Status failure_;
  std::optional<Timer::time_point> rereading_since_;
  Timer::time_point rest_until_;

  // Of the present reading.
  std::vector<const trace::Input*> read_inputs_;
  std::unique_ptr<Catalog> catalog_;
  std::unique_ptr<OngoingAnalysis> plain_;
  std::unique_ptr<OngoingAnalysis> observing_;  // It counts observed order. See observed_order.h.
  Findings before_observed_;  // These need no weighing, should it be too late for that.
  size_t last_weight_ = 0;
};

LiveCheck::LiveCheck(const Options& options) : impl_(std::make_unique<Impl>(options)) {}
LiveCheck::~LiveCheck() = default;

void LiveCheck::Add(const trace::Input& growing) { impl_->Add(growing); }
void LiveCheck::Invalidate() {
  impl_->Invalidate("a buffer whose sharing or contents became known late");
}
void LiveCheck::ForgoHindsight() { impl_->ForgoHindsight(); }
bool LiveCheck::Advance(Timer::time_point deadline) { return impl_->Advance(deadline); }
const absl::Status& LiveCheck::failure() const { return impl_->failure(); }
bool LiveCheck::HasReadWholeJob() const { return impl_->HasReadWholeJob(); }
std::optional<report::Report> LiveCheck::News() { return impl_->News(); }
std::optional<report::Report> LiveCheck::Conclude() { return impl_->Conclude(); }

}  // namespace racecheck::checker
