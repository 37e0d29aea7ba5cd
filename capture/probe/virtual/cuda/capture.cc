// Stream capture, and what CUDA forbids while it lasts.
#include <algorithm>
#include <set>
#include <utility>

#include "capture/probe/virtual/cuda/work.h"

namespace racecheck::virtual_cuda {
namespace {

using Status = Capture::Status;

std::vector<std::shared_ptr<Capture>>& Captures() {
  static auto* const ongoing = new std::vector<std::shared_ptr<Capture>>;
  return *ongoing;
}

[[noreturn]] void Invalidate(Capture& capture, cudaError_t error) {
  capture.status = Status::kInvalidated;
  Fail(error);
}

std::vector<Stream*> StreamsOf(const Capture& capture) {
  std::vector<Stream*> streams;
  for (const std::uint64_t handle : capture.streams) {
    const auto found = All<Stream>().find(handle);
    if (found != All<Stream>().end()) streams.push_back(&found->second);
  }
  return streams;
}

// The capture on a stream that the legacy stream of `context` would wait for.
Capture* BlockingCapture(const Context& context) {
  for (const auto& capture : Captures()) {
    for (const Stream* stream : StreamsOf(*capture)) {
      if (stream->context == &context && (stream->flags & cudaStreamNonBlocking) == 0) {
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

std::vector<std::uint64_t> Handles(const std::vector<Edge>& edges) {
  std::vector<std::uint64_t> handles(edges.size());
  std::ranges::transform(edges, handles.begin(), &Edge::from);
  return handles;
}

// Whether the origin follows the last work of every other stream.
bool Joined(const Capture& capture, const Stream& origin) {
  std::set<std::uint64_t> reached;
  for (std::vector<std::uint64_t> open = Handles(origin.position.tips); !open.empty();) {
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
  Log(log::Capture{origin.logged, succeeded ? capture->graph : 0, log::Capture::kEnd});
  for (Stream* stream : StreamsOf(*capture)) {
    stream->position.capture = nullptr;
    stream->position.tips.clear();
  }
  capture->status = Status::kEnded;
  std::erase(Captures(), capture);
  if (!capture->made_graph) return;
  All<Graph>().at(capture->graph).owned = false;
  if (!succeeded) DestroyGraph(capture->graph);
}

void Begin(cudaStream_t handle, Graph* graph, std::vector<Edge> tips, cudaStreamCaptureMode mode) {
  Stream& stream = FindStream(handle);
  Require(mode >= cudaStreamCaptureModeGlobal && mode <= cudaStreamCaptureModeRelaxed);
  Require(stream.logged != log::kLegacyStream, cudaErrorStreamCaptureUnsupported);
  Require(stream.position.capture == nullptr, cudaErrorIllegalState);
  const bool made_graph = graph == nullptr;
  if (made_graph) (graph = &CreateGraph())->owned = true;
  stream.position.capture = std::make_shared<Capture>(Capture{.id = probe::NewId(),
                                                              .graph = graph->handle,
                                                              .origin = stream.handle,
                                                              .thread = &CurrentThread(),
                                                              .mode = mode,
                                                              .made_graph = made_graph,
                                                              .streams = {stream.handle}});
  Captures().push_back(stream.position.capture);
  Log(log::Capture{stream.logged, graph->handle}, {probe::BytesOf(Handles(tips))});
  stream.position.tips = std::move(tips);
}

void StreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  Begin(stream, nullptr, {}, mode);
}

void StreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t handle,
                               const cudaGraphNode_t* nodes, const cudaGraphEdgeData* data,
                               std::size_t count, cudaStreamCaptureMode mode) {
  auto& graph = Find<Graph>(handle);
  Begin(stream, &graph, EdgesFrom(graph, nodes, data, count), mode);
}

void StreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Stream& stream = FindStream(handle);
  if (graph != nullptr) *graph = nullptr;
  Require(stream.position.capture != nullptr, cudaErrorIllegalState);
  Capture& capture = *stream.position.capture;
  if (capture.origin != stream.handle) Invalidate(capture, cudaErrorStreamCaptureUnmatched);
  Require(capture.mode == cudaStreamCaptureModeRelaxed || capture.thread == &CurrentThread(),
          cudaErrorStreamCaptureWrongThread);
  const bool valid = capture.status == Status::kActive;
  const bool joined = valid && Joined(capture, stream);
  if (graph != nullptr && joined) *graph = As<cudaGraph_t>(capture.graph);
  End(stream, joined);
  Require(valid, cudaErrorStreamCaptureInvalidated);
  Require(joined, cudaErrorStreamCaptureUnjoined);
}

void StreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  const Stream& stream = FindStream(handle);
  Require(stream.logged != log::kLegacyStream || BlockingCapture(*stream.context) == nullptr,
          cudaErrorStreamCaptureImplicit);
  const Capture* capture = stream.position.capture.get();
  Given(status) = cudaStreamCaptureStatusNone;
  if (capture == nullptr) return;
  *status = capture->status == Status::kActive ? cudaStreamCaptureStatusActive
                                               : cudaStreamCaptureStatusInvalidated;
}

void GetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, std::uint64_t* id,
                    cudaGraph_t* graph, const cudaGraphNode_t** nodes,
                    const cudaGraphEdgeData** data, std::size_t* count) {
  StreamIsCapturing(handle, status);
  if (*status != cudaStreamCaptureStatusActive) return;
  const Position& position = FindStream(handle).position;
  Capture& capture = *position.capture;
  if (id != nullptr) *id = capture.id;
  if (graph != nullptr) *graph = As<cudaGraph_t>(capture.graph);
  if (count != nullptr) *count = position.tips.size();
  if (nodes == nullptr) return;
  auto& [lent_nodes, lent_data] = capture.lent[FindStream(handle).handle];
  lent_nodes.clear();
  lent_data.clear();
  for (const Edge& tip : position.tips) {
    lent_nodes.push_back(As<cudaGraphNode_t>(tip.from));
    lent_data.push_back(tip.data);
  }
  *nodes = lent_nodes.data();
  if (data != nullptr) *data = lent_data.data();
}

void GetCaptureInfoWithoutData(cudaStream_t stream, cudaStreamCaptureStatus* status,
                               std::uint64_t* id, cudaGraph_t* graph, const cudaGraphNode_t** nodes,
                               std::size_t* count) {
  GetCaptureInfo(stream, status, id, graph, nodes, nullptr, count);
}

void GetCaptureId(cudaStream_t stream, cudaStreamCaptureStatus* status, std::uint64_t* id) {
  GetCaptureInfo(stream, status, id, nullptr, nullptr, nullptr, nullptr);
}

void UpdateDependencies(cudaStream_t handle, const cudaGraphNode_t* nodes,
                        const cudaGraphEdgeData* data, std::size_t count, unsigned flags) {
  Stream& stream = FindStream(handle);
  Require(stream.position.capture != nullptr, cudaErrorIllegalState);
  Require(flags <= cudaStreamSetCaptureDependencies);
  RequireUsable(stream);
  const std::vector<Edge> edges =
      EdgesFrom(All<Graph>().at(stream.position.capture->graph), nodes, data, count);
  // The log has no place for it, and a full edge would order more than this one does.
  if (std::ranges::any_of(edges, [](const Edge& edge) { return edge.data.from_port != 0; })) {
    CurrentCall().Unmodelled("with a programmatic edge");
  }
  const bool replace = flags == cudaStreamSetCaptureDependencies;
  if (replace) stream.position.tips.clear();
  AddTips(stream.position.tips, edges);
  Log(log::Capture{.stream = stream.logged,
                   .what =
                       replace ? log::Capture::kSetDependencies : log::Capture::kAddDependencies},
      {probe::BytesOf(Handles(edges))});
}

void UpdateDependenciesWithoutData(cudaStream_t stream, const cudaGraphNode_t* nodes,
                                   std::size_t count, unsigned flags) {
  UpdateDependencies(stream, nodes, nullptr, count, flags);
}

void ThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(Given(mode), CurrentThread().capture_mode);
}

}  // namespace

