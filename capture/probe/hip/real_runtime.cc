// The handlers' view of AMD's libamdhip64.
#include "capture/probe/hip/runtime.h"

namespace racecheck::hip::runtime {

bool IsVirtual() { return false; }

void* FunctionOf(Export& entry, const void* caller) {
  return probe::NextDefinition(entry.name, caller);
}

Error Invoke(const Callable<void*>& forward, void* function) { return forward(function); }
void Perform(const Destination&, const Work&) {}
void NoteError(Error) {}

}  // namespace racecheck::hip::runtime
