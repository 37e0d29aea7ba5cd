#include "capture/lower/host.h"

#include <algorithm>
#include <string>
#include <utility>

#include "capture/lower/region.h"

namespace racecheck::lower {

void Host::ApplyThread(const log::Record& record) {
  const auto call = record.As<log::Thread>();
  const uint32_t thread = record.header.thread;
  if (call.what == log::Thread::kCreate) {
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
  History& object = (sync.shared ? job_.channels : locks_)[sync.object];
  const uint32_t thread = record.header.thread;
  if (const auto function = running_.find(thread); function != running_.end()) {
    const FunctionRun& run = *function->second;
    if (sync.what != log::HostSync::kRelease || run.key.empty()) return;
    object.any[run.key].round = std::max(object.any[run.key].round, run.round);  // F3
  } else if (sync.what == log::HostSync::kRelease) {
    threads_.Release(thread, sites_.Of(record, sync.shared ? "message" : "unlock"), object);
  } else {
    threads_.Acquire(thread, object, sync.promised ? Order::kPromised : Order::kIncidental);
  }
}

Range Host::Touch(Op& op, const log::HostAccess& access) {
  const Mode mode = access.write ? Mode::kWrite : Mode::kRead;
  const auto add = [&](uint64_t address, uint64_t size, bool approximate) {
    Access span = Span(mode, address, size);
    span.approximate = approximate;
    const Range range = memory_.space.Resolve(span, AddressSpace::User::kHost, op.accesses);
    if (access.write) memory_.contents.Forget(range);
    return range;
  };
  const Range certain = add(access.address, access.size, false);
  if (!access.write) transfers_.ReadBack(certain, op.site);
  if (access.open_size == 0) return certain;
  const Range open = add(access.open_address, access.open_size, true);
  sites_.Doubt(op.site, "only the first byte that the host touches in a page is seen");
  return {std::min(certain.begin, open.begin), std::max(certain.end, open.end)};
}

void Host::ApplyAccess(const log::Record& record, Labels labels, bool in_window) {
  if (running_.contains(record.header.thread)) return;
  const auto access = record.As<log::HostAccess>();
  std::string_view tail = record.tail;
  const SiteId site =
      sites_.At(access.pc, log::Take<uint64_t>(tail), access.write ? "host write" : "host read");
  const Caller caller = threads_.Enter(record.header.thread, site);
  Op op = {.site = site, .labels = {.step = labels.step}};
  const Range range = Touch(op, access);
  std::vector<Op> flags = values_.HostAccess(range, access.write);
  // A flag is polled before the data is read, and set after it is written.
  const auto add_flags = [&] {
    for (Op& flag : flags) threads_.Add(caller, std::move(flag));
  };
  if (!access.write) add_flags();
  if (in_window && !op.accesses.empty()) {
    threads_.AddAccess(caller, std::move(op), range, access.write ? Mode::kWrite : Mode::kRead);
  }
  if (access.write) add_flags();
}

void Host::ApplyFunctionRun(const log::Record& record) {
  const auto bracket = record.As<log::HostFunctionRun>();
  if (bracket.ended) {
    running_.erase(record.header.thread);
  } else {
    running_[record.header.thread] = &survey_.runs.at(bracket.id).at(runs_begun_[bracket.id]++);
  }
}

Task Host::LowerFunction(const log::Record& record) {
  const uint64_t id = record.As<log::HostFunction>().id;
  Task task;
  Op& op = task.ops.emplace_back(Op{sites_.Of(record)});
  const auto runs = survey_.runs.find(id);
  if (runs == survey_.runs.end() || runs_lowered_[id] == runs->second.size()) return task;
  const FunctionRun& run = runs->second[runs_lowered_[id]++];
  for (const log::Record& access : run.accesses) Touch(op, access.As<log::HostAccess>());
  if (!run.key.empty()) op.action = capture::Signal{run.key, run.round};
  return task;
}

}  // namespace racecheck::lower
