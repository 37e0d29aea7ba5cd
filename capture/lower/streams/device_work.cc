#include "capture/lower/streams/device_work.h"

#include <algorithm>
#include <string>
#include <utility>

namespace racecheck::lower {
namespace {

using log::Type;

void AddOnce(std::vector<Stream*>& streams, Stream& stream, const Stream& except) {
  if (&stream != &except && std::ranges::count(streams, &stream) == 0) streams.push_back(&stream);
}

// Of a copy in a batch.
bool ReadsLate(const log::Copy& copy) { return !(copy.flags & log::Copy::kSourceDuringCall); }

// Whether its ops are the same at every launch, as long as memory is laid out the same.
bool IsRepeatable(Type type) {
  return type == Type::kLaunch || type == Type::kCopy || type == Type::kFill ||
         type == Type::kLibraryCall || type == Type::kCollective || type == Type::kEmpty;
}

}  // namespace

void DeviceWork::Require(bool known, const Caller& caller) {
  if (!known) parts_.remarks.Gap("{} names a graph or node whose making was not seen", caller.site);
}

void DeviceWork::ApplyGraphCall(const Caller& caller, const log::Record& record) {
  if (record.header.type == Type::kGraphEdge) {
    return Require(graphs_.Apply(record.As<log::GraphEdge>()), caller);
  }
  if (record.header.type == Type::kCapture) {
    const Stream& stream = parts_.tasks.StreamOf(record, record.As<log::Capture>().stream);
    return Require(graphs_.ApplyCapture(stream, record), caller);
  }
  const auto call = record.As<log::Graph>();
  if (const Exec* exec = graphs_.FindExec(call.graph);
      exec && call.what == log::Graph::kDestroyExec) {
    if (exec->lowered != GraphId{}) parts_.out.Release(exec->lowered);
    if (exec->last_launch != EventId{}) parts_.out.Release(exec->last_launch);
  }
  if (call.what == log::Graph::kInstantiate && (call.flags & log::Graph::kDeviceLaunch)) {  // G13
    parts_.remarks.Gap("the device may launch the graph of {}, which no host call shows",
                       caller.site);
  }
  Require(graphs_.Apply(call), caller);
}

bool DeviceWork::IsForkOrJoin(const Stream& stream, const Work& work) {
  if (work.type() == Type::kEventRecord) {
    const auto record = work.records[0].As<log::EventRecord>();
    graphs_.ForgetEvent(record.event);
    return !record.external && graphs_.CaptureRecord(stream, record.event);
  }
  if (work.type() != Type::kEventWait) return false;
  const auto wait = work.records[0].As<log::EventWait>();
  return !wait.external && graphs_.CaptureWait(stream, wait.event);
}

void DeviceWork::ReservePageable(const Work& work) {
  if (work.type() != Type::kCopy) return;
  for (const log::Record& record : work.records) parts_.pageable.Reserve(record.As<log::Copy>());
}

void DeviceWork::Submit(const Caller& caller, Work work) {
  const log::Record first = work.records.front();
  if (TargetOf(first).how != log::Target::kStream) {
    ReservePageable(work);
    return Require(graphs_.Place(std::move(work)), caller);
  }
  if (work.type() == Type::kCopy && (first.As<log::Copy>().flags & log::Copy::kBatched)) {
    batches_[caller.thread].push_back(first);
    if (!(first.As<log::Copy>().flags & log::Copy::kLastOfBatch)) return;
    work.records = std::exchange(batches_[caller.thread], {});
  }
  Stream& stream = parts_.tasks.StreamOf(first, TargetOf(first).handle);
  std::vector<Stream*> others;
  for (size_t i = 1; i < work.records.size(); ++i) {
    AddOnce(others, parts_.tasks.StreamOf(work.records[i], TargetOf(work.records[i]).handle),
            stream);
  }
  if (IsForkOrJoin(stream, work)) return;
  if (!graphs_.IsCapturing(stream)) return Enqueue(caller, work, stream, others);
  ReservePageable(work);
  Require(graphs_.Capture(stream, std::move(work), others), caller);  // G1
}

void DeviceWork::Enqueue(const Caller& caller, const Work& work, Stream& stream,
                         const std::vector<Stream*>& others) {
  const log::Record& record = work.records.front();
  switch (work.type()) {
    case Type::kLaunch:
      return EnqueueKernel(caller, work, stream);
    case Type::kCopy:
      if (record.As<log::Copy>().flags & log::Copy::kBatched)
        return EnqueueBatch(caller, work, stream);
      [[fallthrough]];
    case Type::kFill:
      return EnqueueTransfer(caller, work, stream);
    case Type::kGraphLaunch:
      return EnqueueGraph(caller, work, stream);
    case Type::kEventWait:
      return parts_.events.WaitInStream(caller, stream, record.As<log::EventWait>().event,
                                        parts_.tasks.in_window());
    default:
      break;
  }
  Task task = parts_.tasks.Lower(caller, work, stream.context->device, false);
  if (work.type() == Type::kCollective) {
    return parts_.collectives.Enqueue(caller, work, std::move(task), stream, others);
  }
  parts_.streams.Add(caller, stream, std::move(task));
  if (work.type() == Type::kLibraryCall &&
      (record.As<log::LibraryCall>().flags & log::LibraryCall::kHostResult)) {  // B5
    parts_.streams.Synchronize(caller, stream);
  }
}

void DeviceWork::EnqueueKernel(const Caller& caller, const Work& work, Stream& stream) {
  const auto launch = work.records[0].As<log::Launch>();
  const bool overlaps =
      launch.flags & (log::Launch::kProgrammatic | log::Launch::kAnyOrder);  // P1, H8
  parts_.streams.Prepare(caller, stream);
  const bool starts_early = Streams::HasDependency(stream, overlaps);
  parts_.streams.Add(caller, stream,
                     parts_.tasks.Lower(caller, work, stream.context->device, starts_early),
                     overlaps);
  for (const uint64_t event : {launch.programmatic_event, launch.launch_completion_event}) {
    if (event == 0) continue;
    graphs_.ForgetEvent(event);
    parts_.events.RecordTrigger(caller, stream, event, event == launch.programmatic_event);
  }
}

std::vector<Stream*> DeviceWork::OtherEnds(const log::Record& record, const Stream& stream) {
  const auto copy = record.As<log::Copy>();
  std::vector<Stream*> ends;
  if (copy.flags & log::Copy::kPeer) {
    AddOnce(ends, parts_.tasks.LegacyStreamOf(record, copy.to_device), stream);
    if (record.header.vendor == log::Vendor::kHip) return ends;  // H7
    AddOnce(ends, parts_.tasks.LegacyStreamOf(record, copy.from_device), stream);
    AddOnce(ends, stream.context->streams.front(), stream);
    return ends;
  }
  for (const uint64_t address : {copy.to.address, copy.from.address}) {
    const Allocation* end = parts_.memory.space.At(address);
    if (end == nullptr || !end->device || end->device == stream.context->device) continue;
    AddOnce(ends, parts_.streams.ContextOf(record.header.vendor, *end->device, 0).streams.front(),
            stream);
  }
  return ends;
}

void DeviceWork::EnqueueTransfer(const Caller& caller, const Work& work, Stream& stream) {
  const log::Record& record = work.records.front();
  const bool is_hip = record.header.vendor == log::Vendor::kHip;
  if (is_hip && Transfers::IsEmpty(record)) return;  // H6
  Streams& streams = parts_.streams;
  const HostWaits waits = parts_.transfers.WaitsOf(record, stream.context->sync_memops);
  std::vector<Stream*> ends;
  std::vector<Stream*> non_blocking;  // C12 speaks of all the work of each device.
  if (waits.between_devices != Order::kNone) ends = OtherEnds(record, stream);
  if (waits.between_devices == Order::kPromised) {
    std::vector<Stream*> all = ends;
    all.push_back(&stream);
    for (Stream* end : all) {
      for (Stream* other : Streams::Of(*end->context)) {
        if (other->kind == Stream::Kind::kNonBlocking) AddOnce(non_blocking, *other, stream);
      }
    }
  }
  streams.Prepare(caller, stream);
  if (!is_hip) {
    for (Stream* end : ends) streams.Prepare(caller, *end);
    streams.Join(caller, stream, ends, waits.between_devices);
    streams.Join(caller, stream, non_blocking, Order::kPromised);
  }
  if (waits.before != Order::kNone) streams.Synchronize(caller, stream, waits.before);
  streams.Add(caller, stream, parts_.tasks.Lower(caller, work, stream.context->device, false));
  for (Stream* end : ends) streams.Join(caller, *end, {&stream}, waits.between_devices);
  for (Stream* other : non_blocking) streams.Join(caller, *other, {&stream}, Order::kPromised);
  if (waits.after != Order::kNone) streams.Synchronize(caller, stream, waits.after);
  if (work.type() == Type::kCopy && parts_.tasks.in_window()) {
    parts_.pageable.UseDuringCall(caller, record.As<log::Copy>());
  }
}

// Its copies are unordered among themselves, as the ops of a graph without edges are (C10).
void DeviceWork::EnqueueBatch(const Caller& caller, const Work& work, Stream& stream) {
  std::vector<Op> copies;
  Op launch = {.labels = work.labels};
  Order wait = Order::kNone;
  for (const log::Record& record : work.records) {
    Task task = parts_.tasks.Lower(caller, {{record}, work.labels}, stream.context->device, false);
    if (const auto copy = record.As<log::Copy>(); ReadsLate(copy) && parts_.tasks.in_window()) {
      parts_.pageable.Reserve(copy);
      parts_.pageable.ReadLate(copy, task.early ? *task.early : task.ops.front());
    }
    copies.push_back(std::move(task.ops.front()));
    if (parts_.transfers.WaitsOf(record, false).after != Order::kNone) wait = Order::kIncidental;
    if (!task.early) continue;
    if (record.As<log::Copy>().flags & log::Copy::kSourceDuringCall) {
      parts_.threads.Add(caller, *std::move(task.early));
      continue;
    }
    task.early->issuer = caller.queue;
    task.early->id = launch.after.emplace_back(parts_.out.NewOpId());
    parts_.out.Add(*task.early);
    parts_.out.Release(task.early->id);
  }
  const GraphId batch = parts_.out.AddGraph("(a batch of copies)", copies);
  launch.action = capture::Launch{batch};
  parts_.streams.Add(caller, stream, std::move(launch));
  parts_.out.Release(batch);
  if (wait != Order::kNone) parts_.streams.Synchronize(caller, stream, wait);
  if (!parts_.tasks.in_window()) return;
  for (const log::Record& record : work.records) {
    const auto copy = record.As<log::Copy>();
    parts_.pageable.UseDuringCall(caller, copy, ReadsLate(copy));
  }
}

Task DeviceWork::LowerNode(const Caller& caller, const Work& work, uint32_t device,
                           bool starts_early) {
  Task task = parts_.tasks.Lower(caller, work, device, starts_early);
  if (work.type() == Type::kCopy && parts_.tasks.in_window()) {
    const auto copy = work.records.front().As<log::Copy>();
    parts_.pageable.ReadLate(copy, task.ops.front());
    parts_.pageable.WriteLate(copy, task.ops.front());
  }
  return task;
}

void DeviceWork::LowerExec(const Caller& caller, Exec& exec, uint32_t device) {
  Memory& memory = parts_.memory;
  if (exec.reusable && exec.reusable->memory_version == memory.space.version() &&
      exec.reusable->in_window == parts_.tasks.in_window()) {
    exec.reusable->journal.written.ForEach(
        kEverywhere, [&](Range range, bool) { memory.contents.ForgetValues(range); });
    return;
  }
  Exec::Reusable reusable = {memory.space.version(), parts_.tasks.in_window()};
  bool repeatable = true;
  memory.contents.KeepJournal(&reusable.journal);
  std::vector<Op> ops = Expand(*exec.graph, [&](const Work& work, bool starts_early) {
    repeatable &= IsRepeatable(work.type());
    return LowerNode(caller, work, device, starts_early);
  });
  memory.contents.KeepJournal(nullptr);
  for (Op& op : ops) op.labels.step.reset();  // They take their launch's.
  if (exec.lowered != GraphId{}) parts_.out.Release(exec.lowered);
  exec.lowered = parts_.out.AddGraph(std::to_string(exec.number), ops);
  exec.reusable.reset();
  if (repeatable && !reusable.journal.used_known_bytes) exec.reusable = std::move(reusable);
}

void DeviceWork::EnqueueGraph(const Caller& caller, const Work& work, Stream& stream) {
  Exec* exec = graphs_.FindExec(work.records[0].As<log::GraphLaunch>().graph);
  if (exec == nullptr) return Require(false, caller);
  LowerExec(caller, *exec, stream.context->device);
  // A launch follows every earlier one of its exec, on whatever stream (G6).
  if (exec->last_launch == EventId{}) {
    exec->last_launch = parts_.out.NewEvent();
  } else if (exec->last_queue != stream.queue) {
    parts_.streams.Add(caller, stream, Op{.action = capture::WaitEvent{exec->last_launch}});
  }
  parts_.streams.Add(
      caller, stream,
      Op{.action = capture::Launch{exec->lowered}, .labels = {.step = work.labels.step}});
  parts_.streams.Add(caller, stream, Op{.action = capture::RecordEvent{exec->last_launch}});
  exec->last_queue = stream.queue;
}

}  // namespace racecheck::lower
