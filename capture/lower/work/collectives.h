// NCCL's and RCCL's communicators, groups and calls. What a call orders across ranks is the trace's
// business; here are its buffers, and which calls make one op.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/streams/streams.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

struct CommunicatorName {
  std::string name;
  uint32_t ranks_seen = 0;
};

// A job's, by what their ranks have in common.
using CommunicatorNames = std::map<std::string, CommunicatorName>;

class Collectives {
 public:
  Collectives(CommunicatorNames& names, TraceOut& out, Streams& streams, Sites& sites,
              Remarks& remarks, Memory& memory)
      : names_(names),
        out_(out),
        streams_(streams),
        sites_(sites),
        remarks_(remarks),
        memory_(memory) {}

  // Takes a Communicator, Group or Collective, and returns what is enqueued now. Calls of a group
  // that share a stream or a communicator are one piece of work.
  std::vector<Work> Apply(const log::Record& record);

  Task Lower(const Work& work);

  // Adds the work to `stream`, which stands for the `others` that its calls name. `observer` made
  // the call that shows it to be enqueued, which for work in progress can be any thread's poll.
  void Enqueue(const Caller& observer, const Work& work, Task task, Stream& stream,
               const std::vector<Stream*>& others);

  void Finish();

 private:
  struct Communicator {
    const CommunicatorName* job = nullptr;
    log::Communicator facts;
    // How many it has had. Only its own ranks count a shrink, so those go by their colours.
    std::map<int32_t, uint32_t> splits;
    QueueId last_queue{};
    EventId last_call{};
  };
  struct Group {
    uint32_t depth = 0;
    std::vector<log::Record> calls;
  };

  std::vector<Work> ApplyCommunicator(const log::Record& record);
  std::vector<Work> Submit(const std::vector<log::Record>& calls, bool in_progress);
  // The work that was in progress on a communicator, now that it is known to be enqueued.
  std::vector<Work> TakeInProgress(uint64_t communicator);
  void Flush(const log::Record& record);
  void AddBuffers(Op& op, const log::Collective& call, const log::Communicator& facts);

  CommunicatorNames& names_;
  TraceOut& out_;
  Streams& streams_;
  Sites& sites_;
  Remarks& remarks_;
  Memory& memory_;
  std::map<uint64_t, Communicator> communicators_;
  std::map<uint32_t, Group> groups_;  // By thread.
  // NCCL launches a group as a whole, so any one of its communicators answers for it.
  std::vector<std::vector<log::Record>> groups_in_progress_;
};

}  // namespace racecheck::lower
