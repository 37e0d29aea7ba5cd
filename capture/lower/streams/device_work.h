// Sends each piece of device work where it belongs: into a graph, a capture or a stream. There it
// takes its place by the rules of its kind.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "capture/lower/graphs/graph_launches.h"
#include "capture/lower/graphs/graphs.h"
#include "capture/lower/streams/copies.h"
#include "capture/lower/streams/events.h"
#include "capture/lower/work/collectives.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

class DeviceWork {
 public:
  DeviceWork(const MakeTask& make_task, Remarks& remarks, Streams& streams, Events& events,
             Graphs& graphs, GraphLaunches& launches, Copies& copies, Collectives& collectives)
      : make_task_(make_task),
        remarks_(remarks),
        streams_(streams),
        events_(events),
        graphs_(graphs),
        launches_(launches),
        copies_(copies),
        collectives_(collectives) {}

  void Submit(const Caller& caller, Work work);
  // Takes a Graph, GraphEdge or Capture.
  void ApplyGraphCall(const Caller& caller, const log::Record& record);

 private:
  bool IsForkOrJoin(const Stream& stream, const Work& work);
  void Enqueue(const Caller& caller, const Work& work, Stream& stream,
               const std::vector<Stream*>& others);
  void EnqueueKernel(const Caller& caller, const Work& work, Stream& stream);
  void Require(bool known, const Caller& caller);

  const MakeTask& make_task_;
  Remarks& remarks_;
  Streams& streams_;
  Events& events_;
  Graphs& graphs_;
  GraphLaunches& launches_;
  Copies& copies_;
  Collectives& collectives_;
  std::map<uint32_t, std::vector<log::Record>> batches_;  // Unfinished ones, by thread.
};

}  // namespace racecheck::lower
