// Follows the plan of `racecheck confirm`: holds one piece of work back until another has ended,
// and notes when each came and ran. All other work runs as soon as it can. See
// capture/log/replay.h.
//
// A thread that waits for the held work is kept waiting, unless it is the one that must issue the
// other. So if the other comes meanwhile, its thread does not wait for this one.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <variant>

#include "capture/log/reader.h"
#include "virtual/device/collectives/collectives.h"
#include "virtual/device/order/gates.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/pages.h"
#include "virtual/device/values/values.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using geometry::Range;
using Release = log::ReplayResult::Release;

// The rest of a larger block stays as zeros, which cost no memory.
constexpr Size kMostSoiledBytes = 16 << 20;
constexpr Size kMostHashedBytes = 1 << 30;
// It makes floats of every width finite and not zero.
constexpr int kSoil = 0x3c;

std::uint64_t Now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::uint64_t Load(std::uint64_t& time_ns) { return std::atomic_ref(time_ns).load(); }

// False if it had been stamped.
bool Stamp(std::uint64_t& time_ns) {
  std::uint64_t never = 0;
  return std::atomic_ref(time_ns).compare_exchange_strong(never, Now());
}

void AddStamp(Frontier& pending, std::uint64_t& time_ns) {
  const auto stamp = [&time_ns](Executor::Urgency) {
    Stamp(time_ns);
    return Executor::Progress::kDone;
  };
  TheExecutor().Add(pending, CurrentThread().held, Executor::Kind::kNeverBlocks, stamp);
}

bool IsOnThreadOf(const log::Party& party) {
  const log::Party own = NextParty();
  return own.process == party.process && own.call.thread == party.call.thread;
}

bool Names(const log::Party& party, const api::Work& work, log::Turn node) {
  if (party.is_host_access || !IsOnThreadOf(party)) return false;
  const bool is_node = node != log::Turn();
  const auto* collective = std::get_if<api::CollectiveWork>(&work);
  if (collective == nullptr) return party.call == NextParty().call && party.node == node;
  // A group runs as one, once its last call has come.
  if (!collective->group || (is_node && party.call != NextParty().call)) return false;
  const log::Turn wanted = is_node ? party.node : party.call;
  return std::ranges::count(collective->group->calls, wanted, &CollectiveCall::turn) != 0;
}

class Replayer : public Pacer {
 public:
  explicit Replayer(log::Replay& replay) : plan_(replay.plan), result_(replay.result) {}

  void Before(const api::Work& work, log::Turn node, Frontier& pending) override {
    const log::Party& early = plan_.early;
    if (early.is_host_access && IsOnThreadOf(early) &&
        NextParty().call.number >= early.call.number) {
      Stamp(result_.early_ended_ns);
    }
    if (Names(early, work, node)) ends_early_ = Stamp(result_.early_issued_ns);
    if (!Names(plan_.late, work, node) || !Stamp(result_.late_issued_ns)) return;
    if (!HasEarlyEnded()) gates_.Close(pending);
    AddStamp(pending, result_.late_began_ns);
  }

  void After(const api::Work& work, log::Turn node, Frontier& pending) override {
    if (!std::exchange(ends_early_, false)) return;
    const auto* launch = std::get_if<api::KernelWork>(&work);
    awaits_substitute_ = launch != nullptr && launch->deferred && node == log::Turn();
    if (!awaits_substitute_) AddStamp(pending, result_.early_ended_ns);
  }

  void AfterSubstitute(Frontier& pending) override {
    if (!IsOnThreadOf(plan_.early) || !std::exchange(awaits_substitute_, false)) return;
    AddStamp(pending, result_.early_ended_ns);
  }

  void Export(const Frontier& work) override {
    if (gates_.IsAnyInTheWay(work)) is_exported_ = true;
  }

  bool SinglesOutCall() const override { return NextParty() == plan_.late; }

  void BeginLife(Range memory) override {
    if (plan_.hashes_memory) {
      const std::lock_guard held(live_mutex_);
      live_.emplace(memory.begin, memory);
    }
    if (plan_.soils_memory)
      std::memset(At(memory.begin), kSoil, std::min(memory.size(), kMostSoiledBytes));
  }

  void EndLife(Range memory) override {
    const std::lock_guard held(live_mutex_);
    if (live_.erase(memory.begin) != 0) Hash(memory);
  }

  void HostWaits(const Frontier& frontier) override {
    EndCall();
    if (!IsHolding() || !IsOnThreadOf(plan_.early)) return;
    // Work that is suspended may wait for the held work, as one rank of a collective does.
    const bool needs_it = TheExecutor().HasSuspendedWork() && !frontier.empty();
    if (needs_it || gates_.IsAnyInTheWay(frontier)) Open(Release::kAwaited);
  }

  void EndCall() override {
    if (HasEarlyEnded()) Open(Release::kInTurn);
    if (is_exported_) Open(Release::kAwaited);
  }

  void EndProcess() override {
    if (getpid() != pid_) return;
    Open(Release::kAwaited);
    gates_.OpenAllForExit();
    const std::lock_guard held(live_mutex_);
    for (const auto& [address, memory] : std::exchange(live_, {})) Hash(memory);
  }

  bool IsHolding() const override { return gates_.closed_count() != 0; }

 private:
  bool HasEarlyEnded() { return Load(result_.early_ended_ns) != 0; }

  void Hash(Range memory) {
    Values values(nullptr);
    if (memory.size() <= kMostHashedBytes) values.Add({memory}, /*flags=*/0);
    if (values.bytes().empty()) std::atomic_ref(result_.lacks_memory) = true;
    std::atomic_ref(result_.memory) += log::Record{.body = values.bytes()}.As<log::Value>().digest;
  }

  void Open(Release why) {
    if (!IsHolding()) return;
    if (Stamp(result_.late_released_ns)) std::atomic_ref(result_.release) = why;
    gates_.OpenAll();
  }

  void Tick() {
    LastProgressNs() = Now();  // Or whatever waits for the held work would be given up.
    if (Now() - Load(result_.late_issued_ns) > plan_.hold_ns) {
      return Open(HasEarlyEnded() ? Release::kInTurn : Release::kExpired);
    }
    // A thread that is running work opens the gate itself, at a point that repeats.
    if (!TheExecutor().IsRunning()) EndCall();
  }

  const log::ReplayPlan plan_;
  log::ReplayResult& result_;
  const int pid_ = getpid();
  std::atomic<int> held_work_ = 0;  // Not the probe's, since the host may read ahead of it.
  Gates gates_{[this] { Tick(); }, held_work_};
  bool ends_early_ = false;  // It is between Before and After.
  bool awaits_substitute_ = false;
  std::atomic<bool> is_exported_ = false;
  std::mutex live_mutex_;
  std::map<Address, Range> live_;  // Device memory that is yet to be hashed.
};

}  // namespace

Pacer* NewReplayer(log::Replay& replay) { return new Replayer(replay); }

}  // namespace racecheck::virtual_gpu
