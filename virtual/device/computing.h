// What kernels, BLAS routines and collectives have in common as they run: whether they may, and how
// each tells what became of it. Work that is skipped leaves its results unknown.
//
// Nothing here needs the stand-in's lock.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "capture/log/execution_records.h"
#include "virtual/device/executor.h"
#include "virtual/device/objects.h"
#include "virtual/device/values/values.h"

namespace racecheck::virtual_gpu {

// False under --execute=never. Work then has no id, and nothing is computed or marked unknown.
bool Computes();

// Work is measured in steps. One takes about as long as an instruction of a warp.
std::uint64_t StepsAllowedForOneLaunch();
void NoteSteps(std::uint64_t steps);
void NoteUpload(std::uint64_t bytes);

// Tells the job's other processes, and now and then the user, that work is being computed.
void NoteProgress();

// Whether one of the job has done so within the last two seconds.
bool IsAnyDeviceComputing();

// Whether work that has waited for others since then should be given up now.
bool ShouldGiveUp(Executor::Urgency urgency, std::chrono::steady_clock::time_point since);

// One piece of work in a stream, with all of its nodes if it is a graph's launch.
struct Enqueued {
  explicit Enqueued(std::uint32_t id, std::optional<Handle> stream = {}) : id(id), stream(stream) {}

  const std::uint32_t id;
  const std::optional<Handle> stream;  // As the log names it.
  const RowLabels labels = CurrentRowLabels();
  std::atomic<bool> has_skipped_work = false;  // So the conditions of its graph are unknown.
};

// One run of work. The step that carries the work out ends by calling Skipped or Log, once.
class Receipt {
 public:
  Receipt(std::shared_ptr<Enqueued> enqueued, const log::Target& work, bool must_skip = false)
      : enqueued_(std::move(enqueued)), work_(work.id), must_skip_(must_skip) {}

  // Whether the work would run is unknown, so it must report log::Execution::kUnknownInput.
  bool must_skip() const { return must_skip_; }

  const Enqueued& enqueued() const { return *enqueued_; }
  // Nothing for a node of a graph.
  std::optional<Handle> stream() const {
    return enqueued_->id == work_ ? enqueued_->stream : std::nullopt;
  }

  // For it to fill, and then to give to Log.
  Values NoValuesYet() const { return Values(enqueued_->labels); }

  // It has marked all that it may write as unknown. `reason` is as log::Execution has it.
  void Skipped(log::Execution::Outcome outcome, std::string_view reason = {}) const;
  // The general form. It fills in the record's ids. `values` are null if it could not be hashed.
  void Log(log::Execution record, std::array<std::string_view, 3> tail = {},
           const Values* values = nullptr) const;

 private:
  std::shared_ptr<Enqueued> enqueued_;
  std::uint32_t work_;
  bool must_skip_;
};

// The values that kernels give to a graph's conditional handles.
void SetCondition(Handle handle, std::uint32_t value);
std::uint32_t ConditionOf(Handle handle);

// A stream's work has failed. From then on, calls that wait return `code`, until it is reset to 0.
void SetDeviceError(int code);
int DeviceError();

}  // namespace racecheck::virtual_gpu
