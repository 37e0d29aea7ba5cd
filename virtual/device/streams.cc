#include "virtual/device/streams.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "virtual/device/order/pacer.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

constinit std::uint64_t enqueued_work = 0;
constinit std::uint64_t known_work = 0;  // The program may know that all up to this is done.

void RequireFinished(Frontier& frontier) {
  if (Executor::Finished(frontier)) return;
  const Frontier asked = frontier;
  Unlocked([&] { Urge(asked); });
  Fail(kNotReady);
}

Position& PositionToWaitFor(Stream& stream) {
  RequireUncaptured(stream.position);
  RequireUsable(stream);
  BeginWork(stream);
  return stream.position;
}

Position& PositionToWaitFor(Event& event) {
  RequireUncaptured(event.position, kCapturedEvent);
  return event.position;
}

// Work that a seed holds back must not change the answer to a query. The lock is dropped meanwhile,
// so the position is looked up again.
template <typename Object>
Position& CaughtUp(Object& (*find)(Handle), Handle handle) {
  CatchUp(PositionToWaitFor(find(handle)).pending);
  return PositionToWaitFor(find(handle));
}

// A device that was always ready would hide what a program does when it is not, and would turn an
// ignored query into a wait. So the first query of work that nothing has waited for says "not
// ready". A framework's allocator asks in every op whether it can reuse a block, and each success
// orders the host by luck. It never spins, so it is kept waiting until much more work has come.
template <typename Object>
void Query(Object& (*find)(Handle), Handle handle) {
  constexpr std::uint64_t kLagForAllocators = 1024;
  static const char* const queries = std::getenv("RACECHECK_VIRTUAL_QUERIES");
  Position& position = PositionToWaitFor(find(handle));
  const bool is_repeated =
      std::exchange(position.last_queried, position.last_work) == position.last_work;
  const bool is_due =
      IsInOperation() ? enqueued_work - position.last_work > kLagForAllocators : is_repeated;
  Require(is_due || position.last_work <= known_work ||
              (queries != nullptr && std::string_view(queries) == "ready"),
          kNotReady);
  Position& caught_up = CaughtUp(find, handle);
  RequireFinished(caught_up.pending);
  MakeKnown(caught_up);
}

}  // namespace

Stream& FindStream(Handle stream, Context* context) {
  if (stream > log::kPerThreadStream) return Find<Stream>(stream, kInvalidHandle);
  if (context == nullptr) context = &CurrentContext();
  Thread& thread = CurrentThread();
  const bool is_own = stream == 0 ? thread.zero_is_own_stream : stream == log::kPerThreadStream;
  if (!is_own) return Find<Stream>(context->legacy_stream);
  Handle& own = thread.streams[context];
  if (own == 0) {
    auto& made = Create<Stream>();
    made.kind = Stream::Kind::kPerThread;
    made.context = context;
    own = made.handle;
  }
  return Find<Stream>(own);
}

Event& FindEvent(Handle event) { return Find<Event>(event, kInvalidHandle); }

Frontier& BeginWork(Stream& stream) {
  Position& position = stream.position;
  const Context& context = *stream.context;
  if (stream.is_legacy()) {
    TheExecutor().Merge(position.pending, context.blocking_work);
    position.last_work = std::max(position.last_work, context.last_blocking_work);
  } else if (stream.is_blocking()) {
    TheExecutor().Merge(position.pending, Find<Stream>(context.legacy_stream).position.pending);
  }
  return position.pending;
}

void NumberWork(Position& position) { position.last_work = ++enqueued_work; }

void EndWork(Stream& stream) {
  Context& context = *stream.context;
  NumberWork(stream.position);
  TheExecutor().Merge(context.all_work, stream.position.pending);
  if (!stream.is_blocking()) return;
  TheExecutor().Merge(context.blocking_work, stream.position.pending);
  context.last_blocking_work = enqueued_work;
}

