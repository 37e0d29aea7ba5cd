#include "capture/footprint/footprint.h"

namespace racecheck::footprint {

std::string_view Describe(Doubt doubt) {
  switch (doubt) {
    case Doubt::kNone:
      break;
    case Doubt::kLoadedIndex:
      return "its address depends on a loaded index, taken to stay inside the allocation";
    case Doubt::kLoadedGuard:
      return "whether it runs depends on a loaded value";
    case Doubt::kIrregular:
      return "its bytes form no strided pattern, so they are bounded";
    case Doubt::kTooComplex:
      return "the kernel could not be followed, so a pointer argument stands for its allocation";
    case Doubt::kDeviceFlag:
      return "the kernel uses a flag in memory, so it is possibly synchronised on the device";
    case Doubt::kTensorMap:
      return "it goes through a tensor map, and is bounded by the tensor";
    case Doubt::kNoPtx:
      return "the kernel has no PTX, so each pointer argument stands for its whole allocation";
    case Doubt::kOtherArchitecture:
      return "the kernel's PTX is for another architecture than the code that runs";
    case Doubt::kRule:
      return "a rule gives it as a bound";
  }
  return "";
}

}  // namespace racecheck::footprint
