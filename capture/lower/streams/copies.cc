#include "capture/lower/streams/copies.h"

#include <utility>

namespace racecheck::lower {
namespace {

// Of a copy in a batch.
bool ReadsLate(const log::Copy& copy) { return !(copy.flags & log::Copy::kSourceDuringCall); }

}  // namespace

std::vector<Stream*> Copies::OtherEnds(const log::Record& record, const Stream& stream) {
  const auto copy = record.As<log::Copy>();
  std::vector<Stream*> ends;
  const auto add_legacy_of = [&](uint32_t device) {
    AddOnce(ends, streams_.ContextOf(record.header.vendor, device, 0).streams.front(), stream);
  };
  if (copy.flags & log::Copy::kPeer) {
    add_legacy_of(streams_.devices().NumberOf(copy.to_device));
    if (record.header.vendor == log::Vendor::kHip) return ends;  // H7
    add_legacy_of(streams_.devices().NumberOf(copy.from_device));
    AddOnce(ends, stream.context->streams.front(), stream);
    return ends;
  }
  for (const uint64_t address : {copy.to.address, copy.from.address}) {
    const Allocation* end = space_.At(address);
    if (end && end->device && end->device != stream.context->device) add_legacy_of(*end->device);
  }
  return ends;
}

void Copies::Enqueue(const Caller& caller, const Work& work, Stream& stream) {
  const log::Record& record = work.records.front();
  const bool is_hip = record.header.vendor == log::Vendor::kHip;
  if (is_hip && Transfers::IsEmpty(record)) return;  // H6
  const HostWaits waits = transfers_.WaitsOf(record, stream.context->sync_memops);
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
  streams_.Prepare(caller, stream);
  if (!is_hip) {
    for (Stream* end : ends) streams_.Prepare(caller, *end);
    streams_.Join(caller, stream, ends, waits.between_devices);
    streams_.Join(caller, stream, non_blocking, Order::kPromised);
  }
  if (waits.before != Order::kNone) streams_.Synchronize(caller, stream, waits.before);
  streams_.Add(caller, stream, make_task_(caller, work, stream.context->device, false));
  for (Stream* end : ends) streams_.Join(caller, *end, {&stream}, waits.between_devices);
  for (Stream* other : non_blocking) streams_.Join(caller, *other, {&stream}, Order::kPromised);
  if (waits.after != Order::kNone) streams_.Synchronize(caller, stream, waits.after);
  if (work.type() == log::Type::kCopy) pageable_.UseDuringCall(caller, record.As<log::Copy>());
}

// Its copies are unordered among themselves, as the ops of a graph without edges are (C10).
void Copies::EnqueueBatch(const Caller& caller, const Work& work, Stream& stream) {
  std::vector<Op> copies;
  Op launch = {.labels = work.labels};
  Order wait = Order::kNone;
  for (const log::Record& record : work.records) {
    Task task = make_task_(caller, {{record}, work.labels}, stream.context->device, false);
    if (const auto copy = record.As<log::Copy>(); ReadsLate(copy)) {
      pageable_.Reserve({{record}});
      pageable_.ReadLate(copy, task.early ? *task.early : task.ops.front());
    }
    copies.push_back(std::move(task.ops.front()));
    if (transfers_.WaitsOf(record, false).after != Order::kNone) wait = Order::kIncidental;
    if (!task.early) continue;
    if (record.As<log::Copy>().flags & log::Copy::kSourceDuringCall) {
      streams_.threads().Add(caller, *std::move(task.early));
      continue;
    }
    task.early->issuer = caller.queue;
    task.early->id = launch.after.emplace_back(out_.NewOpId());
    out_.Add(*task.early);
    out_.Release(task.early->id);
  }
  const GraphId batch = out_.AddGraph("(a batch of copies)", copies);
  launch.action = capture::Launch{batch};
  streams_.Add(caller, stream, std::move(launch));
  out_.Release(batch);
  if (wait != Order::kNone) streams_.Synchronize(caller, stream, wait);
  for (const log::Record& record : work.records) {
    const auto copy = record.As<log::Copy>();
    pageable_.UseDuringCall(caller, copy, ReadsLate(copy));
  }
}

}  // namespace racecheck::lower
