#include "virtual/device/work.h"

#include <algorithm>
#include <utility>

#include "virtual/device/computing.h"
#include "virtual/device/frameworks/substitutes.h"
#include "virtual/device/job/small_writes.h"
#include "virtual/device/kernels/kernels.h"
#include "virtual/device/memory.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/order/promises.h"
#include "virtual/device/run.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using api::CopyWork;
using api::Request;
using Kind = Allocation::Kind;

constexpr std::uint64_t kAutoFreeOnLaunch = 1;

template <typename Transfer>
Residence ResidenceOfSide(const Transfer& transfer, const log::Pitched& side) {
  Require(transfer.height * transfer.depth == 1 || side.row_bytes >= transfer.width_bytes,
          kInvalidPitchValue);
  return ResidenceOf(side.address, SpanOf(transfer, side));
}

void MarkWritten(Address address) {
  if (Allocation* allocation = AllocationAt(address)) allocation->written = true;
}

// Where work is going.
struct Admission {
  Device& device;
  bool makes_node;
};

void Admit(CopyWork& copy, const Admission&) {
  FindDevice(copy.record.to_device);
  FindDevice(copy.record.from_device);
  if (api::IsEmpty(copy.record)) return;
  copy.sides = {ResidenceOfSide(copy.record, copy.record.to),
                ResidenceOfSide(copy.record, copy.record.from)};
  MarkWritten(copy.record.to.address);
}

void Admit(const log::Fill& fill, const Admission&) {
  Require(fill.element_bytes == 1 || fill.element_bytes == 2 || fill.element_bytes == 4);
  if (api::IsEmpty(fill)) return;
  ResidenceOfSide(fill, fill.to);
  if (fill.value != 0) MarkWritten(fill.to.address);
}

std::shared_ptr<const api::KernelCode> WithoutPtx() {
  static const auto& code = *new std::shared_ptr(std::make_shared<api::KernelCode>());
  return code;
}

void Admit(api::KernelWork& launch, const Admission&) {
  if (Computes()) OwnArguments(launch);
  if (Computes() && !launch.code) launch.code = WithoutPtx();
  for (const Handle event :
       {launch.record.programmatic_event, launch.record.launch_completion_event}) {
    if (event != 0) FindEvent(event);
  }
}

void Admit(const api::HostWork& host, const Admission&) {
  Require(host.function != nullptr || host.callback != nullptr);
}
void Admit(const log::EventRecord& record, const Admission&) { FindEvent(record.event); }
void Admit(const log::EventWait& wait, const Admission&) { FindEvent(wait.event); }

void Admit(const log::StreamValue& value, const Admission&) {
  Require(value.address % value.bytes == 0 &&
          ResidenceOf(value.address, value.bytes) != Residence::kPageable);
  MarkWritten(value.address);
}

void Admit(api::AllocateWork& allocate, const Admission& to) {
  AllocateOrdered(allocate, allocate.device >= 0 ? FindDevice(allocate.device) : to.device,
                  to.makes_node);
}

void Admit(const log::FreeAsync& free, const Admission& to) {
  if (to.makes_node) return Require(Find<Allocation>(free.address).kind == Kind::kGraph);
  FindAllocation(free.address, {Kind::kPlain, Kind::kPool, Kind::kGraph});
}

void Admit(const api::ConditionalWork& choice, const Admission&) {
  const log::Conditional::Kind kind = choice.record.kind;
  Require(kind <= log::Conditional::kSwitch && choice.body_count != 0);
  Require(kind == log::Conditional::kSwitch ||
          choice.body_count <= (kind == log::Conditional::kIf ? 2 : 1));
}

// The rest name nothing that could be missing, or are checked where they are used.
template <typename Other>
void Admit(const Other&, const Admission&) {}

// Null unless the device will say what became of the work.
log::Target* TargetIfComputed(Work& work) {
  if (auto* launch = std::get_if<api::KernelWork>(&work)) return &launch->record.target;
  if (auto* choice = std::get_if<api::ConditionalWork>(&work)) return &choice->record.target;
  if (auto* graph = std::get_if<log::GraphLaunch>(&work)) return &graph->target;
  if (auto* call = std::get_if<api::CollectiveWork>(&work)) return &call->record.target;
  const bool sets_flags = MaySetFlags(work);
  if (auto* copy = std::get_if<CopyWork>(&work)) {
    return Hashes() || sets_flags ? &copy->record.target : nullptr;
  }
  if (auto* fill = std::get_if<log::Fill>(&work)) return sets_flags ? &fill->target : nullptr;
  if (auto* value = std::get_if<log::StreamValue>(&work)) return &value->target;
  auto* routine = std::get_if<api::LibraryWork>(&work);
  if (routine == nullptr) return nullptr;
  const bool is_opaque = (routine->record.flags & log::LibraryCall::kOpaque) != 0;
  return is_opaque || !routine->operands.empty() ? &routine->record.target : nullptr;
}

