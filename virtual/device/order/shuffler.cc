// Under a seed, work piles up behind gates, and runs in the seed's order when the host needs it.
//
// Seed 1 takes the newest work that can run, which turns round what seed 0 does. Any other gives
// each piece a random priority. Only work that needs nothing but its stream is held. The pile is
// run
// - when the host waits for anything or reads watched memory, or the process ends;
// - when other work comes, such as a host function or a collective, or some work is suspended;
// - after a blocking copy or fill, or a record of an interprocess event;
// - once it has a few hundred pieces;
// - when the host enqueues nothing for a second. Each such pause halves that
//   time, since the host may be spinning unseen. Only this case depends on timing.
#include <algorithm>
#include <atomic>
#include <random>
#include <variant>

#include "virtual/device/computing.h"
#include "virtual/device/order/gates.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/order/promises.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

constexpr std::size_t kLeastPile = 256;
// One graph can pass the size of a pile. Each gate makes the frontiers after it longer.
constexpr std::size_t kMostGates = 4096;
constexpr int kFirstPatienceTicks = 1000;
constexpr int kLeastPatienceTicks = 2;

template <typename... Kinds>
bool IsOneOf(const api::Work& work) {
  return (std::holds_alternative<Kinds>(work) || ...);
}

class Shuffler : public Pacer {
 public:
  explicit Shuffler(std::uint32_t seed)
      : is_newest_first_(seed == 1), random_(seed), pile_(kLeastPile + random_() % kLeastPile) {}

  void Before(const api::Work& work, log::Turn, Frontier& pending) override {
    if (IsOneOf<api::HostWork, api::CollectiveWork, log::StreamValue>(work)) must_open_ = true;
    // HIP waits for more of these than it promises, and the checker counts on that.
    if (IsBlockingTransfer(work)) must_open_ = true;
    const bool computes = IsOneOf<api::KernelWork, api::LibraryWork, api::ConditionalWork>(work);
    // An upload's source has been logged as it is now, and a pageable one may be gone later.
    const auto* copy = std::get_if<api::CopyWork>(&work);
    const bool moves =
        copy != nullptr ? copy->sides.from == api::Residence::kDevice : IsOneOf<log::Fill>(work);
    if ((!moves && !(computes && Computes())) || IsBlockingTransfer(work)) return;
    const std::uint64_t priority = is_newest_first_ ? 0 : random_();
    if (has_ended_ || gates_.closed_count() == kMostGates) return;
    idle_ticks_ = 0;
    gates_.Close(pending, priority);
  }

  void Export(const Frontier&) override { must_open_ = true; }

  void CatchUp(Frontier& frontier) override {
    while (!Executor::Finished(frontier)) {
      if (!gates_.OpenNext()) return gates_.OpenAll();
    }
  }

  void HostWaits(const Frontier&) override { gates_.OpenAll(); }

  void EndCall() override {
    if (must_open_.exchange(false) || gates_.closed_count() >= pile_ || IsAwaitedByWork()) {
      gates_.OpenAll();
    }
  }

  void EndProcess() override {
    has_ended_ = true;
    gates_.OpenAllForExit();
  }

  bool IsHolding() const override { return gates_.closed_count() != 0; }

 private:
  // Another process's work cannot ask for ours.
  static bool IsAwaitedByWork() { return TheExecutor().HasSuspendedWork() || SharesMemory(); }

  void Tick() {
    if (IsHeldWorkWanted()) {
      gates_.OpenAll();
      IsHeldWorkWanted() = false;
      return;
    }
    // A host function counts as running for as long as it waits.
    const bool is_busy = TheExecutor().IsRunning() && !TheExecutor().HasHostWork();
    if (is_busy || IsInCall() || ++idle_ticks_ < patience_ticks_) return;
    patience_ticks_ = std::max(patience_ticks_ / 2, kLeastPatienceTicks);
    gates_.OpenAll();
  }

  const bool is_newest_first_;
  std::mt19937_64 random_;
  const std::size_t pile_;
  Gates gates_{[this] { Tick(); }, HeldWork()};
  std::atomic<bool> must_open_ = false;
  std::atomic<bool> has_ended_ = false;
  std::atomic<int> idle_ticks_ = 0;
  int patience_ticks_ = kFirstPatienceTicks;
};

}  // namespace

Pacer* NewShuffler(std::uint32_t seed) { return new Shuffler(seed); }

}  // namespace racecheck::virtual_gpu
