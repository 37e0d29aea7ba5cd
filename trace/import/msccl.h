// MSCCL and RCCL algorithm XML: a queue for each block and a node for each step, once for each
// layout that the file allows. A byte stands for a chunk.
#pragma once

#include "trace/import/source.h"
#include "trace/import/task_graph.h"

namespace racecheck::trace {

TaskGraph ImportMsccl(const Source& source);

}  // namespace racecheck::trace
