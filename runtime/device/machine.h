// The devices as model code sees them, and, with Tracer, the only code that talks to the recorder.
// Each call is recorded and then passed to the back end, so the trace holds just what was
// submitted. A recorded site is the caller's line. One host thread uses a Machine, which outlives
// all that it hands out.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/launch.h"
#include "runtime/device/backend.h"
#include "runtime/device/token.h"

namespace racecheck::capture {
class Recorder;
enum class QueueId : uint32_t;
enum class EventId : uint64_t;
}  // namespace racecheck::capture

namespace racecheck::runtime {

using Where = std::source_location;

class Journal;
class Machine;
class RowNames;
class Tracer;
struct Capture;
struct TracedGraph;

enum class TraceLevel : uint8_t {
  kLaunch,  // An op for each launch, or for each phase of one with barriers across ranks.
  kTile,    // An op for each step of each workgroup.
};

// For comparing and replaying runs. Any of these needs devices whose memory the CPU can touch, and
// fills new memory with a fixed pattern, so that a faulty run repeats too.
struct ReplayOptions {
  bool digests = false;
  // With either of these, the host thread does all the work, one op at a time.
  std::string schedule;  // A file.
  std::optional<uint64_t> seed;

  bool scheduled() const { return !schedule.empty() || seed; }
};

struct BufferSpec {
  std::string name;
  std::optional<int> device;  // With none, host memory that streams may copy from and to.
  int64_t rows = 0;
  int64_t cols = 0;
  kernels::DType type = kernels::DType::kF32;
  std::optional<int> layer;  // Of weights and state.
  int64_t slack_bytes = 0;   // Mapped after the buffer, so that an overrun harms nothing.

  int64_t size_bytes() const { return rows * cols * kernels::SizeOf(type); }
};

// Starts with undefined contents. Destroy it only after the host has waited for all its users.
class Buffer {
 public:
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  const kernels::Matrix& matrix() const { return matrix_; }

 private:
  friend class Machine;
  Buffer(Machine& machine, std::optional<int> device, const kernels::Matrix& matrix)
      : machine_(machine), device_(device), matrix_(matrix) {}

  Machine& machine_;
  std::optional<int> device_;
  kernels::Matrix matrix_;
};

class Event {
 public:
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  bool recorded() const { return recorded_; }

 private:
  friend class Machine;
  friend class Stream;
  Event(Machine& machine, int device, std::string name);

  Machine& machine_;
  std::string name_;
  capture::EventId id_;
  std::unique_ptr<BackendEvent> event_;
  bool recorded_ = false;
  Predecessors captured_;  // The nodes that it points at, during a capture.
};

// What Stream::Replay keeps from one launch of a graph to the next.
class Graph {
 public:
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // Makes the next Replay capture everything again.
  void Reset();

 private:
  friend class Machine;
  friend class Stream;
  Graph(Machine& machine, std::string name);

  Machine& machine_;
  std::unique_ptr<TracedGraph> traced_;
  std::unique_ptr<Capture> captured_;  // Null while the graph is empty.
};

// Runs its work in order, and asynchronously. Destroying it waits for that work.
class Stream {
 public:
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // `name` says what the launch is for; by default the kernel names itself.
  template <kernels::Kernel K>
  void Launch(const K& kernel, const char* name = nullptr, Where where = Where::current()) {
    Submit(kernels::Launch(kernel), name, where);
  }
  void Record(Event& event, Where where = Where::current());
  // Later work waits for the event's latest Record so far.
  void Wait(const Event& event, Where where = Where::current());
  absl::Status Synchronize(Where where = Where::current());
  // As the Machine's.
  void NameRows(const kernels::Matrix& tensor, std::span<const Token> tokens);

