#include "virtual/device/kernels/kernels.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "ptx/execute/launch.h"
#include "virtual/device/job/flag_log.h"
#include "virtual/device/job/small_writes.h"
#include "virtual/device/kernels/observed.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/values/launch_values.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using execute::Ending;
using Progress = Executor::Progress;

// The codes of CUDA's runtime and of its driver alike.
constexpr int kAssertionFailed = 710;
constexpr int kMisalignedAddress = 716;
constexpr int kLaunchFailed = 719;

std::uint32_t UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void MarkUnknownAroundWord(const std::string& argument, Size offset) {
  std::uint64_t word = 0;
  if (argument.size() < sizeof word || offset > argument.size() - sizeof word) return;
  std::memcpy(&word, argument.data() + offset, sizeof word);
  TheMemoryMap().MarkUnknownAround(word);
}

void MarkResultsUnknown(const api::KernelWork& launch) {
  const execute::Program* program = launch.code->program.get();
  const std::vector<std::string>& arguments = launch.owned->values;
  if (program != nullptr && program->written.anything) {
    return TheMemoryMap().MarkUnknown(geometry::kEverywhere);
  }
  for (const Address variable : program ? program->written_variables : launch.code->variables) {
    TheMemoryMap().MarkUnknownAround(variable);
  }
  if (program != nullptr && !program->written.any_argument) {
    for (const auto [index, offset] : program->written.arguments) {
      if (index < arguments.size()) MarkUnknownAroundWord(arguments[index], offset);
    }
    return;
  }
  for (const std::string& argument : arguments) {
    for (Size at = 0; at < argument.size(); at += 4) MarkUnknownAroundWord(argument, at);
  }
}

void MarkResultsKnown(const execute::Outcome& outcome) {
  constexpr std::uint64_t kMostRows = 1 << 16;  // Beyond that, the bytes stay as they were marked.
  if (!TheMemoryMap().has_unknown_bytes()) return;
  for (const execute::Touched& touched : outcome.touched) {
    if (touched.kind.mode != execute::AccessKind::Mode::kWrite || !touched.is_exact) continue;
    for (const auto& [start, run_bytes, counts, strides] : touched.regions) {
      for (std::uint64_t row = 0; row < std::min(counts[0] * counts[1], kMostRows); ++row) {
        const std::uint64_t offset = row % counts[0] * strides[0] + row / counts[0] * strides[1];
        TheMemoryMap().MarkKnown(Range::Sized(start + offset, run_bytes));
      }
    }
  }
}

execute::LaunchConfig ConfigOf(const api::KernelWork& launch) {
  static const std::uint32_t cores = UsableCores();
  const log::Launch& record = launch.record;
  return {.grid = std::to_array(record.grid),
          .block = std::to_array(record.block),
          .cluster = std::to_array(record.cluster),
          .dynamic_shared_bytes = record.shared_bytes,
          .arguments = launch.owned->values,
          .is_cooperative = (record.flags & log::Launch::kCooperative) != 0,
          .multiprocessors = launch.multiprocessors,
          .resident_blocks = launch.resident_blocks,
          .budget = StepsAllowedForOneLaunch(),
          .host_threads = cores,
          .seed = Seed()};
}

// A number for the stream, if the launch follows all that was in it.
std::uint64_t StreamOf(const log::Launch& launch, const Receipt& receipt) {
  const bool may_overlap =
      (launch.flags & (log::Launch::kProgrammatic | log::Launch::kAnyOrder)) != 0;
  return may_overlap ? 0 : OrderedStream(receipt.stream());
}

class KernelRun;

// The launches that have had to wait, and have not ended.
struct Suspended {
  std::recursive_mutex mutex;  // It is held while one of them runs.
  std::set<KernelRun*> runs;
};

Suspended& TheSuspended() {
  static auto& suspended = *new Suspended;
  return suspended;
}

class KernelRun : private execute::Device {
 public:
  KernelRun(api::KernelWork work, Receipt receipt)
      : work_(std::move(work)), receipt_(std::move(receipt)) {}

  Progress Step(Executor::Urgency urgency) {
    if (receipt_.must_skip()) return Skip(log::Execution::kUnknownInput, "");
    if (!work_.code->program) return Skip(log::Execution::kSkipped, work_.code->why_not);
    if (!launch_) launch_.emplace(work_.code->program, ConfigOf(work_), AsDevice());
    using State = execute::Launch::State;
    std::unique_lock held(TheSuspended().mutex, std::defer_lock);
    if (has_waited_) held.lock();
    if (has_waited_) TheSuspended().runs.erase(this);
    const State state = launch_->Resume(ShouldGiveUp(urgency, waiting_since_));
    LetGo();
    if (state != State::kWaiting) waiting_since_ = std::chrono::steady_clock::now();
    if (state != State::kEnded) {
      if (!std::exchange(has_waited_, true)) held.lock();
      TheSuspended().runs.insert(this);
      return state == State::kWaiting ? Progress::kSuspended : Progress::kAdvanced;
    }
    execute::Outcome outcome = launch_->outcome();
    if (outcome.hang && IsCertain(*outcome.hang, urgency)) outcome.hazards.push_back(*outcome.hang);
    NotePlainStores(flags_, outcome);
    Report(outcome);
    return Progress::kDone;
  }

