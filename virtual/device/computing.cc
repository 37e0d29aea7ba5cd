#include "virtual/device/computing.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "capture/log/environment.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

// A hundred million steps take about a second.
constexpr std::uint64_t kStepsForOneLaunch = 1 << 28;
// Once a run has had its steps, or has uploaded a big model, only small launches are run. One token
// of such a model would take a minute, though no single launch of it is large.
constexpr std::uint64_t kStepsForOneRun = std::uint64_t{1} << 33;
constexpr std::uint64_t kBytesOfABigModel = std::uint64_t{1} << 30;
constexpr std::uint64_t kStepsForASmallLaunch = 1 << 16;

constexpr seconds kBetweenMessages(15);
// Another thread or process may be busy on the host, which no device sees.
constexpr seconds kPatience(10);

constinit std::atomic<std::uint64_t> steps_taken = 0;
constinit std::atomic<std::uint64_t> bytes_uploaded = 0;
constinit std::atomic<std::uint64_t> runs_ended = 0;
constinit std::atomic<int> device_error = 0;
constinit std::mutex conditions_mutex;

std::string_view Policy() {
  static const char* const chosen = std::getenv(log::kExecuteVariable);
  return chosen == nullptr ? "never" : chosen;
}

Clock::time_point LastProgress() {
  return Clock::time_point(std::chrono::nanoseconds(LastProgressNs().load()));
}

// All<Condition> is keyed by handle, and is guarded by `conditions_mutex`.
struct Condition {
  std::uint32_t value = 0;
};

}  // namespace

bool Computes() {
  static const bool computes = Policy() != "never";
  return computes;
}

std::uint64_t StepsAllowedForOneLaunch() {
  if (Policy() == "always") return UINT64_MAX;
  const bool is_spent = steps_taken > kStepsForOneRun || bytes_uploaded > kBytesOfABigModel;
  return is_spent ? kStepsForASmallLaunch : kStepsForOneLaunch;
}

void NoteSteps(std::uint64_t steps) { steps_taken += steps; }
void NoteUpload(std::uint64_t bytes) { bytes_uploaded += bytes; }

void NoteProgress() {
  static std::atomic<Clock::time_point> last_message = Clock::now();
  static constinit std::atomic<std::uint64_t> steps_at_last_message = 0;
  const Clock::time_point now = Clock::now();
  LastProgressNs() = std::chrono::nanoseconds(now.time_since_epoch()).count();
  Clock::time_point last = last_message;
  if (now - last < kBetweenMessages || !last_message.compare_exchange_strong(last, now)) return;
  // A program that is slow for its own reasons needs no word from us.
  const std::uint64_t steps = steps_taken;
  const std::uint64_t recent_steps = steps - steps_at_last_message.exchange(steps);
  if (recent_steps != 0 && recent_steps < kStepsForOneLaunch) return;
  const std::string message = "racecheck: still running kernels on the CPU, " +
                              std::to_string(runs_ended) + " so far; --execute=never runs none\n";
  std::fputs(message.c_str(), stderr);
}

bool IsAnyDeviceComputing() { return Clock::now() - LastProgress() < seconds(2); }

bool ShouldGiveUp(Executor::Urgency urgency, Clock::time_point since) {
  if (urgency != Executor::Urgency::kOverdue) return urgency == Executor::Urgency::kStalled;
  return Clock::now() - std::max(since, LastProgress()) > kPatience;
}

void Receipt::Skipped(log::Execution::Outcome outcome, std::string_view reason) const {
  Log({.outcome = outcome}, {reason});
}

void Receipt::Log(log::Execution record, std::array<std::string_view, 3> tail,
                  const Values* values) const {
  if (record.outcome == log::Execution::kRan) {
    ++runs_ended;
  } else {
    enqueued_->has_skipped_work = true;
    NoteSkippedKernel();
  }
  record.enqueued = enqueued_->id;
  record.work = work_;
  const bool is_hashed = Hashes() && values != nullptr && record.outcome == log::Execution::kRan;
  const std::string_view hashed = is_hashed ? values->bytes() : std::string_view();
  if (is_hashed) record.flags |= log::Execution::kHashed;
  record.value_bytes = static_cast<std::uint32_t>(hashed.size());
  LogExecution(record, {tail[0], tail[1], tail[2], hashed});
}

void SetCondition(Handle handle, std::uint32_t value) {
  const std::lock_guard held(conditions_mutex);
  All<Condition>()[handle].value = value;
}

std::uint32_t ConditionOf(Handle handle) {
  const std::lock_guard held(conditions_mutex);
  return All<Condition>()[handle].value;
}

void SetDeviceError(int code) { device_error = code; }
int DeviceError() { return device_error; }

}  // namespace racecheck::virtual_gpu
