#include "capture/lower/lower.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <utility>

#include "capture/lower/input/integrity.h"
#include "capture/lower/job.h"
#include "capture/lower/process.h"
#include "capture/lower/survey.h"

namespace racecheck::lower {
namespace {

struct Member {
  Member(const RawLog& log, Keys& keys) : survey(log.bytes, keys), reader(log.bytes) {}

  Survey survey;
  log::Reader reader;
  std::optional<log::Record> next;
  std::unique_ptr<Process> process;
};

void ApplyInOrderOfTime(std::deque<Member>& members, bool share) {
  std::map<uint32_t, Process*> by_pid;
  using Turn = std::pair<uint64_t, size_t>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  const auto advance = [&](size_t i) {
    members[i].next = members[i].reader.Next();
    if (members[i].next) turns.emplace(members[i].next->header.time_ns, i);
  };
  for (size_t i = 0; i < members.size(); ++i) advance(i);
  while (!turns.empty()) {
    const size_t i = turns.top().second;
    turns.pop();
    Process& process = *members[i].process;
    const log::Record& record = *members[i].next;
    if (record.header.type == log::Type::kProcess) by_pid[members[i].survey.process.pid] = &process;
    if (share && record.header.type == log::Type::kThread) {
      const auto call = record.As<log::Thread>();
      if (call.what == log::Thread::kReap && by_pid.contains(call.other)) {
        process.Reap(record.header.thread, *by_pid[call.other]);
      }
    }
    process.Apply(record);
    advance(i);
  }
}

}  // namespace

absl::StatusOr<Lowered> Lower(std::span<const RawLog> logs, const Options& options,
                              const SinkFor& sink_for) {
  Job job;
  std::deque<Member> members;
  const absl::StatusOr<TrustedLogs> trusted = Trust(logs);
  if (!trusted.ok()) return trusted.status();
  std::vector<std::string> gaps = options.gaps;
  for (const std::string& gap : trusted->gaps) {
    if (std::ranges::count(gaps, gap) == 0) gaps.push_back(gap);
  }
  for (const RawLog& log : trusted->logs) {
    const Survey& survey = members.emplace_back(log, job.keys).survey;
    // An MPI rank with no GPU can still pass on an order.
    if (!survey.has_gpu_calls && survey.active_threads.empty()) members.pop_back();
  }
  if (std::ranges::none_of(members, [](const Member& m) { return m.survey.has_gpu_calls; })) {
    members.clear();
  }

  Lowered lowered;
  if (members.empty()) {
    members.emplace_back(RawLog(), job.keys);
    if (!trusted->lacks_records) gaps.push_back(options.no_calls_gap);
  }
  job.shares_memory =
      std::ranges::count_if(members, [](const Member& m) { return m.survey.shares; }) > 1;
  for (Member& member : members) member.process = Process::Make(job, member.survey, options);
  ApplyInOrderOfTime(members, job.shares_memory);

  const auto count = static_cast<uint32_t>(members.size());
  for (uint32_t i = 0; i < count; ++i) {
    const std::error_code error = members[i].process->Finish(i, count, std::exchange(gaps, {}),
                                                             sink_for(i, count), lowered.notes);
    if (error) return absl::UnavailableError("cannot write the trace: " + error.message());
  }
  return lowered;
}

}  // namespace racecheck::lower
