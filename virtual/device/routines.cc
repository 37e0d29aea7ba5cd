#include "virtual/device/routines.h"

#include "virtual/device/memory_map.h"

namespace racecheck::virtual_gpu {

Executor::Step StepOf(const api::LibraryWork& routine, const Receipt& receipt) {
  return [operands = routine.operands, receipt](Executor::Urgency) {
    for (const log::Operand& operand : operands) {
      if (operand.mode == log::Operand::kRead) continue;
      TheMemoryMap().MarkUnknownAround(operand.address);
      if (operand.flags & log::Operand::kTable) TheMemoryMap().MarkUnknown(geometry::kEverywhere);
    }
    receipt.Skipped(log::Execution::kSkipped, "the virtual device does not compute this routine");
    return Executor::Progress::kDone;
  };
}

}  // namespace racecheck::virtual_gpu