void RequireUsable(const Stream& stream) {
  if (const Capture* capture = stream.position.capture.get()) {
    Require(capture->status == Status::kActive && All<Graph>().contains(capture->graph),
            cudaErrorStreamCaptureInvalidated);
  } else if (stream.logged == log::kLegacyStream) {
    if (Capture* blocking = BlockingCapture(*stream.context)) {
      Invalidate(*blocking, cudaErrorStreamCaptureImplicit);
    }
  }
}

void RequireUncaptured(const Position& position, cudaError_t error) {
  if (position.capture == nullptr) return;
  Require(position.capture->status != Status::kEnded);
  Invalidate(*position.capture, error);
}

void RequireNoCapture(const Context& context) {
  for (const auto& capture : Captures()) {
    for (const Stream* stream : StreamsOf(*capture)) {
      if (stream->context == &context) Invalidate(*capture, cudaErrorStreamCaptureUnsupported);
    }
  }
}

void RequireSafeDuringCapture() {
  const Thread& thread = CurrentThread();
  if (thread.capture_mode == cudaStreamCaptureModeRelaxed) return;
  for (const auto& capture : Captures()) {
    const bool forbids = capture->thread == &thread
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal &&
                                   thread.capture_mode == cudaStreamCaptureModeGlobal;
    if (forbids) Invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
}

bool WaitInCapture(Stream& stream, const Event& event) {
  const std::shared_ptr<Capture>& theirs = event.position.capture;
  std::shared_ptr<Capture>& ours = stream.position.capture;
  if (theirs == nullptr) {
    if (ours != nullptr && event.recorded_ns != 0) {
      Invalidate(*ours, cudaErrorStreamCaptureIsolation);
    }
    return ours != nullptr;
  }
  Require(theirs->status != Status::kEnded);
  Require(theirs->status == Status::kActive, cudaErrorStreamCaptureInvalidated);
  if (stream.logged == log::kLegacyStream) Invalidate(*theirs, cudaErrorStreamCaptureImplicit);
  if (ours == nullptr) {
    ours = theirs;
    ours->streams.push_back(stream.handle);
  } else if (ours != theirs) {
    theirs->status = Status::kInvalidated;
    Invalidate(*ours, cudaErrorStreamCaptureMerge);
  }
  AddTips(stream.position.tips, event.position.tips);
  return true;
}

void AbandonCapture(const Stream& stream) {
  if (stream.position.capture && stream.position.capture->origin == stream.handle) {
    End(stream, false);
  }
}

void DefineCapture() {
  RACECHECK_RUNTIME(StreamBeginCapture, "cuStreamBeginCapture_v2");
  RACECHECK_RUNTIME(StreamBeginCaptureToGraph, "cuStreamBeginCaptureToGraph");
  RACECHECK_RUNTIME(StreamEndCapture, "cuStreamEndCapture");
  RACECHECK_RUNTIME(StreamIsCapturing, "cuStreamIsCapturing");
  RACECHECK_RUNTIME(ThreadExchangeStreamCaptureMode, "cuThreadExchangeStreamCaptureMode");
  Define<&GetCaptureId>("cudaStreamGetCaptureInfo@12 cuStreamGetCaptureInfo");
  Define<&GetCaptureInfoWithoutData>("cudaStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v2");
  Define<&GetCaptureInfo>(
      "cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3 cuStreamGetCaptureInfo_v3");
  Define<&UpdateDependenciesWithoutData>(
      "cudaStreamUpdateCaptureDependencies@12 cuStreamUpdateCaptureDependencies");
  Define<&UpdateDependencies>(
      "cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2 "
      "cuStreamUpdateCaptureDependencies_v2");
}

}  // namespace racecheck::virtual_cuda
