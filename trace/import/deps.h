// The deps.json of the `simpler` runtime, which also goes by the name PyPTO. A task's arguments are
// the views passed to its kernel, so every access is approximate.
#pragma once

#include "trace/import/source.h"
#include "trace/import/task_graph.h"

namespace racecheck::trace {

TaskGraph ImportDeps(const Source& source);

}  // namespace racecheck::trace
