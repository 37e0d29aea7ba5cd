#include "runtime/device/machine.h"

#include <utility>

#include "capture/recorder/recorder.h"
#include "runtime/status.h"

namespace racecheck::runtime {
namespace {

capture::BufferId TracedId(const kernels::Matrix& matrix) {
  return static_cast<capture::BufferId>(matrix.buffer);
}

capture::Access Traced(const kernels::Access& access) {
  const kernels::Matrix& at = access.region;
  capture::Access traced{.buffer = TracedId(at),
                         .offset_bytes = static_cast<uint64_t>(at.offset_bytes),
                         .size_bytes = static_cast<uint64_t>(at.row_bytes()),
                         .approximate = access.approximate,
                         .role = access.role};
  if (at.contiguous()) {
    traced.size_bytes *= at.rows;
  } else {
    traced.dimensions.push_back({static_cast<uint64_t>(at.rows), at.stride_bytes});
  }
  switch (access.mode) {
    case kernels::Access::Mode::kRead:
      traced.mode = capture::Mode::kRead;
      break;
    case kernels::Access::Mode::kWrite:
      traced.mode = capture::Mode::kWrite;
      break;
    case kernels::Access::Mode::kReadWrite:
      traced.mode = capture::Mode::kReadWrite;
      break;
    case kernels::Access::Mode::kAtomicAdd:
      traced.mode = capture::Mode::kAtomic;
      traced.atomic = {.op = capture::Operator::kAdd,
                       .type = capture::DataType::kF32,
                       .addends = static_cast<uint32_t>(access.addends)};
      break;
  }
  return traced;
}

std::vector<capture::Access> Traced(const kernels::Phase& phase) {
  std::vector<capture::Access> accesses;
  accesses.reserve(phase.accesses.size());
  for (const kernels::Access& access : phase.accesses) {
    if (access.region.buffer != kernels::BufferId::kUnshared) accesses.push_back(Traced(access));
  }
  return accesses;
}

}  // namespace

Buffer::~Buffer() {
  const capture::BufferId id = TracedId(matrix_);
  machine_.recorder_->Record(
      {.site = "free", .action = capture::Free{id}, .release = {.buffers = {&id, 1}}});
  machine_.backend_->Free(device_, matrix_.base);
}

Event::Event(Machine& machine, int device, std::string name)
    : machine_(machine),
      name_(std::move(name)),
      id_(machine.recorder_->NewEvent()),
      event_(machine.backend_->NewEvent(device)) {}

Event::~Event() {
  if (!recorded_) return;
  machine_.recorder_->Record({.site = "destroy_event", .release = {.events = {&id_, 1}}});
}

Stream::~Stream() {
  Synchronize().IgnoreError();
  machine_.recorder_->Record({.site = "destroy_stream", .release = {.queues = {&queue_, 1}}});
}

void Stream::Submit(kernels::Launch launch, const char* name, Where where) {
  if (machine_.recorder_->enabled()) RecordPhases(launch.declaration(), name, where);
  stream_->Launch(std::move(launch));
}

void Stream::RecordPhases(const kernels::Declaration& declaration, const char* name, Where where) {
  for (const kernels::Phase& phase : declaration.phases) {
    const std::vector<capture::Access> accesses = Traced(phase);
    capture::Op op{.site = {name != nullptr ? name : phase.name, where},
                   .queue = queue_,
                   .accesses = accesses,
                   .config = declaration.config};
    if (phase.then) op.action = capture::Signal{phase.then->key, phase.then->round};
    machine_.RecordLabelled(op);
    if (!phase.then) continue;
    const auto parties = static_cast<uint32_t>(phase.then->parties);
    machine_.RecordLabelled(
        {.site = {std::string_view(phase.then->key), where},
         .queue = queue_,
         .action = capture::Await{phase.then->key, phase.then->round, parties, parties}});
  }
}

void Stream::Record(Event& event, Where where) {
  machine_.RecordLabelled({.site = {std::string_view(event.name_), where},
                           .queue = queue_,
                           .action = capture::RecordEvent{event.id_}});
  event.recorded_ = true;
  stream_->Record(*event.event_);
}

void Stream::Wait(const Event& event, Where where) {
  machine_.RecordLabelled(
      {.site = {"wait", where}, .queue = queue_, .action = capture::WaitEvent{event.id_}});
  stream_->Wait(*event.event_);
}

absl::Status Stream::Synchronize(Where where) {
  machine_.RecordLabelled({.site = {"synchronize", where}, .action = capture::Join{{&queue_, 1}}});
  return stream_->Synchronize();
}

Machine::Machine(std::unique_ptr<Backend> backend, std::string trace_path)
    : backend_(std::move(backend)),
      recorder_(std::make_unique<capture::Recorder>(capture::RecorderOptions{
          .path = std::move(trace_path),
          .producer = "racecheck-infer",
          // All the devices are in this process, whichever launcher started it.
          .place = capture::JobPlace{.process_count = 1},
          .on_error = [this](std::string_view message) { trace_failure_ = message; }})) {}

Machine::~Machine() = default;

absl::StatusOr<std::unique_ptr<Machine>> Machine::Open(std::unique_ptr<Backend> backend,
                                                       int device_count, std::string trace_path) {
  std::unique_ptr<Machine> machine(new Machine(std::move(backend), std::move(trace_path)));
  if (!machine->recorder_->ok()) return absl::UnavailableError(machine->trace_failure_);
  for (int device = 0; device < device_count; ++device) {
    machine->recorder_->AddDevice(
        {.number = static_cast<uint32_t>(device), .name = machine->backend_->DeviceName(device)});
  }
  return machine;
}

absl::Status Machine::Close() {
  return recorder_->Finish() ? absl::OkStatus() : absl::DataLossError(trace_failure_);
}

absl::StatusOr<std::unique_ptr<Buffer>> Machine::Allocate(const BufferSpec& spec, Where where) {
  RUNTIME_ASSIGN_OR_RETURN(std::byte* const memory,
                           backend_->Allocate(spec.device, spec.size_bytes()));
  const capture::BufferId id =
      recorder_->AddBuffer({.name = spec.name,
                            .size_bytes = static_cast<uint64_t>(spec.size_bytes()),
                            .place = capture::Address{reinterpret_cast<uintptr_t>(memory)},
                            .device = spec.device,
                            .layer = spec.layer,
                            .uninitialized = true});
  recorder_->Record({.site = {"allocate", where}, .action = capture::Alloc{id}});
  return std::unique_ptr<Buffer>(
      new Buffer(*this, spec.device,
                 kernels::Matrix::Dense(static_cast<kernels::BufferId>(id), memory, spec.type,
                                        spec.rows, spec.cols)));
}

absl::StatusOr<std::unique_ptr<Stream>> Machine::NewStream(int device, const std::string& name) {
  RUNTIME_ASSIGN_OR_RETURN(std::unique_ptr<BackendStream> stream, backend_->NewStream(device));
  return std::unique_ptr<Stream>(
      new Stream(*this, recorder_->AddQueue(name, device), std::move(stream)));
}

std::unique_ptr<Event> Machine::NewEvent(int device, std::string name) {
  return std::unique_ptr<Event>(new Event(*this, device, std::move(name)));
}

void Machine::DeclarePlan(const char* source, int layer_count, std::span<const Stage> stages) {
  capture::LayerPlan plan{.source = source, .layer_count = static_cast<uint32_t>(layer_count)};
  for (const Stage& stage : stages) {
    plan.stages.push_back({{stage.devices.begin(), stage.devices.end()},
                           static_cast<uint32_t>(stage.begin),
                           static_cast<uint32_t>(stage.end)});
  }
  recorder_->AddLayerPlan(plan);
}

void Machine::RecordOnHost(const kernels::Declaration& declaration, const char* name, Where where) {
  const std::vector<capture::Access> accesses = Traced(declaration.phases.front());
  RecordLabelled({.site = {name, where}, .accesses = accesses});
}

void Machine::RecordLabelled(capture::Op op) {
  op.step = label_.step;
  op.layer = label_.layer;
  recorder_->Record(op);
}

}  // namespace racecheck::runtime
