// Streams and events, the calls that wait for them, and stream capture. See objects.h.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "virtual/device/devices.h"

namespace racecheck::virtual_gpu {

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kEventInterprocess = 4;

// A node that later work depends on.
struct Edge {
  Handle from = 0;
  api::EdgeData data;
};

struct Capture {
  enum Mode : int { kGlobal, kThreadLocal, kRelaxed };
  enum Status : int { kEnded, kActive, kInvalidated };  // As a program is told them.

  Handle id = 0;
  Handle graph = 0;
  Handle origin = 0;
  const Thread* thread = nullptr;
  int mode = kGlobal;
  Status status = kActive;
  bool made_graph = false;
  std::vector<Handle> streams;
};

// The work that a stream holds or an event has recorded.
struct Position {
  Frontier pending;
  std::uint64_t last_work = 0;  // Work is numbered as it is enqueued.
  std::uint64_t last_queried = 0;
  std::shared_ptr<Capture> capture;  // If set, only `tips` matters.
  std::vector<Edge> tips;
};

struct Stream {
  enum class Kind : std::uint8_t { kCreated, kLegacy, kPerThread };

  bool is_legacy() const { return kind == Kind::kLegacy; }
  bool is_blocking() const { return (flags & kStreamNonBlocking) == 0; }

  Handle handle = 0;
  Kind kind = Kind::kCreated;
  Context* context = nullptr;
  unsigned flags = 0;
  int priority = 0;
  Position position;
  Attributes attributes;
  // What GetCaptureInfo lends the program.
  std::vector<Handle> lent_nodes;
  std::vector<api::EdgeData> lent_data;
};

struct Event {
  Handle handle = 0;
  Context* context = nullptr;
  unsigned flags = 0;
  bool imported = false;
  std::int64_t recorded_ns = 0;  // 0: never.
  Position position;
};

// streams.cc.
// Stream 0 is what the current call means by it. A default stream is that of `context`, or else of
// the current one.
Stream& FindStream(Handle stream, Context* context = nullptr);
Event& FindEvent(Handle event);
// Call these two around adding to the stream's pending work. They apply the legacy stream's rules.
Frontier& BeginWork(Stream& stream);
void EndWork(Stream& stream);
// Counts one more piece of work, of which the program cannot yet know that it is done.
void NumberWork(Position& position);
// What recording does to the event. `port` is that of a kernel's node.
void Record(Event& event, const Position& position, api::EdgeData::Port port = api::EdgeData::kEnd);
// From now on, the program may know that the work up to this position is done.
void MakeKnown(const Position& position);
// Blocks the caller, without the lock.
void Await(Frontier frontier);
// The same, once the call has been logged.
void AwaitLater(const Frontier& frontier);
// Runs what a seed has held back of this work, without the lock.
void CatchUp(Frontier frontier);
void Synchronize(Context& context);

void CreateStream(Handle* stream, unsigned flags, int priority);
void DestroyStream(Handle stream);
void GetStreamFlags(Handle stream, unsigned* flags);
void GetStreamPriority(Handle stream, int* priority);
void GetStreamId(Handle stream, Handle* id);
void GetStreamDevice(Handle stream, int* device);
void SynchronizeStream(Handle stream);
void QueryStream(Handle stream);
void CreateEvent(Handle* event, unsigned flags);
void DestroyEvent(Handle event);
void SynchronizeEvent(Handle event);
void QueryEvent(Handle event);
void GetElapsedTime(float* milliseconds, Handle start, Handle end);

// capture.cc.
// Fails if work cannot go to `stream` now, because of a capture.
void RequireUsable(const Stream& stream);
// Fails, and invalidates the capture, if `position` is in one.
void RequireUncaptured(const Position& position, api::Error error = kStreamCaptureUnsupported);
void RequireNoCapture(const Context& context);
// For a call that the modes of stream capture restrict, such as an allocation.
void RequireSafeDuringCapture();
// What waiting does if the stream or the event is in a capture. False if neither is.
bool WaitInCapture(Stream& stream, const Event& event);
// Ends the capture that began on `stream`, if any.
void AbandonCapture(const Stream& stream);

void BeginCapture(Handle stream, int mode);
void BeginCaptureToGraph(Handle stream, Handle graph, const Handle* nodes,
                         const api::EdgeData* data, Size count, int mode);
void EndCapture(Handle stream, Handle* graph);
void IsCapturing(Handle stream, int* status);
void GetCaptureId(Handle stream, int* status, Handle* id);
void GetCaptureInfo(Handle stream, int* status, Handle* id, Handle* graph, const Handle** nodes,
                    Size* count);
void GetCaptureInfoWithData(Handle stream, int* status, Handle* id, Handle* graph,
                            const Handle** nodes, const api::EdgeData** data, Size* count);
void UpdateCapture(Handle stream, const Handle* nodes, Size count, unsigned replace);
void UpdateCaptureWithData(Handle stream, const Handle* nodes, const api::EdgeData* data,
                           Size count, unsigned replace);
void ExchangeCaptureMode(int* mode);

}  // namespace racecheck::virtual_gpu
