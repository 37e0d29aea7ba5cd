#include "checker/schedule/pass.h"

#include <sched.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"
#include "checker/schedule/feed.h"
#include "checker/schedule/untangle.h"
#include "checker/schedule/watermark_finder.h"
#include "common/status.h"
#include "trace/read/read_ahead.h"

namespace racecheck::checker {
namespace {

// A cycle of observed waits holds all that is read behind it, so it must not last to the end.
constexpr size_t kHeldStepsBeforeUntangling = size_t{1} << 16;

struct Source {
  size_t input = 0;
  std::unique_ptr<Names> names;
  std::unique_ptr<trace::ReadAhead> reader;
  std::unique_ptr<Feed> feed;
  uint32_t process = 0;
  uint64_t ops = 0;
  bool finished = false;
  bool parked = false;
};

// A launcher or a container often binds a process to fewer than the machine has.
size_t UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return std::thread::hardware_concurrency();
  return CPU_COUNT(&cores);
}

bool IsEmpty(const trace::Input& input) {
  const auto source = input.Open();
  trace::Field field;
  return source.ok() && !(*source)->Next(field);
}

}  // namespace

class Pass : public StepListener {
 public:
  Pass(Job& job, Observer& observer)
      : job_(job),
        observer_(observer),
        order_(job.options.tuning),
        scheduler_(order_, *this, static_cast<uint32_t>(job.inputs.size()),
                   job.options.tuning.ops_per_turn == 1),
        state_{job.options,
               order_,
               scheduler_,
               {scheduler_, job.totals},
               {scheduler_, job.totals},
               StandingWaits(job.standing_waits)},
        retire_at_(job.options.tuning.retire_after_entries) {
    watermarks_.by_process.resize(job.inputs.size());
    state_.counts_observed = job.counts_observed;
    state_.may_abridge = job.options.tuning.fold_graphs && !job.counts_observed &&
                         job.totals.stage == RendezvousTotals::Stage::kAssuming;
  }

  absl::Status Run() {
    RETURN_IF_ERROR(Open());
    return Merge(Deadline::max()).status();
  }
  absl::Status Open();
  // Returns false if the deadline came first.
  absl::StatusOr<bool> Merge(Deadline deadline);

  bool fell_below_watermark() const { return fell_below_watermark_; }
  bool has_read_whole_job() const {
    return std::ranges::all_of(sources_, [&](const Source& source) {
      return source.finished && source.reader->header().process_count == sources_.size();
    });
  }
  Reading SoFar() const;
  Reading Conclude();

 private:
  void NumberProcesses();
  void Unpark(std::deque<uint32_t>& turns);
  void OnStep(const Step& step) override;
  void Retire();
  std::vector<std::string> WhatIsMissing() const;
  std::vector<StuckQueue> Waits() const;

  bool ShouldStop() const {
    return (fell_below_watermark_ && !job_.is_growing) || job_.totals.assumption_failed ||
           observer_.satisfied() || BrokeReservation();
  }
  bool BrokeReservation() const {
    return state_.signals.broke_reservation() || state_.collectives.broke_reservation();
  }
  std::string NameOf(const Source& source) const { return job_.inputs[source.input]->name(); }

  Job& job_;
  Observer& observer_;
  Spaces spaces_;
  Order order_;
  Scheduler scheduler_;
  ReadingState state_;
  std::vector<Source> sources_;  // By place in the job.
  Watermarks watermarks_;
  size_t retire_at_;
  size_t untangle_at_ = kHeldStepsBeforeUntangling;
  bool fell_below_watermark_ = false;
  bool stopped_short_ = false;
};

// A process that died before it wrote its header takes a number that no other has.
void Pass::NumberProcesses() {
  std::set<uint32_t> taken;
  std::vector<Source*> unnumbered;
  for (Source& source : sources_) {
    const trace::Header& header = source.reader->header();
    if (!header.present && sources_.size() > 1 && IsEmpty(*job_.inputs[source.input])) {
      unnumbered.push_back(&source);
    } else {
      taken.insert(source.process = header.process);
    }
  }
  uint32_t next = 0;
  for (Source* source : unnumbered) {
    while (taken.contains(next)) ++next;
    source->process = next++;
  }
}

