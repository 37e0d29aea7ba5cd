#include "capture/lower/streams/stream_calls.h"

#include <string>

namespace racecheck::lower {

void StreamCalls::ApplyStream(const Caller& caller, const log::Record& record) {
  const auto call = record.As<log::Stream>();
  if (call.what == log::Stream::kName) {
    return streams_.Rename(caller, streams_.Of(record, call.stream), std::string(record.tail));
  }
  if (const Stream* old = streams_.Find(call.stream)) graphs_.LeaveCapture(*old);
  streams_.Destroy(caller, call.stream);
  if (call.what != log::Stream::kCreate) return;
  streams_.Create(streams_.ContextOf(record), call.stream,
                  call.non_blocking ? Stream::Kind::kNonBlocking : Stream::Kind::kBlocking,
                  caller.site);
}

void StreamCalls::ApplyEvent(const log::Event& call) {
  graphs_.ForgetEvent(call.event);
  if (call.what == log::Event::kDestroy) return events_.Destroy(call.event);
  events_.Create(call.event, !(call.flags & log::Event::kNoSystemFence));
}

// The thread does nothing until the call returns, so a wait that succeeds can stand at its start.
void StreamCalls::Synchronize(const Caller& caller, const log::Record& record) {
  const auto call = record.As<log::Synchronize>();
  if (streams_.threads().EndWait(caller)) return;
  if (call.entering) streams_.threads().BeginWait(caller);
  if (call.what == log::Synchronize::kEvent) return events_.Synchronize(caller, call.handle);
  if (call.what == log::Synchronize::kDevice)
    return streams_.Synchronize(caller, streams_.ContextOf(record));
  streams_.Synchronize(caller, streams_.Of(record, call.handle));
}

void StreamCalls::ApplyContext(const Caller& caller, const log::Record& record) {
  const auto call = record.As<log::Context>();
  Context& context = streams_.ContextOf(record);
  if (call.what == log::Context::kReset) {
    for (const Stream& stream : context.streams) graphs_.LeaveCapture(stream);
    streams_.Synchronize(caller, context);
    memory_.contents.ForgetValues(kEverywhere);
  } else if (call.what == log::Context::kRecordEvent) {  // E7
    events_.RecordContext(caller, context, call.handle);
  } else if (call.what == log::Context::kWaitEvent) {
    for (Stream* stream : Streams::Of(context)) {
      events_.WaitInStream(caller, *stream, call.handle);
    }
  } else if (call.handle == 0) {
    context.sync_memops = call.what == log::Context::kSyncMemops;
  } else if (Allocation* allocation = memory_.space.At(call.handle)) {
    allocation->sync_memops = call.what == log::Context::kSyncMemops;
  }
}

}  // namespace racecheck::lower
