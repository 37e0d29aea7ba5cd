#include "virtual/device/job/values.h"

#include <chrono>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "virtual/device/devices.h"
#include "virtual/device/job/flag_log.h"
#include "virtual/device/job/small_writes.h"
#include "virtual/device/kernels/observed.h"
#include "virtual/device/memory.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/streams.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Progress = Executor::Progress;
using Urgency = Executor::Urgency;

bool Satisfies(std::uint64_t word, const log::StreamValue& wait) {
  const int unused_bits = 64 - 8 * wait.bytes;
  switch (wait.what) {
    case log::StreamValue::kWaitAtLeast:  // It is cyclic, so that a counter may wrap.
      return static_cast<std::int64_t>((word - wait.value) << unused_bits) >= 0;
    case log::StreamValue::kWaitEqual:
      return word == wait.value;
    case log::StreamValue::kWaitAnd:
      return (word & wait.value) != 0;
    default:
      return ~(word | wait.value) << unused_bits != 0;
  }
}

// As a kernel's acquiring wait is, it is credited only with the oldest value that would have ended
// it.
std::vector<execute::Wait> WaitsOf(const log::StreamValue& wait, int device) {
  FlagLog flags(device, /*stream=*/0);
  flags.Lock();
  std::vector<execute::FlagWrite> history = flags.HistoryOf(wait.address);
  const std::uint64_t word = PeekAtWord(wait.address, wait.bytes);
  flags.Unlock();
  if (!Satisfies(word, wait)) return {};
  history = execute::HistoryAsRead(std::move(history), word, wait.bytes);
  if (history.back().serial == 0) {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    const std::uint64_t now_ns = std::chrono::nanoseconds(now).count();
    return {{.address = wait.address, .time_ns = now_ns}};
  }
  while (history.size() > 1 && Satisfies(history.end()[-2].value, wait)) history.pop_back();
  using enum execute::FlagWrite::Writer;
  if (history.back().writer == kTransfer || history.back().writer == kPlainStore) {
    return execute::WaitsForWholeWork(history.back());
  }
  std::vector<execute::Wait> waits;
  for (const execute::FlagWrite& write : execute::WritesToFollow(history)) {
    const bool is_near = write.origin == execute::FlagWrite::Origin::kSameDevice;
    waits.push_back(
        {write.serial, is_near ? execute::FlagStrength::kDevice : execute::FlagStrength::kSystem});
  }
  return waits;
}

}  // namespace

Executor::Step StepToWrite(const log::StreamValue& write,
                           const std::shared_ptr<Enqueued>& enqueued) {
  std::optional<SmallWrite> logged;
  if (enqueued && write.target.id != 0) logged.emplace(write, Receipt(enqueued, write.target));
  return [write, logged](Urgency) {
    const auto open = HoldMemoryOpen(write.address, write.bytes);
    const auto store = [&] {
      std::memcpy(At(write.address), &write.value, write.bytes);
      TheMemoryMap().MarkKnown(Range::Sized(write.address, write.bytes));
    };
    logged ? logged->Make(store) : store();
    return Progress::kDone;
  };
}

Executor::Step StepToWait(const log::StreamValue& wait, const std::shared_ptr<Enqueued>& enqueued) {
  const int device = enqueued ? FindStream(*enqueued->stream).context->device->ordinal : 0;
  return [wait, enqueued, device,
          since = std::optional<std::chrono::steady_clock::time_point>()](Urgency urgency) mutable {
    if (!since) since = std::chrono::steady_clock::now();
    // The work that will write the value may be running, in this process or another.
    const bool gives_up =
        urgency == Urgency::kStalled ||
        (!IsAnyDeviceComputing() && (urgency == Urgency::kOverdue || GivesUp(*since)));
    if (!gives_up && !Satisfies(PeekAtWord(wait.address, wait.bytes), wait))
      return Progress::kSuspended;
    if (!enqueued) return Progress::kDone;
    std::vector<log::FlagWait> waits;
    for (const execute::Wait& each : WaitsOf(wait, device)) waits.push_back(LoggedWait(each));
    const std::string_view bytes(reinterpret_cast<const char*>(waits.data()),
                                 waits.size() * sizeof(log::FlagWait));
    Receipt(enqueued, wait.target)
        .Log({.waits = static_cast<std::uint32_t>(waits.size())}, {bytes});
    return Progress::kDone;
  };
}

}  // namespace racecheck::virtual_gpu