absl::Status Pass::Open() {
  const uint64_t direct_ops = job_.inputs.size() < UsableCores() && !job_.is_growing
                                  ? job_.options.tuning.read_ahead_after_ops
                                  : trace::ReadAhead::kNever;
  for (size_t i = 0; i < job_.inputs.size(); ++i) {
    auto names = std::make_unique<Names>(job_.catalog, spaces_, observer_);
    ASSIGN_OR_RETURN(auto reader, trace::ReadAhead::Open(*job_.inputs[i], *names, direct_ops));
    sources_.push_back({i, std::move(names), std::move(reader)});
  }
  NumberProcesses();
  std::ranges::sort(sources_, {}, [&](const Source& source) {
    return std::pair(source.process, NameOf(source));
  });

  const Source* named_job = nullptr;
  for (uint32_t place = 0; place < sources_.size(); ++place) {
    Source& source = sources_[place];
    const trace::Header& header = source.reader->header();
    if (place > 0 && sources_[place - 1].process == source.process) {
      return InvalidInput(NameOf(source), ": header: process ", header.process, " is also in ",
                          NameOf(sources_[place - 1]), "; check separate runs one at a time");
    }
    if (!header.job.empty()) {
      if (named_job != nullptr && named_job->reader->header().job != header.job) {
        return InvalidInput(NameOf(source), ": header: it is of job ", Quoted(header.job), ", but ",
                            NameOf(*named_job), " is of job ",
                            Quoted(named_job->reader->header().job));
      }
      named_job = &source;
    }
    source.names->SetProcess(place);
    source.feed = std::make_unique<Feed>(place, *source.names, state_, observer_);
  }
  return absl::OkStatus();
}

// Processes take turns. One with held steps sits out, since reading further would only hold more.
absl::StatusOr<bool> Pass::Merge(Deadline deadline) {
  std::deque<uint32_t> turns;
  for (uint32_t place = 0; place < sources_.size(); ++place) {
    sources_[place].parked = false;
    if (!sources_[place].finished) turns.push_back(place);
  }
  const std::atomic<bool>* memory_is_short = job_.options.memory_is_short;
  size_t entries = 0;
  while (!turns.empty() && !ShouldStop()) {
    stopped_short_ |=
        memory_is_short != nullptr && memory_is_short->load(std::memory_order_relaxed);
    if (stopped_short_) break;
    if (job_.is_growing && std::chrono::steady_clock::now() > deadline) return false;
    bool is_starved = false;
    const uint32_t place = turns.front();
    turns.pop_front();
    Source& source = sources_[place];
    const bool prefetches = entries >= job_.options.tuning.prefetch_after_entries;
    for (uint32_t ops = 0; ops < job_.options.tuning.ops_per_turn; ++ops) {
      const trace::Op* op = source.reader->Next();
      if (op == nullptr) {
        RETURN_IF_ERROR(source.reader->status());
        is_starved = source.reader->is_starved();
        source.finished = !is_starved;
        break;
      }
      while (const trace::Op* upcoming = prefetches ? source.reader->Peek() : nullptr) {
        source.feed->Prefetch(*upcoming);
      }
      source.feed->Add(*op);
      source.names->next_position = op->position + 1;
      ++source.ops;
      if (scheduler_.held_by(place) > 0) break;
    }
    entries = observer_.size() + order_.size();
    if (job_.may_retire && entries >= retire_at_) Retire();
    if (job_.counts_observed && scheduler_.held().size() >= untangle_at_) {
      Untangle(scheduler_, Progress::kMoreToRead);
      untangle_at_ = 2 * scheduler_.held().size() + kHeldStepsBeforeUntangling;
    }
    const bool has_more = !source.finished && !is_starved;
    source.parked = has_more && scheduler_.held_by(place) > 0;
    if (has_more && !source.parked) turns.push_back(place);
    Unpark(turns);
  }
  scheduler_.RunReady();
  if (job_.counts_observed && std::ranges::all_of(sources_, &Source::finished)) {
    Untangle(scheduler_, Progress::kAllRead);
  }
  return true;
}

