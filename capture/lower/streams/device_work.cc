#include "capture/lower/streams/device_work.h"

#include <utility>

namespace racecheck::lower {

using log::Type;

void DeviceWork::Require(bool known, const Caller& caller) {
  if (!known) remarks_.Gap("{} names a graph or node whose making was not seen", caller.site);
}

void DeviceWork::ApplyGraphCall(const Caller& caller, const log::Record& record) {
  if (record.header.type == Type::kGraphEdge) {
    return Require(graphs_.Apply(record.As<log::GraphEdge>()), caller);
  }
  if (record.header.type == Type::kCapture) {
    const Stream& stream = streams_.Of(record, record.As<log::Capture>().stream);
    return Require(graphs_.ApplyCapture(stream, record), caller);
  }
  const auto call = record.As<log::Graph>();
  const Exec* exec = graphs_.FindExec(call.graph);
  if (exec != nullptr && call.what == log::Graph::kDestroyExec) launches_.Release(*exec);
  if (call.what == log::Graph::kInstantiate && (call.flags & log::Graph::kDeviceLaunch)) {  // G13
    remarks_.Gap("the device may launch the graph of {}, which no host call shows", caller.site);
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

void DeviceWork::Submit(const Caller& caller, Work work) {
  const log::Record first = work.records.front();
  if (TargetOf(first).how != log::Target::kStream) {
    return Require(graphs_.AddOrSetNode(std::move(work)), caller);
  }
  if (work.type() == Type::kCopy && (first.As<log::Copy>().flags & log::Copy::kBatched)) {
    batches_[caller.thread].push_back(first);
    if (!(first.As<log::Copy>().flags & log::Copy::kLastOfBatch)) return;
    work.records = std::exchange(batches_[caller.thread], {});
  }
  Stream& stream = streams_.Of(first, TargetOf(first).handle);
  std::vector<Stream*> others;
  for (size_t i = 1; i < work.records.size(); ++i) {
    AddOnce(others, streams_.Of(work.records[i], TargetOf(work.records[i]).handle), stream);
  }
  if (IsForkOrJoin(stream, work)) return;
  if (!graphs_.IsCapturing(stream)) return Enqueue(caller, work, stream, others);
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
        return copies_.EnqueueBatch(caller, work, stream);
      [[fallthrough]];
    case Type::kFill:
      return copies_.Enqueue(caller, work, stream);
    case Type::kGraphLaunch:
      if (Exec* exec = graphs_.FindExec(record.As<log::GraphLaunch>().graph)) {
        return launches_.Enqueue(caller, work, *exec, stream);
      }
      return Require(false, caller);
    case Type::kEventWait:
      return events_.WaitInStream(caller, stream, record.As<log::EventWait>().event);
    default:
      break;
  }
  Task task = make_task_(caller, work, stream.context->device, false);
  if (work.type() == Type::kCollective) {
    return collectives_.Enqueue(caller, work, std::move(task), stream, others);
  }
  streams_.Add(caller, stream, std::move(task));
  if (work.type() == Type::kLibraryCall &&
      (record.As<log::LibraryCall>().flags & log::LibraryCall::kHostResult)) {  // B5
    streams_.Synchronize(caller, stream);
  }
}

void DeviceWork::EnqueueKernel(const Caller& caller, const Work& work, Stream& stream) {
  const auto launch = work.records[0].As<log::Launch>();
  const bool overlaps =
      launch.flags & (log::Launch::kProgrammatic | log::Launch::kAnyOrder);  // P1, H8
  streams_.Prepare(caller, stream);
  const bool starts_early = Streams::HasDependency(stream, overlaps);
  streams_.Add(caller, stream, make_task_(caller, work, stream.context->device, starts_early),
               overlaps);
  for (const uint64_t event : {launch.programmatic_event, launch.launch_completion_event}) {
    if (event == 0) continue;
    graphs_.ForgetEvent(event);
    events_.RecordTrigger(caller, stream, event, event == launch.programmatic_event);
  }
}

}  // namespace racecheck::lower
