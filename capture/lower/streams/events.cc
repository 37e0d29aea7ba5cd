#include "capture/lower/streams/events.h"

#include <utility>

#include "capture/log/records.h"

namespace racecheck::lower {

Events::Event& Events::Get(uint64_t handle) {
  Event& event = events_[handle];
  if (event.id == EventId{}) event.id = out_.NewEvent();
  return event;
}

void Events::Create(uint64_t handle, bool fences_system) {
  Destroy(handle);
  Get(handle).fences_system = fences_system;
}

void Events::Destroy(uint64_t handle) {
  const auto entry = events_.extract(handle);
  if (!entry.empty()) out_.Release(entry.mapped().id);
}

void Events::Share(const Caller& caller, const log::Record& record) {
  const auto share = record.As<log::Share>();
  SharedEvent& shared = shared_[std::string(record.tail)];
  if (shared.key.empty() && share.imported) {
    remarks_.Gap("{} opens an event of a process that was not traced", caller.site);
  }
  if (shared.key.empty()) shared.key = keys_.New("event");
  if (share.imported) Create(share.handle, true);
  Event& event = Get(share.handle);
  if (std::exchange(event.shared, &shared) != nullptr || !event.recorded) return;
  AddPair(caller, {.action = capture::WaitEvent{event.id}},
          {.action = capture::Signal{shared.key, ++shared.round}});
}

void Events::AddPair(const Caller& caller, Op first, Op second) {
  first.id = second.after.emplace_back(out_.NewOpId());
  for (Op* op : {&first, &second}) {
    op->site = caller.site;
    op->issuer = caller.queue;
    out_.Add(*op);
  }
  out_.Release(first.id);
}

void Events::RecordContext(const Caller& caller, Context& context, uint64_t handle) {
  Op all;
  for (const Stream& stream : context.streams) {
    if (stream.queue != QueueId{}) all.join.push_back(stream.queue);
  }
  AddPair(caller, std::move(all), Record(caller, handle));
}

Op Events::Record(const Caller& caller, uint64_t handle) {
  Event& event = Get(handle);
  event.recorded = streams_.threads().Now(caller.thread);
  event.completion = {};
  if (event.shared == nullptr)
    return {.site = caller.site, .action = capture::RecordEvent{event.id}};
  return {.site = caller.site, .action = capture::Signal{event.shared->key, ++event.shared->round}};
}

std::optional<Op> Events::Wait(const Caller& caller, uint64_t handle, bool warns) {
  const Event& event = Get(handle);
  if (event.shared != nullptr && event.shared->round != 0) {
    return Op{.site = caller.site,
              .action = capture::Await{event.shared->key, event.shared->round}};
  }
  if (!event.recorded && !warns) return std::nullopt;
  // In another schedule, this call might come before another thread's record (S13).
  return Op{
      .site = caller.site,
      .action = capture::WaitEvent{event.id},
      .incidental = event.recorded && !streams_.threads().Follows(caller.thread, *event.recorded)};
}

void Events::RecordTrigger(const Caller& caller, Stream& stream, uint64_t handle,
                           bool programmatic) {
  Event& event = Get(handle);
  event.recorded = streams_.threads().Now(caller.thread);
  streams_.RecordTrigger(caller, stream, event.id);
  event.completion = programmatic ? out_.NewEvent() : EventId{};
  if (!programmatic) return;
  out_.Add({.site = caller.site,
            .issuer = caller.queue,
            .action = capture::RecordEvent{event.completion},
            .after = {stream.last}});
}

void Events::WaitInStream(const Caller& caller, Stream& stream, uint64_t handle) {
  streams_.Prepare(caller, stream);
  if (std::optional<Op> op = Wait(caller, handle, annotations_.in_window()))
    streams_.Add(caller, stream, *std::move(op));
  const EventId completion = Get(handle).completion;
  if (completion != EventId{}) stream.dependencies.push_back(completion);
}

void Events::Synchronize(const Caller& caller, uint64_t handle) {
  // A loop's first pass commonly synchronizes on an event that only later passes have recorded.
  std::optional<Op> op = Wait(caller, handle, /*warns=*/false);
  if (!op) return;
  op->incidental |= !Get(handle).fences_system;  // H9
  streams_.threads().Add(caller, *std::move(op));
}

}  // namespace racecheck::lower