void Pass::Unpark(std::deque<uint32_t>& turns) {
  const auto unpark = [&](uint32_t place) {
    if (std::exchange(sources_[place].parked, false)) turns.push_back(place);
  };
  for (const uint32_t place : scheduler_.unblocked()) unpark(place);
  scheduler_.unblocked().clear();
  if (!turns.empty()) return;
  // All are held up, so what they wait for is further on in one of them.
  for (uint32_t place = 0; place < sources_.size(); ++place) unpark(place);
}

void Pass::OnStep(const Step& step) {
  if (step.task != nullptr && !order_.IsAbove(watermarks_.by_process[step.process])) {
    fell_below_watermark_ = true;
  }
  observer_.OnStep(step, order_);
}

void Pass::Retire() {
  WatermarkFinder finder(sources_.size());
  for (uint32_t place = 0; place < sources_.size(); ++place) {
    const Source& source = sources_[place];
    if (source.finished) continue;
    // A producer may make the promise only at its end. OnStep tests it in any case.
    const bool is_rooted = source.reader->header().rooted || job_.is_growing;
    finder.AddUnreadOps(place, source.names->queues, is_rooted, source.feed->has_free_ops());
  }
  finder.AddHeldSteps(scheduler_);
  if (finder.Raise(watermarks_)) {
    observer_.Retire(order_, watermarks_);
    order_.Retire(watermarks_.job);
  }
  const size_t left = observer_.size() + order_.size() + scheduler_.held().size();
  retire_at_ = 2 * left + job_.options.tuning.retire_after_entries;
}

std::vector<std::string> Pass::WhatIsMissing() const {
  std::vector<std::string> missing;
  uint64_t expected = 0;
  std::vector<uint32_t> present;
  for (const Source& source : sources_) {
    const trace::Header& header = source.reader->header();
    expected = std::max<uint64_t>(expected, header.process_count);
    present.insert(std::ranges::upper_bound(present, source.process), source.process);
    const std::string who =
        sources_.size() == 1 ? "the trace" : absl::StrCat("the trace of process ", source.process);
    if (source.finished && source.reader->cut()) {
      missing.push_back(absl::StrCat(who, " is cut short: its producer hung, died or is running"));
    }
    for (const auto& [reason, times] : source.names->gaps) {
      missing.push_back(
          absl::StrCat(who, " has ", times == 1 ? "a gap" : Count(times, "gap"), ": ", reason));
    }
  }
  if (expected == 0 && !present.empty()) expected = uint64_t{present.back()} + 1;
  if (expected > present.size()) {
    constexpr size_t kMaxListed = 1 << 16;
    std::vector<uint32_t> absent;
    for (uint32_t number = 0; number < expected && absent.size() < kMaxListed; ++number) {
      if (!std::ranges::binary_search(present, number)) absent.push_back(number);
    }
    missing.push_back(absl::StrCat("the job has at least ", Count(expected, "process"),
                                   ", and no trace was given for ", Numbered("process", absent)));
  }
  return missing;
}

// Ranks whose calls differ hang although no op of theirs is stuck, so a cut file's last wait
// counts.
std::vector<StuckQueue> Pass::Waits() const {
  std::vector<StuckQueue> waits = StuckQueues(scheduler_, job_.catalog);
  absl::flat_hash_set<std::optional<QueueId>> listed;
  for (const StuckQueue& wait : waits) listed.insert(wait.op.queue);
  for (const Source& source : sources_) {
    if (!source.finished || !source.reader->cut()) continue;
    std::optional<StuckQueue> last = source.feed->LastHostWait(job_.catalog);
    if (last && !listed.contains(last->op.queue)) waits.push_back(std::move(*last));
  }
  std::ranges::stable_sort(waits, {}, [](const StuckQueue& wait) { return wait.op.id.process; });
  return waits;
}

