// The hand-overs that a program states with racecheck_release_flag and racecheck_acquire_flag.
#include <cstdint>

#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/mappings.h"
#include "capture/host/order/host_order.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

constexpr std::uint64_t kPrivate = 1;

// A number for the page that is the same in every process that shares it, or else kPrivate.
std::uint64_t IdentityOf(AddressRange page) {
  static constinit MappedTable known;
  {
    const Locked locked;
    if (const std::uint64_t identity = known.Get(Mix(1, page.begin))) return identity;
  }
  const Hidden hidden;
  std::uint64_t identity = kPrivate;
  ForEachMapping(page, [&](const Mapping& mapping) {
    if (mapping.shared_file() == 0) return;
    identity = Mix(mapping.shared_file(), mapping.OffsetOf(page.begin));
  });
  const Locked locked;
  return known.At(Mix(1, page.begin)) = identity;
}

using Sync = void(std::uint64_t object, Order order);

void HandOver(const void* flag, Sync* between_threads, Sync* between_processes) {
  Start();
  if (!LogIsWanted()) return;
  const std::uint64_t page = IdentityOf(AddressRange::PageAt(Word(flag)));
  if (page == kPrivate) return between_threads(Word(flag), Order::kPromised);
  between_processes(Mix(page, Word(flag) % kPageBytes), Order::kPromised);
}

}  // namespace

// What racecheck/annotate.h looks for.
#pragma GCC visibility push(default)
extern "C" {
void racecheck_probe_release(const void* flag) { HandOver(flag, Release, ReleaseShared); }
void racecheck_probe_acquire(const void* flag) { HandOver(flag, Acquire, AcquireShared); }
}
#pragma GCC visibility pop

}  // namespace racecheck::probe
