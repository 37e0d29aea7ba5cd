// MSCCL++ execution plans: three calls in a row, each between the caller's own writes.
//
// A block is not a timeline. Its threads go through the list by themselves, so a data operation is
// one node and each lane of a signal or wait another, and only a `nop` or a `barrier` joins them.
#pragma once

#include "trace/import/source.h"
#include "trace/import/task_graph.h"

namespace racecheck::trace {

TaskGraph ImportMscclpp(const Source& source);

}  // namespace racecheck::trace