void AdmitWork(Request& request, const Admission& to) {
  static constinit std::uint32_t last_id = 0;
  std::visit([&](auto& one) { Admit(one, to); }, request.work);
  log::Target* target = Computes() ? TargetIfComputed(request.work) : nullptr;
  if (target == nullptr) return;
  last_id = std::max(last_id + 1, 1U);
  request.to.target.id = target->id = last_id;
}

// Whether the entry point is one that may wait for its work, and so cannot be captured.
bool MayWait(const Work& work) {
  const auto* routine = std::get_if<api::LibraryWork>(&work);
  return routine != nullptr ? !routine->host_result.empty() : IsBlockingTransfer(work);
}

bool ReturnsWhenDone(const Work& work) {
  if (const auto* fill = std::get_if<log::Fill>(&work)) {
    return MayWait(work) && ResidenceOf(fill->to.address, 1) != Residence::kDevice;
  }
  const auto* copy = std::get_if<CopyWork>(&work);
  if (copy == nullptr) return MayWait(work);
  const auto [to, from] = copy->sides;
  // Programs count on a pageable destination being filled, though CUDA no longer promises it.
  if (to == Residence::kPageable || (to <= Residence::kPinned && from <= Residence::kPinned))
    return true;
  return MayWait(work) && (to != Residence::kDevice || from != Residence::kDevice);
}

// An event that is not external is no work of its own: in a capture it makes edges, and a record
// on an idle stream is complete at once. False for all other work.
bool LinkByEvent(const Work& work, Stream& stream) {
  const auto* record = std::get_if<log::EventRecord>(&work);
  if (record != nullptr && record->external == 0) {
    BeginWork(stream);
    Record(FindEvent(record->event), stream.position);
    return true;
  }
  const auto* wait = std::get_if<log::EventWait>(&work);
  return wait != nullptr && wait->external == 0 && WaitInCapture(stream, FindEvent(wait->event));
}

Handle AddToCapture(Work& work, Position& position) {
  const auto* launch = std::get_if<api::KernelWork>(&work);
  if (launch != nullptr && (launch->record.flags & log::Launch::kProgrammatic) != 0) {
    for (Edge& tip : position.tips) {
      if (TypeOf(Find<Node>(tip.from).work) != NodeType::kKernel) continue;
      tip.data = {EdgeData::kTrigger, 0, EdgeData::kProgrammatic};
    }
  }
  // The launch of an exec becomes a child graph.
  Work own = work;
  if (auto* child = std::get_if<log::GraphLaunch>(&own))
    child->graph = Find<Exec>(child->graph).graph;
  const Handle node = AddNode(Find<Graph>(position.capture->graph), own, position.tips).handle;
  position.tips = {{node}};
  return node;
}

// What must be known of a graph's enabled nodes before it is launched.
struct GraphContents {
  void Add(const Graph& graph) {
    for (const Handle handle : graph.nodes) {
      const Node& node = Find<Node>(handle);
      const auto* copy = std::get_if<CopyWork>(&node.work);
      const auto* allocate = std::get_if<api::AllocateWork>(&node.work);
      if (copy != nullptr && node.enabled && copy->sides.from != Residence::kDevice)
        uploads.push_back(copy->record);
      allocates_again |= allocate != nullptr && Find<Allocation>(allocate->record.address).live;
      has_host_function |= TypeOf(node.work) == NodeType::kHost;
      if (TypeOf(node.work) == NodeType::kChild) Add(Find<Graph>(node.children.front()));
    }
  }

  std::vector<log::Copy> uploads;
  bool allocates_again = false;
  bool has_host_function = false;
};

// Returns whether a host function can start at once.
bool Launch(Exec& exec, Request& request, Position& position) {
  const Graph& graph = Find<Graph>(exec.graph);
  GraphContents contents;
  contents.Add(graph);
  Require(!contents.allocates_again || (exec.flags & kAutoFreeOnLaunch) != 0);
  TheExecutor().Merge(position.pending, exec.pending);
  const bool is_idle = Executor::Finished(position.pending);
  // A host function may yet write what a copy reads.
  if (is_idle && !contents.has_host_function) request.final_sources = std::move(contents.uploads);
  RunGraph(graph, request.to.target, position);
  exec.pending = position.pending;
  return is_idle && contents.has_host_function;
}

void StartCopy(CopyWork& copy, const log::Target& target, Position& position, bool is_idle) {
  const bool is_pageable = copy.sides.from == Residence::kPageable;
  // Work that is unfinished may yet write a pinned source.
  const bool is_final = is_pageable || (is_idle && copy.sides.from != Residence::kDevice);
  copy.source = is_final ? CopyWork::Source::kFinal : CopyWork::Source::kUnknown;
  const bool reads_now = is_pageable || (copy.record.flags & log::Copy::kSourceDuringCall) != 0;
  if (reads_now && !is_idle) return RunFromCopyOfSource(copy, target, position);
  Run(copy, target, position);
}

