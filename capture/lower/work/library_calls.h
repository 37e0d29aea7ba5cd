// What a cuBLAS or rocBLAS routine touches, from its operands.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/input/executions.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/sites/sites.h"

namespace racecheck::lower {

// Whether a LibraryCall launches a kernel. One that touches nothing, such as a prefetch, does not.
bool LaunchesKernel(const log::Record& library_call);

class LibraryCalls {
 public:
  LibraryCalls(TraceOut& out, Sites& sites, Remarks& remarks, Memory& memory)
      : out_(out), sites_(sites), remarks_(remarks), memory_(memory) {}

  // A `run` names the matrices that its tables of pointers led to.
  Task Lower(const log::Record& record, const std::optional<Run>& run);

 private:
  struct Handle {
    uint64_t stream = 0;
    BufferId workspace{};
  };

  void AddOperand(Op& op, const log::Operand& operand, bool device_read_tables);
  void AddWorkspace(Op& op, const log::Record& record);

  TraceOut& out_;
  Sites& sites_;
  Remarks& remarks_;
  Memory& memory_;
  std::map<uint64_t, Handle> handles_;
};

}  // namespace racecheck::lower
