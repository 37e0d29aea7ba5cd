// Stream capture, and what is forbidden while it lasts.
#include <algorithm>
#include <set>
#include <utility>

#include "virtual/device/graphs.h"

namespace racecheck::virtual_gpu {
namespace {

std::vector<std::shared_ptr<Capture>>& Captures() {
  static auto* const ongoing = new std::vector<std::shared_ptr<Capture>>;
  return *ongoing;
}

[[noreturn]] void Invalidate(Capture& capture, api::Error error) {
  capture.status = Capture::kInvalidated;
  Fail(error);
}

std::vector<Stream*> StreamsOf(const Capture& capture) {
  std::vector<Stream*> streams;
  for (const Handle handle : capture.streams) {
    if (auto* stream = FindIfAny<Stream>(handle)) streams.push_back(stream);
  }
  return streams;
}

// The capture on a stream that the legacy stream of `context` would wait for.
Capture* BlockingCapture(const Context& context) {
  for (const auto& capture : Captures()) {
    for (const Stream* stream : StreamsOf(*capture)) {
      if (stream->context == &context && stream->is_blocking()) {
        return capture.get();
      }
    }
  }
  return nullptr;
}

void AddTips(std::vector<Edge>& tips, const std::vector<Edge>& more) {
  for (const Edge& edge : more) {
    if (std::ranges::count(tips, edge.from, &Edge::from) == 0) tips.push_back(edge);
  }
}

std::vector<Handle> Handles(const std::vector<Edge>& edges) {
  std::vector<Handle> handles(edges.size());
  std::ranges::transform(edges, handles.begin(), &Edge::from);
  return handles;
}

// Whether the origin follows the last work of every other stream.
bool Joined(const Capture& capture, const Stream& origin) {
  std::set<Handle> reached;
  for (std::vector<Handle> open = Handles(origin.position.tips); !open.empty();) {
    const auto node = All<Node>().find(open.back());
    open.pop_back();
    if (node == All<Node>().end() || !reached.insert(node->first).second) continue;
    for (const Edge& edge : node->second.dependencies) open.push_back(edge.from);
  }
  return std::ranges::all_of(StreamsOf(capture), [&](const Stream* stream) {
    return std::ranges::all_of(stream->position.tips,
                               [&](const Edge& tip) { return reached.contains(tip.from); });
  });
}

void End(const Stream& origin, bool succeeded) {
  const std::shared_ptr<Capture> capture = origin.position.capture;
  for (Stream* stream : StreamsOf(*capture)) {
    stream->position.capture = nullptr;
    stream->position.tips.clear();
  }
  if (ThePlatform().forgets_captured_events) {
    for (auto& [handle, event] : All<Event>()) {
      if (event.position.capture == capture) event.position = {};
    }
  }
  capture->status = Capture::kEnded;
  std::erase(Captures(), capture);
  if (!capture->made_graph) return;
  Find<Graph>(capture->graph).owned = false;
  if (!succeeded) DropGraph(capture->graph);
}

void Begin(Handle handle, Graph* graph, std::vector<Edge> tips, int mode) {
  Stream& stream = FindStream(handle);
  Require(mode >= Capture::kGlobal && mode <= Capture::kRelaxed);
  Require(!stream.is_legacy(), kStreamCaptureUnsupported);
  Require(stream.position.capture == nullptr, kIllegalState);
  const bool made_graph = graph == nullptr;
  if (made_graph) {
    graph = &Create<Graph>();
    graph->owned = true;
  }
  stream.position.capture = std::make_shared<Capture>(Capture{.id = NewHandle(),
                                                              .graph = graph->handle,
                                                              .origin = stream.handle,
                                                              .thread = &CurrentThread(),
                                                              .mode = mode,
                                                              .made_graph = made_graph,
                                                              .streams = {stream.handle}});
  Captures().push_back(stream.position.capture);
  stream.position.tips = std::move(tips);
}

}  // namespace

void RequireUsable(const Stream& stream) {
  if (const Capture* capture = stream.position.capture.get()) {
    Require(capture->status == Capture::kActive && All<Graph>().contains(capture->graph),
            kStreamCaptureInvalidated);
  } else if (stream.is_legacy()) {
    if (Capture* blocking = BlockingCapture(*stream.context)) {
      Invalidate(*blocking, kStreamCaptureImplicit);
    }
  }
}

void RequireUncaptured(const Position& position, api::Error error) {
  if (position.capture == nullptr) return;
  Require(position.capture->status != Capture::kEnded);
  Invalidate(*position.capture, error);
}

void RequireNoCapture(const Context& context) {
  for (const auto& capture : Captures()) {
    for (const Stream* stream : StreamsOf(*capture)) {
      if (stream->context == &context) Invalidate(*capture, kStreamCaptureUnsupported);
    }
  }
}

void RequireSafeDuringCapture() {
  const Thread& thread = CurrentThread();
  if (thread.capture_mode == Capture::kRelaxed) return;
  for (const auto& capture : Captures()) {
    const bool forbids = capture->thread == &thread ? capture->mode != Capture::kRelaxed
                                                    : capture->mode == Capture::kGlobal &&
                                                          thread.capture_mode == Capture::kGlobal;
    if (forbids) Invalidate(*capture, kStreamCaptureUnsupported);
  }
}

bool WaitInCapture(Stream& stream, const Event& event) {
  const std::shared_ptr<Capture>& theirs = event.position.capture;
  std::shared_ptr<Capture>& ours = stream.position.capture;
  if (theirs == nullptr) {
    if (ours != nullptr && event.recorded_ns != 0 && ThePlatform().isolates_captures) {
      Invalidate(*ours, kStreamCaptureIsolation);
    }
    return ours != nullptr;
  }
  Require(theirs->status != Capture::kEnded);
  Require(theirs->status == Capture::kActive, kStreamCaptureInvalidated);
  if (stream.is_legacy()) Invalidate(*theirs, kStreamCaptureImplicit);
  if (ours == nullptr) {
    ours = theirs;
    ours->streams.push_back(stream.handle);
  } else if (ours != theirs) {
    theirs->status = Capture::kInvalidated;
    Invalidate(*ours, kStreamCaptureMerge);
  }
  AddTips(stream.position.tips, event.position.tips);
  return true;
}

void AbandonCapture(const Stream& stream) {
  if (stream.position.capture && stream.position.capture->origin == stream.handle) {
    End(stream, false);
  }
}

void BeginCapture(Handle stream, int mode) { Begin(stream, nullptr, {}, mode); }

void BeginCaptureToGraph(Handle stream, Handle graph, const Handle* nodes, const EdgeData* data,
                         Size count, int mode) {
  Begin(stream, &Find<Graph>(graph), EdgesFrom(Find<Graph>(graph), nodes, data, count), mode);
}

void EndCapture(Handle stream, Handle* graph) {
  const Stream& origin = FindStream(stream);
  if (graph != nullptr) *graph = 0;
  Require(origin.position.capture != nullptr, kIllegalState);
  Capture& capture = *origin.position.capture;
  if (capture.origin != origin.handle) Invalidate(capture, kStreamCaptureUnmatched);
  Require(capture.mode == Capture::kRelaxed || capture.thread == &CurrentThread(),
          kStreamCaptureWrongThread);
  const bool valid = capture.status == Capture::kActive;
  const bool joined = valid && Joined(capture, origin);
  if (graph != nullptr && joined) *graph = capture.graph;
  End(origin, joined);
  Require(valid, kStreamCaptureInvalidated);
  Require(joined, kStreamCaptureUnjoined);
}

void IsCapturing(Handle stream, int* status) { GetCaptureId(stream, status, nullptr); }

void GetCaptureId(Handle stream, int* status, Handle* id) {
  GetCaptureInfo(stream, status, id, nullptr, nullptr, nullptr);
}

void GetCaptureInfo(Handle stream, int* status, Handle* id, Handle* graph, const Handle** nodes,
                    Size* count) {
  GetCaptureInfoWithData(stream, status, id, graph, nodes, nullptr, count);
}

void GetCaptureInfoWithData(Handle stream, int* status, Handle* id, Handle* graph,
                            const Handle** nodes, const EdgeData** data, Size* count) {
  Stream& found = FindStream(stream);
  Require(!found.is_legacy() || BlockingCapture(*found.context) == nullptr, kStreamCaptureImplicit);
  const Position& position = found.position;
  Given(status) = position.capture == nullptr ? Capture::kEnded : position.capture->status;
  if (*status != Capture::kActive) return;
  if (id != nullptr) *id = position.capture->id;
  if (graph != nullptr) *graph = position.capture->graph;
  if (count != nullptr) *count = position.tips.size();
  if (nodes == nullptr) return;
  found.lent_nodes.clear();
  found.lent_data.clear();
  for (const Edge& tip : position.tips) {
    found.lent_nodes.push_back(tip.from);
    found.lent_data.push_back(tip.data);
  }
  *nodes = found.lent_nodes.data();
  if (data != nullptr) *data = found.lent_data.data();
}

void UpdateCapture(Handle stream, const Handle* nodes, Size count, unsigned replace) {
  UpdateCaptureWithData(stream, nodes, nullptr, count, replace);
}

void UpdateCaptureWithData(Handle stream, const Handle* nodes, const EdgeData* data, Size count,
                           unsigned replace) {
  Position& position = FindStream(stream).position;
  Require(position.capture != nullptr, kIllegalState);
  Require(replace <= 1);
  RequireUsable(FindStream(stream));
  const std::vector<Edge> edges =
      EdgesFrom(Find<Graph>(position.capture->graph), nodes, data, count);
  if (replace != 0) position.tips.clear();
  AddTips(position.tips, edges);
}

void ExchangeCaptureMode(int* mode) { std::swap(Given(mode), CurrentThread().capture_mode); }

}  // namespace racecheck::virtual_gpu
