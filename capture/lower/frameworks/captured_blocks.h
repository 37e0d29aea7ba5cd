// The tensors that a graph's nodes were given.
//
// A node holds addresses, and keeps no tensor alive. Once such a tensor is dropped, a replay uses
// whatever the allocator has put there. So a node's accesses stay with the blocks that its call
// pointed into, and are uses after their free. A private pool's blocks are meant to be used so.
#pragma once

#include <map>
#include <vector>

#include "capture/lower/host/threads.h"
#include "capture/lower/memory/address_space.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

class CapturedBlocks {
 public:
  CapturedBlocks(TraceOut& out, Sites& sites, Threads& threads, const AddressSpace& space)
      : out_(out), sites_(sites), threads_(threads), space_(space) {}

  // Fills in `captured`, if the work makes or changes a node.
  void Capture(Work& work);
  void Drop(BufferId block, SiteId site);
  // The trace now has the free of a dropped block.
  void MarkFreed(BufferId block);
  // `launch` is the graph's.
  void Replay(const Caller& launch, const Work& node, Task& task);

 private:
  struct Dropped {
    SiteId site{};
    bool is_freed = false;
  };

  // Returns whether the op had used its bytes through another buffer.
  bool Restore(BufferId block, Op& op);

  TraceOut& out_;
  Sites& sites_;
  Threads& threads_;
  const AddressSpace& space_;
  std::map<BufferId, Dropped> dropped_;
};

}  // namespace racecheck::lower
