// The entry points by which a framework's adapter and racecheck/annotate.h reach the virtual
// device.
#include "virtual/device/frameworks/substitutes.h"

#include "virtual/device/values/values.h"
#include "virtual/device/waiting.h"
#include "virtual/stand_in/stand_in.h"

namespace gpu = racecheck::virtual_gpu;

bool racecheck_virtual_awaits(std::uint32_t operation) {
  bool awaits = false;
  gpu::Locked([&] { awaits = gpu::AwaitsSubstitute(operation); });
  return awaits;
}

extern "C" __attribute__((visibility("default"))) void racecheck_virtual_label_rows(
    const void* address, std::size_t size, std::uint64_t request) {
  const racecheck::probe::Hidden hidden;
  gpu::LabelRows(racecheck::geometry::Range::Sized(reinterpret_cast<gpu::Address>(address), size),
                 request);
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
