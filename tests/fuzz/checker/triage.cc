// Suppression and baseline files.
#include "checker/triage/triage.h"

#include <array>

#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  checker::Triage triage;
  const bool suppresses = triage.AddSuppressions("input", input).ok();
  const bool is_baseline = triage.AddBaseline("input", input).ok();

  std::array<report::Finding, 1> findings;
  findings[0].set_kind("read-write");
  findings[0].set_severity("error");
  findings[0].add_ops()->set_name("copy");
  findings[0].add_ops()->add_frames()->set_file("runtime/layer.cc");
  report::Report report;
  triage.Apply(findings, report);
  Require(suppresses || is_baseline || !findings[0].has_accepted_by(),
          "a refused file accepts nothing");
  return suppresses || is_baseline;
}

}  // namespace racecheck::fuzz
