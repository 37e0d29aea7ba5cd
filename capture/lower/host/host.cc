#include "capture/lower/host/host.h"

namespace racecheck::lower {

Host::Host(Job& job, const Survey& survey, Sites& sites, Remarks& remarks, Threads& threads,
           HostAccesses& accesses)
    : job_(job),
      survey_(survey),
      sites_(sites),
      remarks_(remarks),
      threads_(threads),
      accesses_(accesses) {
  job.paired_mutexes.insert(survey.paired_shared_mutexes.begin(),
                            survey.paired_shared_mutexes.end());
}

History Host::FunctionOf(uint32_t thread) const {
  const FunctionRun& run = *running_.at(thread);
  if (run.key.empty()) return {};
  const std::map<std::string_view, Progress> signal = {{run.key, {.round = run.round}}};
  return {signal, signal};
}

void Host::ApplyThread(const log::Record& record) {
  const auto call = record.As<log::Thread>();
  const uint32_t thread = record.header.thread;
  if (call.what == log::Thread::kCreate && IsInFunction(thread)) {  // F3
    threads_.Acquire(call.other, FunctionOf(thread), Order::kPromised);
  } else if (call.what == log::Thread::kCreate) {
    threads_.Create(thread, call.other, sites_.Of(record, "thread creation"));
  } else if (call.what == log::Thread::kJoin) {
    threads_.Join(thread, call.other, sites_.Of(record, "thread join"));
  } else if (call.what == log::Thread::kName) {
    threads_.Rename(call.other, record.tail);
  } else if (call.what == log::Thread::kSpawn) {
    threads_.Release(thread, sites_.Of(record, "fork"), job_.spawns[survey_.process.pid]);
  }
}

void Host::ApplySync(const log::Record& record) {
  const auto sync = record.As<log::HostSync>();
  const auto& paired = sync.shared ? job_.paired_mutexes : survey_.paired_mutexes;
  if (sync.what == log::HostSync::kPair || (sync.mutex && !paired.contains(sync.object))) return;
  History& object = (sync.shared ? job_.channels : locks_)[sync.object];
  const uint32_t thread = record.header.thread;
  const bool releases = sync.what == log::HostSync::kRelease;
  if (IsInFunction(thread)) {
    if (releases) object.Merge(FunctionOf(thread), Order::kPromised);  // F3
  } else if (releases) {
    threads_.Release(thread, sites_.Of(record, sync.shared ? "message" : "unlock"), object);
  } else {
    threads_.Acquire(thread, object, sync.promised ? Order::kPromised : Order::kIncidental);
  }
}

void Host::ApplyFunctionRun(const log::Record& record) {
  const auto bracket = record.As<log::HostFunctionRun>();
  if (bracket.ended) {
    running_.erase(record.header.thread);
  } else {
    running_[record.header.thread] = &survey_.runs.at(bracket.id).at(runs_begun_[bracket.id]++);
    // It may set a flag at any moment from now on.
    threads_.Observe(FunctionOf(record.header.thread));
  }
}

Task Host::LowerFunction(const log::Record& record) {
  const uint64_t id = record.As<log::HostFunction>().id;
  Task task;
  Op& op = task.ops.emplace_back(Op{sites_.Of(record)});
  if (!survey_.is_virtual && survey_.runs.empty() && survey_.last_wait_ns > record.header.time_ns) {
    remarks_.Gap("no host function was seen to run, though the program waited after {}", op.site);
  }
  const auto runs = survey_.runs.find(id);
  if (runs == survey_.runs.end() || runs_lowered_[id] == runs->second.size()) return task;
  const FunctionRun& run = runs->second[runs_lowered_[id]++];
  for (const log::Record& access : run.accesses) accesses_.Touch(op, access.As<log::HostAccess>());
  if (!run.key.empty()) op.action = capture::Signal{run.key, run.round};
  return task;
}

}  // namespace racecheck::lower
