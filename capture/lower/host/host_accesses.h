// The host's own reads and writes of pinned and managed memory, and the doubt where they are
// unseen.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/annotations/annotations.h"
#include "capture/lower/input/lookahead.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/streams/stream_values.h"
#include "capture/lower/streams/streams.h"
#include "capture/lower/work/results.h"

namespace racecheck::lower {

class HostAccesses {
 public:
  struct Parts {
    const Annotations& annotations;
    TraceOut& out;
    Sites& sites;
    Remarks& remarks;
    Streams& streams;
    Memory& memory;
    Results& results;
    StreamValues& values;
    FlagUses& flags;
  };

  explicit HostAccesses(const Parts& parts) : parts_(parts) {}

  void ApplyProbe(const log::Probe& probe) { probe_ = probe; }
  void Allocate(const log::Allocate& allocate);
  void Watch(Range range, bool lacks_keys);
  void Unwatch(uint64_t address);

  // A HostAccess of a thread that is in no host function.
  void Apply(const HeldRecord& held);
  // Adds one to `op`, and returns all that it may have touched.
  Range Touch(Op& op, const log::HostAccess& access);

  // Sees the work of `record` before it is placed. What sets a stream flag gets an event.
  void SeeWork(const log::Record& record, Task& task);
  // When the call returns, the host may touch whatever unwatched memory its work uses.
  void DoubtUnwatched(const Caller& caller, const log::Record& record);

 private:
  void MarkStreamFlag(Range target, Op& op);
  void CollectUnwatched(const Op& op);
  // False unless the read is of a flag that a kernel sets for the host.
  bool FollowKernelFlag(const Caller& caller, const log::Record& read);
  // With no protection keys, a kernel that talks with the host hides some of the host's accesses.
  void DoubtConversation(Task& task);
  void FollowUnseenPolls(const Caller& caller, uint64_t time_ns);
  // The values that kernels wrote there by that time are gone.
  void ForgetKernelFlags(Range bytes, uint64_t time_ns);
  void FollowStreamFlags(const Caller& caller, const log::HostAccess& read);

  const Parts parts_;
  log::Probe probe_;
  RangeMap<bool> watched_;
  bool lacks_keys_ = false;
  std::multimap<uint64_t, uint64_t> maybe_polled_;  // The serials of flags' writes, by time.
  RangeMap<EventId> stream_flags_;                  // Each is recorded by the flag's latest write.
  std::map<uint64_t, std::deque<log::FlagPost>> kernel_flags_;  // By address, in order of time.
  std::vector<Access> unwatched_;                               // Of the current call.
};

}  // namespace racecheck::lower
