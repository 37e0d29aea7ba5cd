// Accesses that a running kernel would have made outside its memory. Each becomes an op at its own
// line of the kernel, which leaves a buffer or uses a freed one, for the checker to report.
#pragma once

#include <set>

#include "capture/lower/input/executions.h"
#include "capture/lower/memory/address_space.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/sites/sites.h"

namespace racecheck::lower {

class Strays {
 public:
  Strays(TraceOut& out, Sites& sites, Remarks& remarks, const AddressSpace& space)
      : out_(out), sites_(sites), remarks_(remarks), space_(space) {}

  // `launch` is the site of the kernel's own op.
  void AddOps(const Run& run, SiteId launch, Task& task);

 private:
  // Gives the access its buffer. False if the address is near no allocation.
  bool PlaceNearAllocation(Access& access) const;

  TraceOut& out_;
  Sites& sites_;
  Remarks& remarks_;
  const AddressSpace& space_;
  std::set<SiteId> reported_;
};

}  // namespace racecheck::lower
