#include "checker/explain/why.h"

#include <span>
#include <string>

#include "checker/report/json.h"
#include "checker/report/text.h"
#include "cli/commands/commands.h"
#include "cli/progress.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<int> Why(const Arguments& arguments) {
  const std::span<const std::string> operands = arguments.operands;
  if (operands.size() < 3) {
    return InvalidInput("why needs a trace and two sites: racecheck why TRACE A B");
  }
  ASSIGN_OR_RETURN(const auto inputs, OpenTraces(operands.first(operands.size() - 2)));
  ASSIGN_OR_RETURN(const auto output, Output::Open(arguments));
  const std::span<const std::string> sites = operands.last(2);
  ASSIGN_OR_RETURN(const auto why, checker::Why(Progress(Pointers(inputs)).inputs(), sites[0],
                                                sites[1], OptionsFrom(arguments)));
  const bool json = arguments.Get("format") == "json";
  return Conclude(*output,
                  json ? report::ToJson(why) : report::ToText(why, ColorFor(*output, arguments)),
                  why.ordered() ? kExitClean : kExitFindings);
}

}  // namespace

Command WhyCommand() {
  return {
      .name = "why",
      .operands = "TRACE... A B",
      .summary = "Show what orders two ops, or where the order breaks off.",
      .details =
          "A and B are site names, or else RE2 patterns that match part of one. If the two sites\n"
          "race, the racing pair is shown. Otherwise each B is paired with each queue's latest A,\n"
          "and the first unordered pair is shown, or else the first pair.\n"
          "Exits 0 if the pair shown is ordered, and 1 if not.\n",
      .flags = {{.name = "format", .choices = {"text", "json"}, .help = "how to write the answer"},
                OutputFlag(),
                StrictFlag(),
                ColorFlag()},
      .examples = {{"racecheck why run.trace copy_boundary rms_norm", "follow one hand-over"},
                   {"racecheck why traces/ '^upload' 'gemm|attention'", "match sites by pattern"}},
      .run = Why,
  };
}

}  // namespace racecheck::cli
