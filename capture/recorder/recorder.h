// Writes the trace of a running program:
//
//   Recorder recorder({.path = trace_flag, .producer = "my-engine"});
//   const QueueId stream = recorder.AddQueue("compute", /*device=*/0);
//   const BufferId x = recorder.AddBuffer({.name = "x", .size_bytes = 4096, .device = 0});
//   const Access accesses[] = {{.mode = Mode::kWrite, .buffer = x, .size_bytes = 4096}};
//   recorder.Record({.site = "fill", .queue = stream, .accesses = accesses});
//   recorder.Record({.site = "synchronize", .action = Join{{&stream, 1}}});
//
// Ops stand in the trace in the order of the calls. So record work as it is submitted, not as it
// runs, and record a host wait before blocking in it: the recorder flushes there, which is what
// leaves a readable trace when the process hangs or is killed.
//
// Every method is thread-safe. An op costs one lock and, in the steady state, no allocation; with
// the recorder off it costs one branch. A failure never stops the program: it is reported once,
// recording ends, and the trace reads as incomplete. The child of a fork needs a new recorder.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>

#include "capture/recorder/op.h"

namespace racecheck::capture {

// A process's place in a job of several.
struct JobPlace {
  uint32_t process = 0;
  uint32_t process_count = 0;  // 0 if unknown.
  std::string job;             // The same in all its processes, and new in each run; or empty.
};

struct RecorderOptions {
  // If empty, RACECHECK_TRACE; if that is empty too, the recorder is off. %p stands for the process
  // id, %r for the rank and %% for %. A name that ends in .zst is compressed.
  std::string path;
  // Replaced by the trace, instead of a file. It must outlive the recorder; read it after Flush or
  // Finish.
  std::string* memory = nullptr;
  std::string producer;
  // By default, for a file, what mpirun, srun or torchrun says.
  std::optional<JobPlace> place;
  // Hears of the first failure, as one line, and must not call the recorder. By default the line
  // goes to standard error.
  std::function<void(std::string_view message)> on_error;
  // How much of the trace may wait in memory behind an op whose digests are due.
  size_t max_pending_bytes = size_t{64} << 20;
};

class Recorder {
 public:
  // Off, whatever the environment says.
  Recorder();
  // The calling thread becomes the first host queue, "main". If the output cannot be opened, the
  // recorder is off and ok() is false.
  explicit Recorder(RecorderOptions options);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  // Calls Finish.
  ~Recorder();

  // While false, every method does nothing and returns empty ids. Test it to skip building an op.
  bool enabled() const { return impl_ != nullptr; }
  // False once a failure has been reported.
  bool ok() const;

  void AddDevice(const Device& device);
  void AddLayerPlan(const LayerPlan& plan);
  // Admits that something went unrecorded, which makes the verdict incomplete.
  void AddGap(std::string_view reason);

  // A stream, a copy engine or the like.
  QueueId AddQueue(std::string_view name, uint32_t device);
  BufferId AddBuffer(const Buffer& buffer);
  EventId NewEvent();
  OpId NewOpId();

  // A parent calls AddThread just before it starts a thread, which then follows all that the parent
  // has done. The new thread calls BindThread before it records. The parent records a Join of the
  // queue after joining the thread. A thread that records unbound gets a queue and a gap.
  QueueId AddThread(std::string_view name,
                    std::source_location where = std::source_location::current());
  void BindThread(QueueId thread);
  // What kThisThread stands for.
  QueueId ThisThread();

  void Record(const Op& op) {
    if (enabled()) Append(op);
  }

  // The same for an op whose digests are known only once it has run. Any thread may then give them,
  // once, and need not be bound. There is an entry for each of the op's accesses, and then for each
  // of its patches'. An empty one leaves its access as it was recorded.
  //
  // The op and all that follows it wait in memory meanwhile. Neither call ever waits: at Flush, at
  // Finish and past max_pending_bytes, the op goes without its digests and the trace is incomplete.
  PendingId RecordPending(const Op& op);
  void SetDigests(PendingId op, std::span<const std::optional<uint64_t>> digests);

  // A graph can be launched once it has ended. Its ops' `queue`, `issuer` and `id` are ignored:
  // RecordInGraph returns the id that `after` and patches use, counting from 1 in each graph.
  GraphId BeginGraph(std::string_view name);
  OpId RecordInGraph(GraphId graph, const Op& op);
  void EndGraph(GraphId graph);

  // Makes all that was recorded so far survive the process. A host wait does so too, but only
  // up to the first op whose digests are due.
  void Flush();
  // Writes the footer, which marks the trace as complete, and returns ok(). Later ops are dropped.
  bool Finish();

 private:
  class Impl;

  void Append(const Op& op);
  // What `use` returns, or an empty id if nothing is being recorded.
  template <typename Use>
  auto WithBuilder(Use use);

  std::unique_ptr<Impl> impl_;
  bool open_failed_ = false;
};

}  // namespace racecheck::capture
