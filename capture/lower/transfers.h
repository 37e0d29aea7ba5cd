// Copies and memsets: what they touch, and what the host may assume when their call returns.
//
// That depends on what kind of memory each side really is, never on the direction that the program
// names. Pageable memory is not followed: the host's own accesses to it cannot be seen.
#pragma once

#include <span>
#include <string_view>

#include "capture/log/reader.h"
#include "capture/lower/memory.h"
#include "capture/lower/op.h"
#include "capture/lower/remarks.h"
#include "capture/lower/sites.h"

namespace racecheck::lower {

// When the caller waits for the stream.
struct HostWaits {
  Order before = Order::kNone;
  Order after = Order::kNone;
  // The copy also takes its turn on the legacy streams of the devices at its two ends.
  Order between_devices = Order::kNone;
};

class Transfers {
 public:
  Transfers(Sites& sites, Remarks& remarks, Memory& memory)
      : sites_(sites), remarks_(remarks), memory_(memory) {}

  void AssumeNoKernelRuns() { notes_read_back_ = true; }

  // Each takes a Copy or a Fill. If a copy may read its source out of stream order, that is
  // `early`.
  Task Lower(const log::Record& record);
  HostWaits WaitsOf(const log::Record& record, bool sync_memops) const;
  static bool IsEmpty(const log::Record& record);

  // The host gets to see these bytes.
  void ReadBack(Range range, SiteId site);

 private:
  Task LowerCopy(const log::Record& record);
  Task LowerFill(const log::Record& record);
  HostWaits WaitsOfCopy(const log::Record& record, bool sync_memops) const;
  HostWaits WaitsOfFill(const log::Record& record, bool sync_memops) const;

  Sites& sites_;
  Remarks& remarks_;
  Memory& memory_;
  bool notes_read_back_ = false;
};

}  // namespace racecheck::lower
