// What a program says of itself: its ranges, the profiler's window, named blocks and layer plans.
#pragma once

#include <cstdint>
#include <optional>

#include "capture/log/reader.h"
#include "capture/lower/annotations/labels.h"
#include "capture/lower/input/lookahead.h"
#include "capture/lower/memory/address_space.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/streams/devices.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

class Annotations {
 public:
  Annotations(const ProcessFacts& facts, TraceOut& out, Sites& sites, Remarks& remarks,
              const Devices& devices, AddressSpace& space)
      : facts_(facts),
        out_(out),
        sites_(sites),
        remarks_(remarks),
        devices_(devices),
        space_(space) {}

  void Apply(const log::Record& record);

  Labels LabelsOf(uint32_t thread) const { return ranges_.LabelsOf(thread); }
  bool in_window() const { return in_window_.value_or(facts_.starts_in_window); }

  // Gives a task the labels of its work. Outside the window, it touches nothing.
  void Label(const Work& work, Task& task) const;

 private:
  void ApplyBlock(const log::Record& record);
  void AddPlan(const log::Record& record);

  const ProcessFacts& facts_;
  TraceOut& out_;
  Sites& sites_;
  Remarks& remarks_;
  const Devices& devices_;
  AddressSpace& space_;
  NvtxRanges ranges_;
  std::optional<bool> in_window_;
};

}  // namespace racecheck::lower
