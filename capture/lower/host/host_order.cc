#include "capture/lower/host/host_order.h"

#include <algorithm>

namespace racecheck::lower {

History& Channel::ForRelease(uint64_t time_ns) {
  constexpr size_t kMostRecent = 32;
  if (recent_.size() == kMostRecent) {
    last_forgotten_ns_ = recent_.front().time_ns;
    recent_.pop_front();
  }
  recent_.push_back({time_ns, present_});
  return present_;
}

const History& Channel::At(uint64_t time_ns) const {
  static const History& nothing = *new History();
  if (time_ns < last_forgotten_ns_) return nothing;
  const auto later = std::ranges::find_if(
      recent_, [&](const Release& release) { return release.time_ns > time_ns; });
  return later == recent_.end() ? present_ : later->before;
}

void HostOrder::ApplyProcess(const log::Record& record) {
  const auto process = record.As<log::Process>();
  pid_ = process.pid;
  node_.processes.insert({pid_, {&facts_, &threads_}});
  threads_.Acquire(record.header.thread, node_.spawns[process.parent_pid], Order::kPromised);
}

void HostOrder::Reap(uint32_t thread, uint32_t pid) {
  History ended;
  while (const auto image = node_.processes.extract(pid)) {
    const auto [facts, threads] = image.mapped();
    if (facts->is_traced()) threads->ReleaseAll({}, ended);
  }
  threads_.Acquire(thread, ended, Order::kPromised);
}

void HostOrder::ApplyThread(const log::Record& record) {
  const auto call = record.As<log::Thread>();
  const uint32_t thread = record.header.thread;
  if (call.what == log::Thread::kCreate && IsInFunction(thread)) {  // F3
    threads_.Acquire(call.other, running_[thread], Order::kPromised);
  } else if (call.what == log::Thread::kCreate) {
    threads_.Create(thread, call.other, sites_.Of(record, "thread creation"),
                    facts_.active_threads.contains(call.other));
  } else if (call.what == log::Thread::kJoin) {
    threads_.Join(thread, call.other, sites_.Of(record, "thread join"));
  } else if (call.what == log::Thread::kName) {
    threads_.Rename(call.other, record.tail);
  } else if (call.what == log::Thread::kSpawn) {
    threads_.Release(thread, sites_.Of(record, "fork"), node_.spawns[pid_]);
  } else if (call.what == log::Thread::kReap) {
    Reap(thread, call.other);
  }
}

void HostOrder::ApplySync(const log::Record& record) {
  const auto sync = record.As<log::HostSync>();
  const uint32_t thread = record.header.thread;
  const uint64_t time_ns = record.header.time_ns;
  if (sync.what != log::HostSync::kRelease) {
    if (IsInFunction(thread)) return;
    const History& object =
        sync.shared ? node_.channels[sync.object].At(time_ns) : locks_[sync.object];
    return threads_.Acquire(thread, object, sync.promised ? Order::kPromised : Order::kIncidental);
  }
  History& object =
      sync.shared ? node_.channels[sync.object].ForRelease(time_ns) : locks_[sync.object];
  if (IsInFunction(thread)) return object.Merge(running_[thread], Order::kPromised);  // F3
  threads_.Release(thread, sites_.Of(record, sync.shared ? "message" : "unlock"), object);
}

void HostOrder::ApplyFunctionRun(const log::Record& record) {
  running_.erase(record.header.thread);
  if (record.As<log::HostFunctionRun>().ended) return;
  History& function = running_[record.header.thread];
  if (const auto [key, round] = runs_.NextBegun(); !key.empty()) {
    function.any[key] = function.promised[key] = {.round = round};
  }
  threads_.Observe(function);  // It may set a flag at any moment from now on.
}

Task HostOrder::LowerFunction(const log::Record& record) {
  Op op = {sites_.Of(record)};
  if (first_function_ == SiteId{}) first_function_ = op.site;
  const auto run = runs_.NextOp(record.As<log::HostFunction>().id);
  for (const log::Record& access : run->accesses) accesses_.Touch(op, access.As<log::HostAccess>());
  if (!run->signal.key.empty()) op.action = run->signal;
  return {.ops = {std::move(op)}};
}

void HostOrder::Finish(Remarks& remarks) const {
  if (facts_.is_virtual || first_function_ == SiteId{} || !runs_.never_ran()) return;
  remarks.Gap("no host function was seen to run, though the program waited after {}",
              first_function_);
}

}  // namespace racecheck::lower