  bool Repeats() {
    const bool repeats = launch_->Repeats();
    LetGo();
    return repeats;
  }

 private:
  execute::Device& AsDevice() { return *this; }

  void LetGo() {
    flags_.Unlock();
    open_.clear();
  }

  // A flag in global memory may yet be written by another launch, thread or process.
  static bool IsCertain(const execute::Hazard& hang, Executor::Urgency urgency) {
    if (hang.size == 0) return true;
    if (SharesMemory()) return AreAllSharersBlocked();
    return urgency == Executor::Urgency::kStalled && DoWaitingLaunchesRepeat();
  }

  Progress Skip(log::Execution::Outcome outcome, std::string_view reason) {
    MarkResultsUnknown(work_);
    receipt_.Skipped(outcome, reason);
    return Progress::kDone;
  }

  void Report(const execute::Outcome& outcome) {
    NoteSteps(outcome.steps);
    NoteProgress();
    std::fwrite(outcome.printed.data(), 1, outcome.printed.size(), stdout);
    std::fputs(outcome.complaint.c_str(), stderr);
    if (outcome.ending == Ending::kFinished) {
      MarkResultsKnown(outcome);
    } else {
      MarkResultsUnknown(work_);
    }
    if (outcome.ending == Ending::kFailedAssertion) SetDeviceError(kAssertionFailed);
    if (outcome.ending == Ending::kMisaligned) SetDeviceError(kMisalignedAddress);
    if (outcome.ending == Ending::kTrapped) SetDeviceError(kLaunchFailed);
    Values values = receipt_.NoValuesYet();
    const bool is_hashed = Hashes() && operands_.AddTo(values, outcome, work_.owned->values);
    LogOutcome(*work_.code->program, outcome, flags_.first_serial(), is_hashed ? &values : nullptr,
               receipt_);
  }

  execute::Extent ExtentAt(std::uint64_t address) override {
    return TheMemoryMap().ExtentAt(address);
  }

  void Open(Range allocation) override {
    const std::lock_guard held(mutex_);
    std::shared_ptr<void>& hold = open_[allocation.begin];
    if (!hold) hold = HoldMemoryOpen(allocation.begin, allocation.size());
  }

  void WillWrite(Range bytes) override { operands_.WillWrite(bytes); }

  std::uint64_t Peek(std::uint64_t address, std::uint32_t size) override {
    return PeekAtWord(address, size);
  }

  void SetCondition(std::uint64_t handle, std::uint32_t value) override {
    virtual_gpu::SetCondition(handle, value);
  }

  void LockFlags() override { flags_.Lock(); }
  void UnlockFlags() override { flags_.Unlock(); }

  std::uint64_t NoteFlagWrite(std::uint64_t address, std::uint64_t before,
                              const execute::FlagWrite& write) override {
    return flags_.NoteWrite(address, before, write);
  }

  std::vector<execute::FlagWrite> HistoryOf(std::uint64_t address) override {
    return flags_.HistoryOf(address);
  }

  void NoteProgress() override { virtual_gpu::NoteProgress(); }

  const api::KernelWork work_;
  const Receipt receipt_;
  FlagLog flags_{work_.device, StreamOf(work_.record, receipt_)};
  std::chrono::steady_clock::time_point waiting_since_ = std::chrono::steady_clock::now();
  std::optional<execute::Launch> launch_;
  LaunchValues operands_;
  bool has_waited_ = false;
  std::mutex mutex_;
  std::map<Address, std::shared_ptr<void>> open_;
};

}  // namespace

bool DoWaitingLaunchesRepeat() {
  const std::lock_guard held(TheSuspended().mutex);
  return std::ranges::all_of(TheSuspended().runs, &KernelRun::Repeats);
}

Executor::Step StepOf(const api::KernelWork& launch, const Receipt& receipt) {
  return [launch, receipt, run = std::shared_ptr<KernelRun>()](Executor::Urgency urgency) mutable {
    if (!run) run = std::make_shared<KernelRun>(launch, receipt);
    return run->Step(urgency);
  };
}

}  // namespace racecheck::virtual_gpu