// Neither a copy that another thread is just running nor the rest of its own batch keeps work
// waiting, so what is logged does not depend on timing.
bool IsIdle(const Work& work, Frontier& pending) {
  Thread& thread = CurrentThread();
  if (thread.held.empty()) return thread.found_stream_idle = TheExecutor().WaitIfBrief(pending);
  const auto* copy = std::get_if<CopyWork>(&work);
  const bool is_batched = copy != nullptr && (copy->record.flags & log::Copy::kBatched) != 0;
  return is_batched ? thread.found_stream_idle : Executor::Finished(pending);
}

bool IsPageableUpload(const Work& work) {
  const auto* copy = std::get_if<CopyWork>(&work);
  return copy != nullptr && copy->sides.from == Residence::kPageable &&
         copy->sides.to == Residence::kDevice;
}

// What is logged of such work depends on whether its stream is idle, and a seed must not change
// that.
bool PrefersIdleStream(const Work& work) {
  if (const auto* copy = std::get_if<CopyWork>(&work)) {
    const Allocation* source = AllocationAt(copy->record.from.address);
    return source == nullptr || source->memory != log::Memory::kDevice;
  }
  const auto* launch = std::get_if<log::GraphLaunch>(&work);
  const Exec* exec = launch == nullptr ? nullptr : FindIfAny<Exec>(launch->graph);
  if (exec == nullptr) return std::holds_alternative<api::HostWork>(work);
  GraphContents contents;
  contents.Add(Find<Graph>(exec->graph));
  return contents.has_host_function || !contents.uploads.empty();
}

void Enqueue(Request& request, Stream& stream) {
  Position& position = stream.position;
  KeepPromisesBefore(request.work, stream);
  bool is_idle = IsIdle(request.work, BeginWork(stream));
  // A GPU stages a pageable upload, and may deliver it after its call has returned.
  const bool is_staged = ThePacer().SinglesOutCall() && IsPageableUpload(request.work);
  if (is_staged && ReturnsWhenDone(request.work)) AwaitLater(position.pending);
  is_idle &= !ThePacer().SinglesOutCall();
  ThePacer().Before(request.work, {}, position.pending);
  bool starts_host_function = is_idle && TypeOf(request.work) == NodeType::kHost;
  if (const auto* launch = std::get_if<log::GraphLaunch>(&request.work)) {
    starts_host_function = Launch(Find<Exec>(launch->graph), request, position);
  } else if (auto* copy = std::get_if<CopyWork>(&request.work)) {
    StartCopy(*copy, request.to.target, position, is_idle);
  } else {
    Run(request.work, request.to.target, position);
  }
  ThePacer().After(request.work, {}, position.pending);
  KeepPromisesAfter(request.work, stream);
  EndWork(stream);
  if (starts_host_function) CurrentThread().settling = position.pending;
  if (ReturnsWhenDone(request.work) && !is_staged) AwaitLater(position.pending);
}

void Submit(Request& request, Stream& stream) {
  Work& work = request.work;
  Position& position = stream.position;
  if (auto* allocate = std::get_if<api::AllocateWork>(&work)) *allocate->result = 0;
  if (api::IsNothing(work)) return;
  if (MayWait(work)) RequireUncaptured(position);
  RequireUsable(stream);
  AdmitWork(request, {*stream.context->device, position.capture != nullptr});
  if (LinkByEvent(work, stream)) return;
  DeferIfSubstituted(work, stream);
  if (position.capture != nullptr) {
    request.to.target.node = AddToCapture(work, position);
  } else {
    Enqueue(request, stream);
  }
  if (const auto* launch = std::get_if<api::KernelWork>(&work)) {
    for (const auto& [event, port] :
         {std::pair(launch->record.programmatic_event, EdgeData::kTrigger),
          std::pair(launch->record.launch_completion_event, EdgeData::kLaunchCompletion)}) {
      if (event != 0) Record(FindEvent(event), position, port);
    }
  }
}

}  // namespace

void Perform(Request& request, Context* context) {
  if (request.unmodelled != nullptr) Unmodelled(request.unmodelled);
  const auto& [target, new_node, dependencies, edge_data] = request.to;
  if (target.how == log::Target::kStream) {
    if (ThePacer().IsHolding() && PrefersIdleStream(request.work)) {
      CatchUp(BeginWork(FindStream(target.handle, context)));
    }
    return Submit(request, FindStream(target.handle, context));
  }
  if (target.how == log::Target::kAddNode) {
    auto& graph = Find<Graph>(target.handle);
    std::vector<Edge> edges = EdgesFrom(graph, dependencies.data(), edge_data, dependencies.size());
    const auto* allocate = std::get_if<api::AllocateWork>(&request.work);
    Require(allocate == nullptr || allocate->record.size != 0);
    AdmitWork(request, {CurrentDevice(), /*makes_node=*/true});
    *new_node = AddNode(graph, request.work, std::move(edges)).handle;
    return;
  }
  Node& node = target.how == log::Target::kSetNode ? Find<Node>(target.node)
                                                   : NodeOfExec(target.handle, target.node);
  Require(TypeOf(request.work) != NodeType::kAllocate);
  AdmitWork(request, {CurrentDevice(), /*makes_node=*/true});
  SetWork(node, request.work);
}

}  // namespace racecheck::virtual_gpu
