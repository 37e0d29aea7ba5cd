#include "capture/lower/lower.h"

#include <algorithm>
#include <optional>
#include <queue>
#include <utility>

#include "capture/lower/input/integrity.h"
#include "capture/lower/process.h"
#include "common/dcheck.h"
#include "common/status.h"

namespace racecheck::lower {

Lowering::Lowering(Options options, SinkFor sink_for)
    : options_(std::move(options)), sink_for_(std::move(sink_for)), job_(std::make_unique<Job>()) {}

Lowering::~Lowering() = default;

uint32_t Lowering::AddLog() {
  processes_.push_back(std::make_unique<Process>(*job_, options_, processes_.size(), sink_for_));
  return processes_.size() - 1;
}

void Lowering::Add(uint32_t log, const log::Record& record) {
  DCHECK(log < processes_.size());
  Lookahead& lookahead = processes_[log]->lookahead();
  const bool shared = lookahead.facts().shares;
  if (lacks_records_ && shared) return;
  lookahead.Push(record);
  if (lookahead.facts().shares && !shared) {
    if (lacks_records_) return;
    ++sharers_;
  }
  // Processes that share nothing cannot race, so their luck must not soften each other's findings.
  while (sharers_ > 1 && observers_ < processes_.size()) {
    processes_[observers_++]->threads().ObserveWith(job_->observed);
  }
  held_.push_back(processes_[log].get());
  LowerWhatIsDecided();
}

void Lowering::LowerWhatIsDecided() {
  while (!held_.empty() &&
         (held_.size() > options_.max_held_records || held_.front()->lookahead().IsDecided())) {
    held_.front()->LowerNext();
    held_.pop_front();
  }
}

absl::Status Lowering::Finish(std::span<const std::string> gaps) {
  if (processes_.empty()) AddLog();
  for (const auto& process : processes_) process->lookahead().End();
  LowerWhatIsDecided();
  std::vector<std::string> all_gaps = options_.gaps;
  for (const std::string& gap : gaps) {
    if (std::ranges::count(all_gaps, gap) == 0) all_gaps.push_back(gap);
  }
  std::vector<Process*> traced;
  bool has_gpu_calls = false;
  for (const auto& process : processes_) {
    if (process->has_trace()) traced.push_back(process.get());
    has_gpu_calls |= process->lookahead().facts().has_gpu_calls;
  }
  if (!has_gpu_calls && !lacks_records_) all_gaps.push_back(options_.no_calls_gap);
  if (traced.empty()) traced.push_back(processes_.front().get());
  for (uint32_t i = 0; i < traced.size(); ++i) {
    RETURN_IF_ERROR(traced[i]->Finish(i, traced.size(), std::exchange(all_gaps, {})));
  }
  return absl::OkStatus();
}

absl::Status Lower(std::span<const RawLog> logs, const Options& options, const SinkFor& sink_for) {
  Shortfall missing;
  ASSIGN_OR_RETURN(const std::vector<RawLog> distinct, DistinctLogs(logs, missing));
  Lowering lowering(options, sink_for);
  if (missing.lacks_records) lowering.LoseRecords();

  std::vector<log::Reader> readers;
  std::vector<std::optional<log::Record>> next(distinct.size());
  using Turn = std::pair<uint64_t, uint32_t>;  // A time and a log.
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  const auto advance = [&](uint32_t log) {
    next[log] = readers[log].Next();
    if (next[log]) return turns.emplace(next[log]->header.time_ns, log);
    const Shortfall shortfall = ShortfallOf(distinct[log], readers[log]);
    missing.gaps.insert(missing.gaps.end(), shortfall.gaps.begin(), shortfall.gaps.end());
    if (shortfall.lacks_records) lowering.LoseRecords();
  };
  for (const RawLog& log : distinct) {
    readers.emplace_back(log.bytes);
    advance(lowering.AddLog());
  }
  while (!turns.empty()) {
    const uint32_t log = turns.top().second;
    turns.pop();
    lowering.Add(log, *next[log]);
    advance(log);
  }
  return lowering.Finish(missing.gaps);
}

}  // namespace racecheck::lower
