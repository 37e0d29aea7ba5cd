#include "capture/host/delays.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>

#include "capture/host/log_file.h"
#include "capture/host/order/host_order.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/log/records.h"

namespace racecheck::probe {
namespace {

constexpr std::uint32_t kMostDelays = 8;
constexpr useconds_t kDelayMicroseconds = 50'000;

constinit std::atomic<std::uint32_t> functions_delayed{0};
constinit std::atomic<std::uint32_t> waits_delayed{0};
constinit std::atomic<bool> shares_memory{false};
constinit std::atomic<int> held_work{0};
constinit std::atomic<bool> is_held_work_wanted{false};

bool TakeTurn(std::atomic<std::uint32_t>& delayed) {
  if (!WasAnnounced(log::Probe::kVirtual) || delayed >= kMostDelays) return false;
  ++delayed;
  return true;
}

}  // namespace

void DelayHostFunction() {
  if (TakeTurn(functions_delayed)) DelayWait();
}

bool ShouldDelayWait(const log::Record& call) {
  if (call.header.type == log::Type::kShare) shares_memory = true;
  if (call.header.type != log::Type::kSynchronize) return false;
  const bool has_rivals = HasThreads() || shares_memory;
  return call.As<log::Synchronize>().entering == 0 && has_rivals && TakeTurn(waits_delayed);
}

void DelayWait() {
  const Hidden hidden;
  usleep(kDelayMicroseconds);
}

std::atomic<int>& HeldWork() { return held_work; }
std::atomic<bool>& IsHeldWorkWanted() { return is_held_work_wanted; }

void AwaitHeldWork() {
  // This thread may hold a lock that the work needs, such as that of the standard output.
  constexpr std::uint64_t kPatienceNs = 10'000'000'000;
  constexpr timespec kPause = {0, 100'000};
  if (held_work == 0) return;
  const int saved_errno = errno;
  const std::uint64_t start = Now();
  is_held_work_wanted = true;
  while (held_work != 0 && is_held_work_wanted &&
         std::max(start, LastProgressNs().load()) + kPatienceNs > Now()) {
    LibcSystemCall(SYS_nanosleep, &kPause, nullptr);
  }
  if (held_work == 0) is_held_work_wanted = false;
  errno = saved_errno;
}

}  // namespace racecheck::probe
