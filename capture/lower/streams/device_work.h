// Sends each piece of device work where it belongs: into a graph, a capture or a stream. What runs
// is turned into a task by the module for its kind, and takes its place by that kind's rules.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/graphs/graphs.h"
#include "capture/lower/memory/pageable.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/streams/events.h"
#include "capture/lower/streams/streams.h"
#include "capture/lower/work/collectives.h"
#include "capture/lower/work/transfers.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

// The parts of a process that placing work needs.
class Tasks {
 public:
  virtual ~Tasks() = default;

  // `device` is where it runs. Outside the profiler's window, a task touches nothing.
  virtual Task Lower(const Caller& caller, const Work& work, uint32_t device,
                     bool starts_early) = 0;
  virtual bool in_window() const = 0;
  // The stream of a handle, for the thread, device and context of a record.
  virtual Stream& StreamOf(const log::Record& record, uint64_t handle) = 0;
  virtual Stream& LegacyStreamOf(const log::Record& record, uint16_t ordinal) = 0;
};

class DeviceWork {
 public:
  struct Parts {
    Tasks& tasks;
    TraceOut& out;
    Remarks& remarks;
    Threads& threads;
    Streams& streams;
    Events& events;
    Memory& memory;
    Transfers& transfers;
    Pageable& pageable;
    Collectives& collectives;
  };

  explicit DeviceWork(const Parts& parts) : parts_(parts) {}

  void Submit(const Caller& caller, Work work);
  // Takes a Graph, GraphEdge or Capture.
  void ApplyGraphCall(const Caller& caller, const log::Record& record);
  void ForgetEvent(uint64_t event) { graphs_.ForgetEvent(event); }

 private:
  bool IsForkOrJoin(const Stream& stream, const Work& work);
  void Enqueue(const Caller& caller, const Work& work, Stream& stream,
               const std::vector<Stream*>& others);
  void EnqueueKernel(const Caller& caller, const Work& work, Stream& stream);
  void EnqueueTransfer(const Caller& caller, const Work& work, Stream& stream);
  void EnqueueBatch(const Caller& caller, const Work& work, Stream& stream);
  void EnqueueGraph(const Caller& caller, const Work& work, Stream& stream);
  Task LowerNode(const Caller& caller, const Work& work, uint32_t device, bool starts_early);
  void LowerExec(const Caller& caller, Exec& exec, uint32_t device);
  std::vector<Stream*> OtherEnds(const log::Record& record, const Stream& stream);
  void ReservePageable(const Work& work);
  void Require(bool known, const Caller& caller);

  const Parts parts_;
  Graphs graphs_;
  std::map<uint32_t, std::vector<log::Record>> batches_;  // Unfinished ones, by thread.
};

}  // namespace racecheck::lower
