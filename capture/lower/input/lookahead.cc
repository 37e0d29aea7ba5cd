#include "capture/lower/input/lookahead.h"

#include <utility>

#include "capture/lower/annotations/labels.h"
#include "common/dcheck.h"

namespace racecheck::lower {
namespace {

using log::Role;
using log::Type;

bool IsFree(const log::Record& record) {
  return record.header.type == Type::kFree ||
         (record.header.type == Type::kMap && record.As<log::Map>().what == log::Map::kUnmap);
}

bool CreatesThread(const log::Record& record) {
  return record.header.type == Type::kThread &&
         record.As<log::Thread>().what == log::Thread::kCreate;
}

}  // namespace

void Lookahead::Push(log::Record pushed) {
  DCHECK(!ended_);
  const Position position = popped_ + held_.size();
  const log::Record& record = held_.emplace_back(std::move(pushed)).record;
  flag_uses_.CountRecord();
  // These come between a thread's other records, whenever one needs them.
  const Type type = record.header.type;
  if (type == Type::kObject || type == Type::kSite || type == Type::kScriptFrame) return;
  if (type == Type::kExecution) return executions_.Foresee(record);
  if (type == Type::kOperation) return operations_.Foresee(record);
  Thread& thread = threads_[record.header.thread];
  held_.back().record.turn = thread.turns + 1;
  thread.turns += log::RoleOf(type) == Role::kWork;
  FollowEntries(record, position, thread);
  FollowReads(record, position, thread);
  runs_.Foresee(record);
  if (!runs_.IsRunning(record.header.thread)) flag_uses_.ForeseeWrite(record);
  LearnFacts(record, position);
  LearnOfMemory(record);
}

bool Lookahead::Settle(Position position, Fate fate) {
  if (position >= popped_) held_[position - popped_].fate = fate;
  return position >= popped_;
}

void Lookahead::FollowEntries(const log::Record& record, Position position, Thread& thread) {
  const Type type = record.header.type;
  const bool failed = type == Type::kFailedCall;
  const auto close = [&](std::optional<Entered>& entered, bool happened) {
    const Position entry = std::exchange(entered, {})->position;
    if (Settle(entry, happened ? Fate::kHappened : Fate::kVoid) || happened) return;
    remarks_.Gap("a wait or a free failed too long after it began, and was taken to succeed");
  };
  if (thread.free && log::CountsAsGpuCall(type)) {
    // Kept logs of a virtual device have only the frees that succeeded.
    const bool undoes = failed && record.header.site == thread.free->name &&
                        (!facts_.is_virtual || record.As<log::FailedCall>().after_entry != 0);
    close(thread.free, !undoes);
  }
  const auto wait = type == Type::kSynchronize ? record.As<log::Synchronize>() : log::Synchronize();
  if (thread.wait && (failed || type == Type::kSynchronize)) {
    close(thread.wait, !failed && !wait.entering && wait.handle == thread.wait->name);
  }
  if (wait.entering) thread.wait = {position, wait.handle};
  if (IsFree(record)) thread.free = {position, record.header.site};
  if (wait.entering || IsFree(record)) Settle(position, Fate::kOpen);
}

void Lookahead::FollowReads(const log::Record& record, Position position, Thread& thread) {
  const auto access = record.As<log::HostAccess>();
  const bool is_read = record.header.type == Type::kHostAccess && !access.write;
  const bool is_same_word = is_read && std::exchange(thread.word, access.address) == access.address;
  const bool ends_spin = is_read && access.reads == log::HostAccess::kSpin;
  if (!is_same_word || ends_spin) {
    for (const Position read : std::exchange(thread.reads, {})) {
      Settle(read, is_same_word ? Fate::kVoid : Fate::kHappened);
    }
  }
  if (!is_read) return;
  if (access.flag != 0) flags_[access.flag] = {position, access.reads};
  if (ends_spin) return;
  thread.reads.push_back(position);
  Settle(position, Fate::kOpen);
}

void Lookahead::LearnFacts(const log::Record& record, Position position) {
  const Type type = record.header.type;
  const Role role = log::RoleOf(type);
  const uint32_t thread = record.header.thread;
  facts_.has_gpu_calls |= log::CountsAsGpuCall(type) && role != Role::kMpi;
  facts_.computes |= role == Role::kWork && record.As<log::Target>().id != 0;
  facts_.has_unmodelled_calls |= type == Type::kUnmodelled;
  if (role == Role::kCall || role == Role::kWork || role == Role::kMpi || role == Role::kUnknown ||
      (role == Role::kHostMemory && !runs_.IsRunning(thread))) {
    facts_.active_threads.insert(thread);
    facts_.has_threads |= thread != 1;
    unproven_threads_.erase(thread);
  }
  if (type == Type::kProbe) {
    facts_.is_virtual |= record.As<log::Probe>().kind == log::Probe::kVirtual;
    facts_.watches_host |= record.As<log::Probe>().watch != log::Probe::kOff;
  } else if (type == Type::kThread) {
    const auto call = record.As<log::Thread>();
    if (call.what == log::Thread::kCreate) unproven_threads_.insert(call.other);
    // That child may become active after its creator has been joined.
    facts_.has_threads |= call.what == log::Thread::kCreate && thread != 1;
    if (call.what == log::Thread::kJoin) unproven_threads_.erase(call.other);
  } else if (type == Type::kHostSync) {
    const auto sync = record.As<log::HostSync>();
    if (sync.what != log::HostSync::kPair) return;
    (sync.shared ? paired_shared_mutexes_ : paired_mutexes_).insert(sync.object);
    Settle(position, Fate::kVoid);
  } else if (type == Type::kLayerPlan && missed_plan_) {
    remarks_.Gap("a layer plan was not used; declare it before the first range that names a layer");
    Settle(position, Fate::kVoid);
  } else if (type == Type::kLayerPlan) {
    facts_.has_plan = true;
  } else if (type == Type::kProfiler && uses_window_ && !std::exchange(facts_.has_window, true)) {
    const bool starts = record.As<log::Profiler>().on != 0;
    if (!missed_window_) facts_.starts_in_window = !starts;
    if (starts) missed_window_ = false;
  }
}

void Lookahead::LearnOfMemory(const log::Record& record) {
  const Type type = record.header.type;
  if (type == Type::kAllocate && record.As<log::Allocate>().registered) {
    registered_.insert(record.As<log::Allocate>().address);
  } else if (type == Type::kHostMemory) {
    const auto memory = record.As<log::HostMemory>();
    facts_.shares |= memory.file != 0 && registered_.contains(memory.address);
  } else if (type == Type::kAllocateAsync && record.As<log::AllocateAsync>().is_private == 0) {
    missed_export_[record.As<log::AllocateAsync>().address] = false;
  } else if (type == Type::kFreeAsync) {
    missed_export_.erase(record.As<log::FreeAsync>().address);
  } else if (type == Type::kFree) {
    missed_export_.erase(record.As<log::Free>().address);
  } else if (type == Type::kShare) {
    const auto share = record.As<log::Share>();
    facts_.shares = true;
    if (share.what != log::Share::kPoolMemory) return;
    facts_.exports_pool_memory = true;
    if (!share.imported && missed_export_[share.handle]) {
      remarks_.Gap("a pool's pointer was exported too long after its allocation");
    }
  }
}

void Lookahead::End() {
  if (std::exchange(ended_, true)) return;
  for (const auto& [number, thread] : threads_) {
    if (thread.wait) Settle(thread.wait->position, Fate::kVoid);  // It never returned.
    for (const Position read : thread.reads) Settle(read, Fate::kHappened);
  }
  if (missed_window_) {
    remarks_.Gap(
        "work was left out for a cudaProfilerStart that did not come; drop "
        "--profiler-window");
  }
}

// Whether it orders nothing, unless a later record shows otherwise.
bool Lookahead::IsIdle(const log::Record& record) const {
  if (record.header.type == Type::kThread) {
    return record.As<log::Thread>().what == log::Thread::kSpawn && !facts_.is_traced();
  }
  if (record.header.type != Type::kHostSync) return false;
  const auto sync = record.As<log::HostSync>();
  // A stated hand-over counts in any process, such as the scheduler between an engine's workers.
  const bool is_message = sync.shared && sync.what == log::HostSync::kRelease && !sync.promised;
  if (is_message && !facts_.is_traced()) return true;
  return sync.mutex &&
         !(sync.shared ? paired_shared_mutexes_ : paired_mutexes_).contains(sync.object);
}

// Work before the first cudaProfilerStart is outside the window, but with no such call all is in.
bool Lookahead::AwaitsWindow(const log::Record& record) const {
  return uses_window_ && !ended_ && !facts_.has_window && !missed_window_ &&
         facts_.active_threads.contains(record.header.thread);
}

// A plan decides which work takes the layer of a range.
bool Lookahead::AwaitsPlan(const log::Record& record) const {
  return record.header.type == Type::kRange && !facts_.has_plan && !missed_plan_ &&
         LabelsIn(record.tail).layer.has_value();
}

bool Lookahead::IsDecided() const {
  DCHECK(!held_.empty());
  const log::Record& record = held_.front().record;
  if (ended_ || held_.front().fate == Fate::kVoid) return true;
  if (held_.front().fate == Fate::kOpen || IsIdle(record) || AwaitsWindow(record) ||
      AwaitsPlan(record) || !runs_.IsDecided(record)) {
    return false;
  }
  if (log::RoleOf(record.header.type) == Role::kWork &&
      (!executions_.IsDecided(record) || !operations_.IsDecided(record))) {
    return false;
  }
  if (CreatesThread(record)) return !unproven_threads_.contains(record.As<log::Thread>().other);
  if (record.header.type == Type::kAllocateAsync) {
    return facts_.exports_pool_memory ||
           !missed_export_.contains(record.As<log::AllocateAsync>().address);
  }
  if (record.header.type != Type::kHostAccess || !facts_.is_virtual) return true;
  const auto flag = flags_.find(record.As<log::HostAccess>().flag);
  return flag == flags_.end() || flag->second.reads == log::HostAccess::kSpin;
}

bool Lookahead::CanBeHurried() const {
  return !AwaitsWindow(Oldest()) &&
         (IsIdle(Oldest()) || CreatesThread(Oldest()) || IsFree(Oldest()));
}

HeldRecord Lookahead::Pop() {
  DCHECK(!held_.empty());
  HeldRecord held = std::move(held_.front());
  held_.pop_front();
  const Position position = popped_++;
  if (held.fate == Fate::kVoid) return held;
  const log::Record& record = held.record;
  if (IsIdle(record)) held.fate = Fate::kVoid;
  if (AwaitsPlan(record)) missed_plan_ = true;
  if (AwaitsWindow(record)) {
    missed_window_ = true;
    facts_.starts_in_window = false;
  }
  if (CreatesThread(record) && !ended_) {
    facts_.has_threads |= unproven_threads_.contains(record.As<log::Thread>().other);
  } else if (record.header.type == Type::kAllocateAsync && !facts_.exports_pool_memory) {
    const auto live = missed_export_.find(record.As<log::AllocateAsync>().address);
    if (live != missed_export_.end()) live->second = true;
  } else if (record.header.type == Type::kHostAccess) {
    const auto flag = flags_.find(record.As<log::HostAccess>().flag);
    // Only a virtual device holds the value back, and so shows that the host would not have waited.
    held.is_early_read =
        facts_.is_virtual && flag != flags_.end() && flag->second.reads == log::HostAccess::kEarly;
    if (flag != flags_.end() && flag->second.position == position) flags_.erase(flag);
  }
  return held;
}

}  // namespace racecheck::lower
