// The lifetimes and names of the blocks of a caching allocator, such as PyTorch's.
//
// A block belongs to the stream that it was allocated for, and the allocator may hand a free one
// to that stream's next request without any wait. So a free takes effect when the stream next
// allocates, whether or not this run reused the block:
//
//   with stream(side): y.add_(x)      with stream(side): y.add_(x)
//   del x                             del x
//                                     main.wait_stream(side)
//   z = empty(...)   a use after      z = empty(...)   safe
//                    its free
//
// Likewise a new block may be one that its stream's queued work still uses, so other streams must
// follow its allocation. That is asked only if the stream has freed such a block since it last
// recorded an event or was waited for. Blocks also alias by address, which finds any real reuse.
//
// A block can be reused only once it has been freed. So its free follows what the thread that
// dropped it had waited for. The stream itself follows that only once it has really reused the
// block. Both orders are incidental, like any of the allocator's lock.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/frameworks/captured_blocks.h"
#include "capture/lower/frameworks/layers.h"
#include "capture/lower/host/threads.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/streams/streams.h"

namespace racecheck::lower {

class CachedBlocks {
 public:
  CachedBlocks(TraceOut& out, Sites& sites, Threads& threads, Streams& streams, Memory& memory,
               Layers& layers, CapturedBlocks& captured)
      : out_(out),
        sites_(sites),
        threads_(threads),
        streams_(streams),
        memory_(memory),
        layers_(layers),
        captured_(captured) {}

  void Apply(const Caller& caller, const log::Record& block);
  void Describe(const log::Record& tensor);
  // For every other call.
  void Follow(const log::Record& call);

 private:
  struct Dropper {
    uint32_t thread = 0;
    History history;  // What it had waited for.
  };
  struct Freed {
    uint64_t address = 0;
    std::vector<BufferId> buffers;
    SiteId site{};
    std::shared_ptr<const Dropper> dropper;
  };
  struct Owner {
    const Context* context = nullptr;
    std::vector<Freed> freed;  // Since it last allocated.
    History awaited;           // By the stream.
    QueueId aside{};           // For the frees that must not order the stream.
    History awaited_aside;
    bool has_unfenced_work = false;
    bool has_freed_busy_block = false;
  };

  void Allocate(const Caller& caller, const log::Record& record, Stream& stream, Owner& owner);
  void Free(const Caller& caller, const Freed& freed, Stream& stream, Owner& owner);
  void FollowDroppers(const Caller& caller, Range reused, Stream& stream, Owner& owner);

  TraceOut& out_;
  Sites& sites_;
  Threads& threads_;
  Streams& streams_;
  Memory& memory_;
  Layers& layers_;
  CapturedBlocks& captured_;
  std::map<const Stream*, Owner> owners_;
  RangeMap<std::shared_ptr<const Dropper>> droppers_;  // Of the bytes that are free.
};

}  // namespace racecheck::lower