Reading Pass::SoFar() const {
  Reading reading;
  std::set<std::string_view> said;
  for (const Source& source : sources_) {
    reading.processes.push_back({source.process, source.input, source.ops});
    for (const std::string& note : source.names->notes) {
      if (said.insert(note).second) reading.notes.push_back(note);
    }
  }
  reading.counts = state_.counts;
  reading.has_observed = state_.has_observed;
  reading.folded_sites = state_.folded_sites;
  reading.stopped_short = stopped_short_;
  return reading;
}

Reading Pass::Conclude() {
  for (Source& source : sources_) {
    if (job_.is_growing) source.process = source.reader->header().process;  // It may be amended.
  }
  Reading reading = SoFar();
  // Only the ops themselves can tell who is stuck, and on what.
  const bool is_stuck = state_.ensembles.has_open_performance() || !scheduler_.held().empty();
  reading.abridged_launches = state_.abridged_launches;
  reading.lost_bet =
      BrokeReservation() || (state_.abridged_launches > 0 && is_stuck && !stopped_short_);
  if (observer_.satisfied() || reading.lost_bet) return reading;

  reading.missing = WhatIsMissing();
  if (stopped_short_) {
    reading.missing.push_back(absl::StrCat("the memory budget was reached, so only the first ",
                                           Count(state_.counts.all, "op"), " were read"));
  }
  reading.mismatches = state_.collectives.FindMismatches();
  reading.deadlocks = FindDeadlocks(scheduler_, job_.catalog, reading.missing.empty());
  for (const auto& [communicator, rank, first, second] : state_.collectives.shared_ranks()) {
    reading.missing.push_back(absl::StrCat("processes ", sources_[first].process, " and ",
                                           sources_[second].process, " both call as rank ", rank,
                                           " of ", Quoted(communicator),
                                           ", so its calls cannot be paired with certainty"));
  }
  if (!stopped_short_) reading.stuck_queues = Waits();
  for (const Shared<Node>& node : scheduler_.held()) {
    if (!node->held->task) continue;
    ++reading.stuck_ops;
    observer_.OnStuck(*node->held->task);
  }
  reading.steps = Raw(order_.time());
  reading.search_work = order_.work();
  reading.standing_wait_counts = state_.standing_waits.counts();
  return reading;
}

namespace {

absl::Status CountRendezvous(Job& job) {
  job.totals = {.stage = RendezvousTotals::Stage::kCounting};
  // With no waits on signals and collectives, ops follow less than they should.
  const bool may_retire = std::exchange(job.may_retire, false);
  Observer nobody;
  absl::Status status = Pass(job, nobody).Run();
  job.may_retire = may_retire;
  job.totals.stage = RendezvousTotals::Stage::kKnown;
  return status;
}

}  // namespace

absl::StatusOr<Reading> Read(Job& job, const std::function<Observer&()>& new_observer) {
  while (true) {
    {
      Pass pass(job, new_observer());
      RETURN_IF_ERROR(pass.Run());
      if (!job.totals.assumption_failed) {
        if (!pass.fell_below_watermark()) return pass.Conclude();
        job.may_retire = false;
        continue;
      }
    }
    if (job.totals.stage == RendezvousTotals::Stage::kKnown) {
      return absl::DataLossError("a trace changed while it was being read");
    }
    RETURN_IF_ERROR(CountRendezvous(job));
  }
}

absl::StatusOr<std::unique_ptr<OngoingReading>> OngoingReading::Open(Job& job, Observer& observer) {
  DCHECK(job.is_growing);
  auto pass = std::make_unique<Pass>(job, observer);
  RETURN_IF_ERROR(pass->Open());
  return std::make_unique<OngoingReading>(std::move(pass));
}

OngoingReading::OngoingReading(std::unique_ptr<Pass> pass) : pass_(std::move(pass)) {}
OngoingReading::~OngoingReading() = default;

absl::StatusOr<bool> OngoingReading::Advance(Deadline deadline) { return pass_->Merge(deadline); }
bool OngoingReading::fell_below_watermark() const { return pass_->fell_below_watermark(); }
bool OngoingReading::has_read_whole_job() const { return pass_->has_read_whole_job(); }
Reading OngoingReading::SoFar() const { return pass_->SoFar(); }
Reading OngoingReading::Conclude() { return pass_->Conclude(); }

}  // namespace racecheck::checker
