#include "ptx/infer/footprint.h"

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
    case Doubt::kOwnWrite:
      return "the kernel may have written these bytes itself before it read them";
    case Doubt::kTensorMap:
      return "it goes through a tensor map, and is bounded by the tensor";
    case Doubt::kNoPtx:
      return "the kernel has no PTX, so each pointer or variable stands for its whole allocation";
    case Doubt::kOtherArchitecture:
      return "the kernel's PTX is for another architecture than the code that runs";
    case Doubt::kUnknownArchitecture:
      return "the kernel has code for several architectures, and the device's was not seen";
    case Doubt::kRule:
      return "a rule gives it as a bound";
    case Doubt::kReadOnlyLoad:
      return "the compiler may move a read-only load above the dependency wait, so load what the "
             "earlier kernel writes without `const __restrict__` or `__ldg`";
    case Doubt::kWaitWithoutPtx:
      return "the kernel may touch memory before its dependency wait, and only its PTX would show "
             "which; build it with PTX, or launch it without programmatic serialization";
  }
  return "";
}

std::optional<Mode> Access::EarlyMode() const {
  if (hoisted == Hoisted::kAll) return mode;
  const bool reads = mode == Mode::kRead || mode == Mode::kReadWrite;
  return hoisted == Hoisted::kReads && reads ? std::optional(Mode::kRead) : std::nullopt;
}

}  // namespace racecheck::footprint
