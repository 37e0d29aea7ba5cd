// Gives copies and memsets their place in a stream, with the waits that transfers.h prescribes.
#pragma once

#include <vector>

#include "capture/lower/memory/pageable.h"
#include "capture/lower/streams/streams.h"
#include "capture/lower/work/transfers.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

class Copies {
 public:
  Copies(const MakeTask& make_task, TraceOut& out, Streams& streams, const AddressSpace& space,
         const Transfers& transfers, Pageable& pageable)
      : make_task_(make_task),
        out_(out),
        streams_(streams),
        space_(space),
        transfers_(transfers),
        pageable_(pageable) {}

  void Enqueue(const Caller& caller, const Work& work, Stream& stream);
  void EnqueueBatch(const Caller& caller, const Work& work, Stream& stream);

 private:
  std::vector<Stream*> OtherEnds(const log::Record& record, const Stream& stream);

  const MakeTask& make_task_;
  TraceOut& out_;
  Streams& streams_;
  const AddressSpace& space_;
  const Transfers& transfers_;
  Pageable& pageable_;
};

}  // namespace racecheck::lower
