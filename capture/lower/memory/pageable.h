// The pageable memory that copies use. The host's own accesses to it are not seen.
//
// An ordinary copy is over with it when its call returns, so those accesses are the calling
// thread's, and only another thread's copies can race with them. A copy in a batch or a graph uses
// it late, when it runs, and can also come after the block's free. No allocation is seen, so each
// range becomes a buffer when a copy first names it, and stays one until it is freed.
//
// While a process has one thread, its ordinary copies get no ops, and only their ranges are kept.
// A thread that it creates later follows them all. One whose creation was not seen may not, so its
// use of those ranges is a gap.
#pragma once

#include <cstdint>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/annotations/annotations.h"
#include "capture/lower/host/threads.h"
#include "capture/lower/memory/address_space.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"

namespace racecheck::lower {

class Pageable {
 public:
  Pageable(const ProcessFacts& facts, const Annotations& annotations, TraceOut& out,
           Remarks& remarks, Threads& threads, const AddressSpace& space)
      : facts_(facts),
        annotations_(annotations),
        out_(out),
        remarks_(remarks),
        threads_(threads),
        space_(space) {}

  // Once the call has made its waits. `reads_late` leaves out the source.
  void UseDuringCall(const Caller& caller, const log::Copy& copy, bool reads_late = false);

  // At the call, for work whose copies, if any, will use their memory late.
  void Reserve(const Work& work);
  // When such a copy runs.
  void ReadLate(const log::Copy& copy, Op& op) { Touch(Source(copy), op); }
  void WriteLate(const log::Copy& copy, Op& op) { Touch(Target(copy), op); }

  // Returns the ops that end the buffers which late copies use.
  std::vector<Op> Free(Range block);

 private:
  struct Piece {
    Range range;
    BufferId buffer{};
    bool is_used_late = false;
    bool freed = false;  // A graph that still names it uses it after its free.
  };

  // Each is empty unless that side is pageable.
  Access Source(const log::Copy& copy) const;
  Access Target(const log::Copy& copy) const;
  Access IfPageable(Access side) const;

  void Skip(uint32_t thread, Access access);
  void CheckAgainstSkipped(uint32_t thread, Range range, Mode mode);

  // Gives every byte of the access a live buffer.
  void Claim(uint32_t thread, Access access, bool is_used_late);
  void Touch(Access access, Op& op) const;

  const ProcessFacts& facts_;
  const Annotations& annotations_;
  TraceOut& out_;
  Remarks& remarks_;
  Threads& threads_;
  const AddressSpace& space_;
  RangeMap<Piece> pieces_;
  RangeMap<bool> skipped_reads_;
  RangeMap<bool> skipped_writes_;
  uint64_t skipped_ranges_ = 0;
  Threads::Moment last_skipped_;
};

}  // namespace racecheck::lower
