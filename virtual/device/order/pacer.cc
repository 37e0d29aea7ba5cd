#include "virtual/device/order/pacer.h"

#include <cstdlib>

#include "capture/log/environment.h"

namespace racecheck::virtual_gpu {

std::uint32_t Seed() {
  static const char* const seed = std::getenv(log::kSeedVariable);
  return seed == nullptr ? 0 : static_cast<std::uint32_t>(std::atoll(seed));
}

Pacer& ThePacer() {
  static Pacer& pacer = *[] {
    if (log::Replay* replay = SharedReplay()) return NewReplayer(*replay);
    return Seed() == 0 ? new Pacer : NewShuffler(Seed());
  }();
  return pacer;
}

}  // namespace racecheck::virtual_gpu
