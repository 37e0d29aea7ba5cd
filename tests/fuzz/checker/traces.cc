// Any file, through everything that `racecheck FILE` does: it may be a trace or an imported plan.
#include <string>
#include <vector>

#include "checker/check.h"
#include "checker/report/json.h"
#include "checker/report/text.h"
#include "tests/fuzz/fuzz.h"
#include "trace/open.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  const auto owned = trace::OpenInputs(std::vector{WriteScratchFile("input", input)});
  if (!owned.ok()) return false;
  std::vector<const trace::Input*> inputs;
  for (const auto& each : *owned) inputs.push_back(each.get());
  checker::Options options;
  options.draw_scenes = input.size() % 4 == 0;
  const auto report = checker::Check(inputs, options);
  if (!report.ok()) {
    Require(!report.status().message().empty(), "a refusal names its cause");
    return false;
  }
  Require(report->verdict() != "clean" || report->summary().errors() == 0, "clean has no errors");
  Require(!report::ToText(*report).empty() && !report::ToJson(*report).empty(),
          "the report can be written");
  return true;
}

}  // namespace racecheck::fuzz
