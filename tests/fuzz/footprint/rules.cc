// Any rules file, applied to one launch.
#include "capture/footprint/rules/rules.h"

#include "checker/triage/lines.h"
#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  const auto lines = checker::EntriesOf("fuzz", input, "rules");
  if (!lines.ok()) return false;
  const std::string pointer("\0\0\0\0\0\1\0\0", 8);
  const std::string members = pointer + std::string("\5\0\0\0\xFF\xFF\xFF\x7F", 8);
  bool accepted = false;
  // One at a time, since a rule that does not fit hides those after it.
  for (const checker::Line& line : *lines) {
    footprint::Rules rules;
    if (!rules.Add(line.source, line.text).ok()) continue;
    accepted = true;
    for (const char* kernel : {"mixed", "large"}) {
      footprint::Footprint found;
      rules.Apply(
          {.kernel = kernel, .arguments = {pointer, pointer, "\3", members, "\x80\xFF", pointer}},
          footprint::Memory(), found);
      for (const footprint::Access& access : found.accesses) {
        Require(access.region.run_bytes > 0 && access.region.start >= 0,
                "an access has bytes, and they lie in memory");
      }
    }
  }
  return accepted;
}

}  // namespace racecheck::fuzz
