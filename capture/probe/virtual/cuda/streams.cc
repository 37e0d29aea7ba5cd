// Streams and events, and the calls that wait for them.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string_view>

#include "capture/probe/virtual/cuda/work.h"

namespace racecheck::virtual_cuda {
namespace {

// Work is numbered as it is enqueued. The program may know that all up to `finished_work` is done.
constinit std::uint64_t enqueued_work = 0;
constinit std::uint64_t finished_work = 0;

// A device that was always ready would hide what a program does when it is not, and would turn an
// ignored query into a wait. So the first query of work that nothing has waited for says "not
// ready".
void RequireReady(Position& position) {
  static const char* const queries = std::getenv("RACECHECK_VIRTUAL_QUERIES");
  const bool may_know = position.last_work <= finished_work ||
                        position.last_queried == position.last_work ||
                        (queries != nullptr && std::string_view(queries) == "ready");
  position.last_queried = position.last_work;
  Require(may_know && TheExecutor().Finished(position.pending), cudaErrorNotReady);
  finished_work = std::max(finished_work, position.last_work);
}

void AwaitAndLog(Frontier frontier, log::Synchronize record) {
  if (!TheExecutor().Finished(frontier)) {
    Log(log::Synchronize{record.handle, record.what, /*entering=*/1});
  }
  Await(std::move(frontier));
  Log(record);
}

void StreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int priority) {
  Require(handle != nullptr && (flags & ~cudaStreamNonBlocking) == 0);
  auto& stream = Create<Stream>();
  stream.logged = stream.handle;
  stream.context = &CurrentContext();
  stream.flags = flags;
  stream.priority = std::clamp(priority, -5, 0);
  Log(log::Stream{.stream = stream.handle, .non_blocking = flags});
  *handle = As<cudaStream_t>(stream.handle);
}

void StreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  StreamCreateWithPriority(stream, flags, 0);
}

void StreamCreate(cudaStream_t* stream) { StreamCreateWithPriority(stream, 0, 0); }

void StreamDestroy(cudaStream_t handle) {
  AbandonCapture(Find<Stream>(handle, cudaErrorInvalidResourceHandle));
  Log(log::Stream{.stream = Word(handle), .what = log::Stream::kDestroy});
  All<Stream>().erase(Word(handle));
}

void StreamGetFlags(cudaStream_t stream, unsigned* flags) {
  Given(flags) = FindStream(stream).flags;
}

void StreamGetPriority(cudaStream_t stream, int* priority) {
  Given(priority) = FindStream(stream).priority;
}

void StreamGetId(cudaStream_t stream, std::uint64_t* id) { Given(id) = FindStream(stream).handle; }

void StreamGetDevice(cudaStream_t stream, int* device) {
  Given(device) = FindStream(stream).context->device->ordinal;
}

void StreamGetAttribute(cudaStream_t handle, cudaStreamAttrID id, cudaStreamAttrValue* value) {
  Stream& stream = FindStream(handle);
  Given(value) = stream.attributes[id];
  if (id == cudaLaunchAttributePriority) value->priority = stream.priority;
}

void StreamSetAttribute(cudaStream_t stream, cudaStreamAttrID id,
                        const cudaStreamAttrValue* value) {
  FindStream(stream).attributes[id] = Given(value);
}

void StreamCopyAttributes(cudaStream_t to, cudaStream_t from) {
  FindStream(to).attributes = FindStream(from).attributes;
}

Stream& StreamToWaitFor(cudaStream_t handle) {
  Stream& stream = FindStream(handle);
  RequireUncaptured(stream.position);
  RequireUsable(stream);
  BeginWork(stream);
  return stream;
}

void StreamSynchronize(cudaStream_t handle) {
  const Stream& stream = StreamToWaitFor(handle);
  AwaitAndLog(stream.position.pending, {stream.logged, log::Synchronize::kStream});
}

void StreamQuery(cudaStream_t handle) {
  Stream& stream = StreamToWaitFor(handle);
  RequireReady(stream.position);
  Log(log::Synchronize{stream.logged, log::Synchronize::kStream});
}

void StreamWaitEvent(cudaStream_t handle, cudaEvent_t waited, unsigned flags) {
  Require((flags & ~cudaEventWaitExternal) == 0);
  Stream& stream = FindStream(handle);
  const Event& event = FindEvent(waited);
  RequireUsable(stream);
  const log::EventWait wait{.target = {stream.logged}, .event = event.handle, .external = flags};
  if (flags != 0) Require(stream.position.capture != nullptr, cudaErrorIllegalState);
  if (flags == 0 && WaitInCapture(stream, event)) return Log(wait);
  Submit(stream, wait);
}

void LaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  Require(function != nullptr);
  const log::HostFunction record{.id = probe::NewId(),
                                 .function = reinterpret_cast<std::uintptr_t>(function)};
  Submit(FindStream(stream),
         HostWork{.record = record, .function = function, .argument = argument});
}

void StreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* argument,
                       unsigned flags) {
  Require(callback != nullptr && flags == 0);
  RequireUncaptured(FindStream(stream).position);
  const log::HostFunction record{.id = probe::NewId(),
                                 .function = reinterpret_cast<std::uintptr_t>(callback)};
  Submit(FindStream(stream), HostWork{record, nullptr, callback, stream, argument});
}

void EventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  constexpr unsigned kKnown =
      cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess;
  Require(event != nullptr && (flags & ~kKnown) == 0);
  Require((flags & cudaEventInterprocess) == 0 || (flags & cudaEventDisableTiming) != 0);
  *event = As<cudaEvent_t>(CreateEvent(flags).handle);
  Log(log::Event{Word(*event)});
}

void EventCreate(cudaEvent_t* event) { EventCreateWithFlags(event, 0); }

void EventDestroy(cudaEvent_t event) {
  Log(log::Event{FindEvent(event).handle, log::Event::kDestroy});
  All<Event>().erase(Word(event));
}

void EventRecordWithFlags(cudaEvent_t recorded, cudaStream_t handle, unsigned flags) {
  Require((flags & ~cudaEventRecordExternal) == 0);
  Stream& stream = FindStream(handle);
  Event& event = FindEvent(recorded);
  Require(event.context == stream.context, cudaErrorInvalidResourceHandle);
  const log::EventRecord record{{stream.logged}, event.handle, flags};
  if (flags != 0) Require(stream.position.capture != nullptr, cudaErrorIllegalState);
  if (flags != 0) return Submit(stream, record);
  // A record is no work of its own: on an idle stream it is complete at once.
  RequireUsable(stream);
  BeginWork(stream);
  Record(event, stream);
  Log(record);
}

void EventRecord(cudaEvent_t event, cudaStream_t stream) { EventRecordWithFlags(event, stream, 0); }

Event& EventToWaitFor(cudaEvent_t handle) {
  Event& event = FindEvent(handle);
  RequireUncaptured(event.position, cudaErrorCapturedEvent);
  return event;
}

void EventSynchronize(cudaEvent_t event) {
  AwaitAndLog(EventToWaitFor(event).position.pending, {Word(event), log::Synchronize::kEvent});
}

void EventQuery(cudaEvent_t event) {
  RequireReady(EventToWaitFor(event).position);
  Log(log::Synchronize{Word(event), log::Synchronize::kEvent});
}

void EventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t handle : {start, end}) {
    Event& event = EventToWaitFor(handle);
    Require(event.recorded_ns != 0 && (event.flags & cudaEventDisableTiming) == 0,
            cudaErrorInvalidResourceHandle);
    Require(TheExecutor().Finished(event.position.pending), cudaErrorNotReady);
  }
  Given(milliseconds) =
      static_cast<float>(FindEvent(end).recorded_ns - FindEvent(start).recorded_ns) / 1e6F;
  for (cudaEvent_t event : {start, end}) {
    finished_work = std::max(finished_work, FindEvent(event).position.last_work);
    Log(log::Synchronize{Word(event), log::Synchronize::kEvent});
  }
}

}  // namespace

virtual_device::Executor& TheExecutor() {
  static auto* const executor = new virtual_device::Executor;
  return *executor;
}

Stream& FindStream(cudaStream_t stream, Context* context) {
  if (stream == nullptr) {
    stream = CurrentEntryPoint().per_thread_stream ? cudaStreamPerThread : cudaStreamLegacy;
  }
  if (stream != cudaStreamLegacy && stream != cudaStreamPerThread) {
    return Find<Stream>(stream, cudaErrorInvalidResourceHandle);
  }
  if (context == nullptr) context = &CurrentContext();
  if (stream == cudaStreamLegacy) return All<Stream>().at(context->legacy_stream);
  std::uint64_t& own = CurrentThread().streams[context];
  if (own == 0) {
    auto& made = Create<Stream>();
    made.logged = log::kPerThreadStream;
    made.context = context;
    own = made.handle;
  }
  return All<Stream>().at(own);
}

