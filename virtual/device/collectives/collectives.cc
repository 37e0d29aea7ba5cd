#include "virtual/device/collectives/collectives.h"

#include "virtual/device/memory_map.h"

namespace racecheck::virtual_gpu {

Executor::Step StepOf(const log::Collective& call, const Receipt& receipt) {
  return [call, receipt](Executor::Urgency) {
    TheMemoryMap().MarkUnknownAround(call.receive);
    receipt.Skipped(log::Execution::kSkipped, "the virtual device does not compute collectives");
    return Executor::Progress::kDone;
  };
}

}  // namespace racecheck::virtual_gpu
