#include "runtime/device/machine.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

#include "capture/recorder/recorder.h"
#include "common/status.h"
#include "runtime/device/journal.h"
#include "runtime/device/row_names.h"
#include "runtime/device/tracer.h"

namespace racecheck::runtime {
namespace {

// As a float of any width it is small and not zero, so reading it by mistake shows.
constexpr int kFillByte = 0x3c;

void RecordLabelled(Journal& journal, const Machine::Label& label, capture::Op op) {
  op.step = label.step;
  op.layer = label.layer;
  journal.Record(op);
}

}  // namespace

struct Capture {
  // Consecutive nodes, and what makes them.
  struct VaryingPart {
    std::function<void()> launches;
    size_t first = 0;
    size_t count = 0;
  };

  std::vector<GraphNode> nodes;
  std::vector<Origin> origins;
  std::vector<VaryingPart> varying;
  std::map<const Stream*, Predecessors> frontiers;
};

Buffer::~Buffer() {
  const capture::BufferId id = TracedId(matrix_);
  machine_.journal_->Record(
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
  machine_.journal_->Record({.site = "destroy_event", .release = {.events = {&id_, 1}}});
}

Graph::Graph(Machine& machine, std::string name)
    : machine_(machine), traced_(std::make_unique<TracedGraph>(TracedGraph{std::move(name)})) {}

Graph::~Graph() {
  if (traced_->nodes == nullptr) return;
  machine_.journal_->Record({.site = "destroy_graph", .release = {.graphs = {&traced_->id, 1}}});
}

void Graph::Reset() { captured_.reset(); }

Stream::~Stream() {
  machine_.stream_failure_.Update(Synchronize());
  machine_.journal_->Record({.site = "destroy_stream", .release = {.queues = {&queue_, 1}}});
}

Predecessors& Stream::Frontier() { return machine_.capture_->frontiers[this]; }

void Stream::Submit(kernels::Launch launch, const char* name, Where where) {
  const Origin origin{
      name, where, machine_.label_.layer,
      machine_.row_names_ ? machine_.row_names_->For(launch.declaration()) : nullptr};
  if (Capture* capture = machine_.capture_) {
    const auto index = static_cast<uint32_t>(capture->nodes.size());
    capture->nodes.push_back({std::move(launch), std::exchange(Frontier(), Predecessors{index})});
    capture->origins.push_back(origin);
    return;
  }
  if (machine_.recorder_->enabled()) {
    const std::shared_ptr<Execution> execution =
        machine_.tracer_->RecordLaunch(launch, origin, {queue_, device_, machine_.label_.step});
    if (machine_.journal_->scheduled()) return;
    if (execution != nullptr) return stream_->LaunchGraph(execution->ForStream());
  }
  stream_->Launch(std::move(launch));
}

void Stream::NameRows(const kernels::Matrix& tensor, std::span<const Token> tokens) {
  machine_.NameRows(tensor, tokens);
}

void Stream::Varying(std::function<void()> launches) {
  Capture* const capture = machine_.capture_;
  const size_t first = capture != nullptr ? capture->nodes.size() : 0;
  launches();
  if (capture == nullptr) return;
  capture->varying.push_back({std::move(launches), first, capture->nodes.size() - first});
}

bool Stream::Refresh(Capture& graph) {
  Capture fresh;
  for (const Capture::VaryingPart& part : graph.varying) {
    fresh.nodes.clear();
    machine_.capture_ = &fresh;
    part.launches();
    machine_.capture_ = nullptr;
    if (fresh.nodes.size() != part.count) return false;
    for (size_t i = 0; i < part.count; ++i) {
      graph.nodes[part.first + i].launch = std::move(fresh.nodes[i].launch);
    }
  }
  return true;
}

void Stream::Replay(Graph& graph, const std::function<void()>& submit, Where where) {
  // Every node's rows are of other tokens than last time.
  if (graph.captured_ == nullptr || machine_.row_names_ != nullptr || !Refresh(*graph.captured_)) {
    graph.captured_ = std::make_unique<Capture>();
    machine_.capture_ = graph.captured_.get();
    submit();
    machine_.capture_ = nullptr;
  }
  const Capture& capture = *graph.captured_;
  const auto nodes = std::make_shared<const std::vector<GraphNode>>(capture.nodes);
  if (machine_.recorder_->enabled()) {
    const std::shared_ptr<Execution> execution = machine_.tracer_->RecordGraph(
        *graph.traced_, nodes, capture.origins, {queue_, device_, machine_.label_.step}, where);
    if (machine_.journal_->scheduled()) return;
    if (execution != nullptr) return stream_->LaunchGraph(execution->ForStream());
  }
  stream_->LaunchGraph(nodes);
}

void Stream::Record(Event& event, Where where) {
  if (machine_.capture_ != nullptr) {
    event.captured_ = Frontier();
    return;
  }
  RecordLabelled(*machine_.journal_, machine_.label_,
                 {.site = {std::string_view(event.name_), where},
                  .queue = queue_,
                  .action = capture::RecordEvent{event.id_}});
  event.recorded_ = true;
  stream_->Record(*event.event_);
}

void Stream::Wait(const Event& event, Where where) {
  if (machine_.capture_ != nullptr) {
    Predecessors& frontier = Frontier();
    for (const uint32_t node : event.captured_) {
      if (std::ranges::count(frontier, node) == 0) frontier.push_back(node);
    }
    return;
  }
  RecordLabelled(
      *machine_.journal_, machine_.label_,
      {.site = {"wait", where}, .queue = queue_, .action = capture::WaitEvent{event.id_}});
  stream_->Wait(*event.event_);
}

absl::Status Stream::Synchronize(Where where) {
  RecordLabelled(*machine_.journal_, machine_.label_,
                 {.site = {"synchronize", where}, .action = capture::Join{{&queue_, 1}}});
  absl::Status status = stream_->Synchronize();
  status.Update(machine_.journal_->CatchUp());
  return status;
}

kernels::Matrix Stream::BeginLife(const char* name, const kernels::Matrix& part, Where where) {
  if (machine_.capture_ != nullptr) return part;
  const capture::BufferId id = machine_.recorder_->AddBuffer(
      {.name = name,
       .size_bytes = static_cast<uint64_t>(part.rows * part.row_bytes()),
       .place = capture::Address{reinterpret_cast<uintptr_t>(part.Row<std::byte>(0))},
       .device = device_,
       .uninitialized = true});
  machine_.journal_->Record(
      {.site = {"allocate_block", where}, .queue = queue_, .action = capture::Alloc{id}});
  return kernels::Matrix::Dense(static_cast<kernels::BufferId>(id), part.Row<std::byte>(0),
                                part.type, part.rows, part.cols);
}

void Stream::EndLife(const kernels::Matrix& block, Where where) {
  if (machine_.capture_ != nullptr) return;
  const capture::BufferId id = TracedId(block);
  machine_.journal_->Record({.site = {"free_block", where},
                             .queue = queue_,
                             .action = capture::Free{id},
                             .release = {.buffers = {&id, 1}}});
}

Machine::Machine(std::unique_ptr<Backend> backend, std::string trace_path, TraceLevel level,
                 const ReplayOptions& replay)
    : backend_(std::move(backend)),
      recorder_(std::make_unique<capture::Recorder>(capture::RecorderOptions{
          .path = std::move(trace_path),
          .producer = "racecheck-infer",
          // All the devices are in this process, whichever launcher started it.
          .place = capture::JobPlace{.process_count = 1},
          .on_error = [this](std::string_view message) { trace_failure_ = message; }})),
      journal_(std::make_unique<Journal>(*recorder_, replay)),
      tracer_(std::make_unique<Tracer>(*journal_, level)),
      row_names_(journal_->digests() ? std::make_unique<RowNames>() : nullptr) {}

Machine::~Machine() = default;

absl::StatusOr<std::unique_ptr<Machine>> Machine::Open(std::unique_ptr<Backend> backend,
                                                       int device_count, std::string trace_path,
                                                       TraceLevel level,
                                                       const ReplayOptions& replay) {
  // The gate goes by the recorder's ids, even if no trace is wanted.
  const char* const inherited = std::getenv("RACECHECK_TRACE");  // NOLINT(concurrency-mt-unsafe)
  if (replay.scheduled() && trace_path.empty() && (inherited == nullptr || *inherited == '\0')) {
    trace_path = "/dev/null";
  }
  std::unique_ptr<Machine> machine(
      new Machine(std::move(backend), std::move(trace_path), level, replay));
  if (!machine->recorder_->ok()) return absl::UnavailableError(machine->trace_failure_);
  RETURN_IF_ERROR(machine->journal_->CatchUp());
  for (int device = 0; device < device_count; ++device) {
    machine->recorder_->AddDevice(
        {.number = static_cast<uint32_t>(device), .name = machine->backend_->DeviceName(device)});
  }
  return machine;
}

absl::Status Machine::Close() {
  stream_failure_.Update(journal_->Finish());
  return recorder_->Finish() ? stream_failure_ : absl::DataLossError(trace_failure_);
}

absl::StatusOr<std::unique_ptr<Buffer>> Machine::Allocate(const BufferSpec& spec, Where where) {
  ASSIGN_OR_RETURN(std::byte* const memory,
                   backend_->Allocate(spec.device, spec.size_bytes() + spec.slack_bytes));
  if (journal_->digests() || journal_->scheduled()) {
    std::memset(memory, kFillByte, spec.size_bytes() + spec.slack_bytes);
  }
  const capture::BufferId id =
      recorder_->AddBuffer({.name = spec.name,
                            .size_bytes = static_cast<uint64_t>(spec.size_bytes()),
                            .place = capture::Address{reinterpret_cast<uintptr_t>(memory)},
                            .device = spec.device,
                            .layer = spec.layer,
                            .uninitialized = true});
  journal_->Record({.site = {"allocate", where}, .action = capture::Alloc{id}});
  return std::unique_ptr<Buffer>(
      new Buffer(*this, spec.device,
                 kernels::Matrix::Dense(static_cast<kernels::BufferId>(id), memory, spec.type,
                                        spec.rows, spec.cols)));
}

absl::StatusOr<std::unique_ptr<Stream>> Machine::NewStream(int device, const std::string& name) {
  ASSIGN_OR_RETURN(std::unique_ptr<BackendStream> stream, backend_->NewStream(device));
  return std::unique_ptr<Stream>(
      new Stream(*this, device, recorder_->AddQueue(name, device), std::move(stream)));
}

std::unique_ptr<Event> Machine::NewEvent(int device, std::string name) {
  return std::unique_ptr<Event>(new Event(*this, device, std::move(name)));
}

std::unique_ptr<Graph> Machine::NewGraph(std::string name) {
  return std::unique_ptr<Graph>(new Graph(*this, std::move(name)));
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

void Machine::NameRows(const kernels::Matrix& tensor, std::span<const Token> tokens) {
  if (row_names_ != nullptr) row_names_->Set(tensor, tokens);
}

void Machine::SubmitOnHost(const kernels::Launch& launch, const char* name, Where where) {
  if (!recorder_->enabled()) return launch.RunOnCpu();
  const Origin origin{name, where, label_.layer,
                      row_names_ ? row_names_->For(launch.declaration()) : nullptr};
  const std::shared_ptr<Execution> execution =
      tracer_->RecordLaunch(launch, origin, {.queue = capture::kThisThread, .step = label_.step});
  if (journal_->scheduled()) return;
  if (execution == nullptr) return launch.RunOnCpu();
  const GraphNodes nodes = execution->ForStream();
  for (const GraphNode& node : *nodes) node.launch.RunOnCpu();
}

}  // namespace racecheck::runtime
