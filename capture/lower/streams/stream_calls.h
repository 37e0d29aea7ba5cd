// The calls that make, end and wait for streams, events and contexts.
#pragma once

#include "capture/lower/graphs/graphs.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/streams/events.h"
#include "capture/lower/streams/streams.h"

namespace racecheck::lower {

class StreamCalls {
 public:
  StreamCalls(Streams& streams, Events& events, Graphs& graphs, Memory& memory)
      : streams_(streams), events_(events), graphs_(graphs), memory_(memory) {}

  void ApplyStream(const Caller& caller, const log::Record& record);
  void ApplyEvent(const log::Event& call);
  void ApplyContext(const Caller& caller, const log::Record& record);
  void Synchronize(const Caller& caller, const log::Record& record);

 private:
  Streams& streams_;
  Events& events_;
  Graphs& graphs_;
  Memory& memory_;
};

}  // namespace racecheck::lower