  // Launches a graph here. An empty one is first filled with what `submit` puts on any stream,
  // which is captured and not run; `submit` may wait only for events that it records. Otherwise
  // `submit` is not called, and only the graph's varying parts are captured again.
  void Replay(Graph& graph, const std::function<void()>& submit, Where where = Where::current());
  // Calls `launches`, which launches on this stream alone. During a capture the graph keeps it, and
  // calls it again at each later Replay for their new arguments.
  void Varying(std::function<void()> launches);

 private:
  friend class Allocator;
  friend class Machine;
  Stream(Machine& machine, int device, capture::QueueId queue,
         std::unique_ptr<BackendStream> stream)
      : machine_(machine), device_(device), queue_(queue), stream_(std::move(stream)) {}

  void Submit(kernels::Launch launch, const char* name, Where where);
  // Renews a graph's varying parts. False if one of them has changed in length.
  bool Refresh(Capture& graph);
  // The nodes that this stream's next one follows, during a capture.
  Predecessors& Frontier();
  // Make part of a buffer an allocation of its own, in stream order. Captured work has none: it
  // uses the enclosing buffer, which outlives all the graph's launches.
  kernels::Matrix BeginLife(const char* name, const kernels::Matrix& part, Where where);
  void EndLife(const kernels::Matrix& block, Where where);

  Machine& machine_;
  int device_;
  capture::QueueId queue_;
  std::unique_ptr<BackendStream> stream_;
};

// Layers [begin, end) and the devices that hold them.
struct Stage {
  std::vector<int> devices;
  int begin = 0;
  int end = 0;
};

class Machine {
 public:
  // What the work now being submitted belongs to.
  struct Label {
    std::optional<uint64_t> step;
    std::optional<uint32_t> layer;
  };

  // Records to `trace_path`, or else to $RACECHECK_TRACE, or else not at all.
  static absl::StatusOr<std::unique_ptr<Machine>> Open(std::unique_ptr<Backend> backend,
                                                       int device_count, std::string trace_path,
                                                       TraceLevel level = TraceLevel::kLaunch,
                                                       const ReplayOptions& replay = {});
  ~Machine();

  // Completes the trace, once all that was handed out is gone. Fails if any of it was lost, or if
  // a stream had failed.
  absl::Status Close();

  absl::Status Admit(std::span<const int64_t> bytes_by_device, int64_t host_bytes) const {
    return backend_->Admit(bytes_by_device, host_bytes);
  }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(const BufferSpec& spec,
                                                   Where where = Where::current());
  absl::StatusOr<std::unique_ptr<Stream>> NewStream(int device, const std::string& name);
  std::unique_ptr<Event> NewEvent(int device, std::string name);
  std::unique_ptr<Graph> NewGraph(std::string name);

  // Runs a one-phase kernel now, on this thread: how the host reads and writes what streams share.
  template <kernels::PlainKernel K>
  void RunOnHost(const K& kernel, const char* name, Where where = Where::current()) {
    SubmitOnHost(kernels::Launch(kernel), name, where);
  }

  void set_label(const Label& label) { label_ = label; }
  // Says, for digests, that these tokens share the tensor's rows from now on; with none, nobody
  // does.
  void NameRows(const kernels::Matrix& tensor, std::span<const Token> tokens);
  // Says which split of the layers the component `source` is acting on.
  void DeclarePlan(const char* source, int layer_count, std::span<const Stage> stages);

 private:
  friend class Buffer;
  friend class Event;
  friend class Graph;
  friend class Stream;

  Machine(std::unique_ptr<Backend> backend, std::string trace_path, TraceLevel level,
          const ReplayOptions& replay);

  void SubmitOnHost(const kernels::Launch& launch, const char* name, Where where);

  std::unique_ptr<Backend> backend_;
  std::string trace_failure_;
  std::unique_ptr<capture::Recorder> recorder_;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<Tracer> tracer_;
  std::unique_ptr<RowNames> row_names_;  // Null without digests.
  Label label_;
  Capture* capture_ = nullptr;
  absl::Status stream_failure_;
};

}  // namespace racecheck::runtime