Event& FindEvent(cudaEvent_t event) { return Find<Event>(event, cudaErrorInvalidResourceHandle); }

Event& CreateEvent(unsigned flags) {
  auto& event = Create<Event>();
  event.context = &CurrentContext();
  event.flags = flags;
  return event;
}

Frontier& BeginWork(Stream& stream) {
  Frontier& pending = stream.position.pending;
  if (stream.logged == log::kLegacyStream) {
    TheExecutor().Merge(pending, stream.context->blocking_work);
  } else if ((stream.flags & cudaStreamNonBlocking) == 0) {
    TheExecutor().Merge(pending, All<Stream>().at(stream.context->legacy_stream).position.pending);
  }
  return pending;
}

void EndWork(Stream& stream) {
  stream.position.last_work = ++enqueued_work;
  TheExecutor().Merge(stream.context->all_work, stream.position.pending);
  if ((stream.flags & cudaStreamNonBlocking) == 0) {
    TheExecutor().Merge(stream.context->blocking_work, stream.position.pending);
  }
}

void Record(Event& event, Stream& stream, unsigned char port) {
  event.position = stream.position;
  event.position.last_queried = 0;
  event.recorded_ns = std::chrono::steady_clock::now().time_since_epoch().count();
  for (Edge& tip : event.position.tips) {
    if (port != 0) tip.data.from_port = port;
  }
}

void Await(Frontier frontier) {
  finished_work = enqueued_work;
  if (!TheExecutor().Finished(frontier)) Unlocked([&] { TheExecutor().Wait(std::move(frontier)); });
}

void Synchronize(Context& context) {
  RequireNoCapture(context);
  LogAs(context);
  AwaitAndLog(context.all_work, {.what = log::Synchronize::kDevice});
}

void DefineStreams() {
  RACECHECK_RUNTIME(StreamCreate);
  RACECHECK_RUNTIME(StreamCreateWithFlags, "cuStreamCreate");
  RACECHECK_RUNTIME(StreamCreateWithPriority, "cuStreamCreateWithPriority");
  RACECHECK_RUNTIME(StreamDestroy, "cuStreamDestroy cuStreamDestroy_v2");
  RACECHECK_RUNTIME(StreamGetFlags, "cuStreamGetFlags");
  RACECHECK_RUNTIME(StreamGetPriority, "cuStreamGetPriority");
  Define<&StreamGetId>("cudaStreamGetId cuStreamGetId");
  Define<&StreamGetDevice>("cudaStreamGetDevice cuStreamGetDevice");
  RACECHECK_RUNTIME(StreamGetAttribute, "cuStreamGetAttribute");
  RACECHECK_RUNTIME(StreamSetAttribute, "cuStreamSetAttribute");
  RACECHECK_RUNTIME(StreamCopyAttributes, "cuStreamCopyAttributes");
  RACECHECK_RUNTIME(StreamSynchronize, "cuStreamSynchronize");
  RACECHECK_RUNTIME(StreamQuery, "cuStreamQuery");
  RACECHECK_RUNTIME(StreamWaitEvent, "cuStreamWaitEvent");
  // The second version adds only a choice of how its thread waits.
  RACECHECK_RUNTIME(LaunchHostFunc, "cudaLaunchHostFunc_v2 cuLaunchHostFunc");
  RACECHECK_RUNTIME(StreamAddCallback, "cuStreamAddCallback");
  RACECHECK_RUNTIME(EventCreate);
  RACECHECK_RUNTIME(EventCreateWithFlags, "cuEventCreate");
  RACECHECK_RUNTIME(EventDestroy, "cuEventDestroy cuEventDestroy_v2");
  RACECHECK_RUNTIME(EventRecord, "cuEventRecord");
  RACECHECK_RUNTIME(EventRecordWithFlags, "cuEventRecordWithFlags");
  RACECHECK_RUNTIME(EventSynchronize, "cuEventSynchronize");
  RACECHECK_RUNTIME(EventQuery, "cuEventQuery");
  RACECHECK_RUNTIME(EventElapsedTime,
                    "cudaEventElapsedTime_v2 cuEventElapsedTime cuEventElapsedTime_v2");
}

}  // namespace racecheck::virtual_cuda
