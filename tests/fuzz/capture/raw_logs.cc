// A probe's raw log, which a crashing program may have scribbled on.
#include <array>
#include <string>

#include "capture/lower/lower.h"
#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  const std::array logs = {lower::RawLog{"input", input}};
  std::string trace;
  const auto lowered =
      lower::Lower(logs, {.symbolize = false}, [&](uint32_t) { return trace::StringSink(trace); });
  Require(!lowered.ok() || !trace.empty(), "an accepted log gives a trace");
  return lowered.ok();
}

}  // namespace racecheck::fuzz
