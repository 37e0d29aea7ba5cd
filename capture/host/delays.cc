#include "capture/host/delays.h"

#include <unistd.h>

#include <atomic>
#include <cstdint>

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

}  // namespace racecheck::probe