void Record(Event& event, const Position& position, api::EdgeData::Port port) {
  if ((event.flags & kEventInterprocess) != 0 || event.imported)
    ThePacer().Export(position.pending);
  event.position = position;
  event.position.last_queried = 0;
  event.recorded_ns = std::chrono::steady_clock::now().time_since_epoch().count();
  for (Edge& tip : event.position.tips) {
    if (port != api::EdgeData::kEnd) tip.data.from_port = port;
  }
}

void MakeKnown(const Position& position) { known_work = std::max(known_work, position.last_work); }

void Await(Frontier frontier) {
  known_work = enqueued_work;
  Thread& thread = CurrentThread();
  thread.has_waited = true;
  if (Executor::Finished(frontier) && !ThePacer().IsHolding()) return;
  Unlocked([&] { Wait(thread, frontier); });
}

void CatchUp(Frontier frontier) {
  if (!ThePacer().IsHolding() || Executor::Finished(frontier)) return;
  Unlocked([&] { ThePacer().CatchUp(frontier); });
}

void AwaitLater(const Frontier& frontier) {
  known_work = enqueued_work;
  CurrentThread().has_waited = true;
  TheExecutor().Merge(CurrentThread().awaited, frontier);
}

void Synchronize(Context& context) {
  RequireNoCapture(context);
  Await(context.all_work);
}

void CreateStream(Handle* stream, unsigned flags, int priority) {
  Require(stream != nullptr && flags <= kStreamNonBlocking);
  Context& context = CurrentContext();
  auto& made = Create<Stream>();
  made.context = &context;
  made.flags = flags;
  made.priority =
      std::clamp(priority, ThePlatform().greatest_priority, ThePlatform().least_priority);
  *stream = made.handle;
}

void DestroyStream(Handle stream) {
  AbandonCapture(Find<Stream>(stream, kInvalidHandle));
  All<Stream>().erase(stream);
}

void GetStreamFlags(Handle stream, unsigned* flags) { Given(flags) = FindStream(stream).flags; }
void GetStreamPriority(Handle stream, int* priority) {
  Given(priority) = FindStream(stream).priority;
}
void GetStreamId(Handle stream, Handle* id) { Given(id) = FindStream(stream).handle; }

void GetStreamDevice(Handle stream, int* device) {
  Given(device) = FindStream(stream).context->device->ordinal;
}

void SynchronizeStream(Handle stream) { Await(PositionToWaitFor(FindStream(stream)).pending); }
void QueryStream(Handle stream) {
  Query(+[](Handle handle) -> Stream& { return FindStream(handle); }, stream);
}

void CreateEvent(Handle* event, unsigned flags) {
  Require(event != nullptr &&
          ((flags & kEventInterprocess) == 0 || (flags & kEventDisableTiming) != 0));
  Context& context = CurrentContext();
  auto& made = Create<Event>();
  made.context = &context;
  made.flags = flags;
  *event = made.handle;
}

void DestroyEvent(Handle event) { Require(All<Event>().erase(event) != 0, kInvalidHandle); }
void SynchronizeEvent(Handle event) { Await(PositionToWaitFor(FindEvent(event)).pending); }
void QueryEvent(Handle event) { Query(FindEvent, event); }

void GetElapsedTime(float* milliseconds, Handle start, Handle end) {
  for (const Handle event : {start, end}) CatchUp(FindEvent(event).position.pending);
  for (Event* event : {&FindEvent(start), &FindEvent(end)}) {
    Position& position = PositionToWaitFor(*event);
    Require(event->recorded_ns != 0 && (event->flags & kEventDisableTiming) == 0, kInvalidHandle);
    RequireFinished(position.pending);
    MakeKnown(position);
  }
  Given(milliseconds) =
      static_cast<float>(FindEvent(end).recorded_ns - FindEvent(start).recorded_ns) / 1e6F;
}

}  // namespace racecheck::virtual_gpu
