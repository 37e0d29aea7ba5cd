// The entry points by which a framework's adapter reaches the virtual device.
#include "virtual/device/frameworks/substitutes.h"

#include "virtual/device/waiting.h"
#include "virtual/stand_in/stand_in.h"

namespace gpu = racecheck::virtual_gpu;

bool racecheck_virtual_awaits(std::uint32_t operation) {
  bool awaits = false;
  gpu::Locked([&] { awaits = gpu::AwaitsSubstitute(operation); });
  return awaits;
}

void racecheck_virtual_substitute(const racecheck::api::Substitute* substitute) {
  const racecheck::probe::Hidden hidden;
  gpu::Thread* thread = nullptr;
  gpu::Locked([&] {
    thread = &gpu::CurrentThread();
    gpu::AddSubstitute(*substitute);
  });
  gpu::FinishCall(*thread);
}
