// A profiler that ends CUPTI, as PyTorch's can, ends our callbacks too, and nothing else would
// tell.
#include "capture/probe/libraries/interposed.h"

namespace racecheck::libraries {

RACECHECK_EXPORT int cuptiFinalize() {
  Interposed call(__func__);
  call.Unmodelled("and every CUDA call after it");
  return call.Forward();
}

}  // namespace racecheck::libraries
