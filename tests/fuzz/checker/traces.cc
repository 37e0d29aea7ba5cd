// Any file, through everything that `racecheck FILE` does: it may be a trace or an imported plan.
#include <cstdint>
#include <string>
#include <vector>

#include "checker/check.h"
#include "checker/report/json.h"
#include "checker/report/text.h"
#include "tests/fuzz/fuzz.h"
#include "trace/open/open.h"
#include "trace/read/read_ahead.h"
#include "trace/read/testing.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  const auto owned = trace::OpenInputs(std::vector{WriteScratchFile("input", input)});
  if (!owned.ok()) return false;
  std::vector<const trace::Input*> inputs;
  for (const auto& each : *owned) inputs.push_back(each.get());
  if (inputs.size() == 1) {
    const uint64_t direct_ops = input.size() % 3 == 0 ? 0 : trace::ReadAhead::kNever;
    Require(trace::ReadAllAhead(*inputs[0], direct_ops) == trace::ReadAll(*inputs[0]),
            "the quick way to read gives the same");
  }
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
