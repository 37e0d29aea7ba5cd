// Copies and memsets: what they touch, and what the host may assume when their call returns.
//
// That depends on what kind of memory each side really is, never on the direction that the program
// names. Its accesses to pageable memory are pageable.h's.
#pragma once

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/memory/access.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/op.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/work/results.h"

namespace racecheck::lower {

// The bytes of one side of a log::Copy or log::Fill, by address.
template <typename Transfer>
Access SideOf(Mode mode, const log::Pitched& side, const Transfer& transfer) {
  Access access = Span(mode, side.address, side.address == 0 ? 0 : transfer.width_bytes);
  access.dimensions = {{transfer.height, static_cast<int64_t>(side.row_bytes)},
                       {transfer.depth, static_cast<int64_t>(side.slice_bytes)}};
  return access;
}

// When the caller waits for the stream.
struct HostWaits {
  Order before = Order::kNone;
  Order after = Order::kNone;
  // The copy also takes its turn with the work of the devices at its two ends.
  Order between_devices = Order::kNone;
};

class Transfers {
 public:
  Transfers(Sites& sites, Memory& memory, Results& results)
      : sites_(sites), memory_(memory), results_(results) {}

  // Each takes a Copy or a Fill. If a copy may read its source out of stream order, that is
  // `early`.
  Task Lower(const log::Record& record);
  HostWaits WaitsOf(const log::Record& record, bool sync_memops) const;
  static bool IsEmpty(const log::Record& record);

 private:
  Task LowerCopy(const log::Record& record);
  Task LowerFill(const log::Record& record);
  HostWaits WaitsOfCopy(const log::Record& record, bool sync_memops) const;
  HostWaits WaitsOfFill(const log::Record& record, bool sync_memops) const;

  Sites& sites_;
  Memory& memory_;
  Results& results_;
};

}  // namespace racecheck::lower
