#include "checker/draw/export.h"

#include <string_view>

#include "cli/commands/commands.h"
#include "cli/progress.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<int> Export(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto inputs, OpenTraces(arguments.operands));
  ASSIGN_OR_RETURN(const auto output, Output::Open(arguments));
  if (output->is_terminal()) {
    return InvalidInput("a timeline is for a viewer; give --output=FILE or a pipe");
  }
  const auto write = [&](std::string_view text) { return output->Write(text); };
  RETURN_IF_ERROR(
      checker::Export(Progress(Pointers(inputs)).inputs(), OptionsFrom(arguments), write));
  return Conclude(*output, "", kExitClean);
}

}  // namespace

Command ExportCommand() {
  return {
      .name = "export",
      .operands = "TRACE...",
      .summary = "Write a timeline for Perfetto: a track for each queue, an arrow for each wait.",
      .details =
          "The file is Chrome trace-event JSON. Time is logical: every op is as long as any other\n"
          "and starts as soon as its waits allow. The ops of each finding are marked.\n"
          "Exits 0 whatever the findings.\n",
      .flags = {OutputFlag(), StrictFlag()},
      .examples = {{"racecheck export run.trace --output=timeline.json", "export one process"},
                   {"racecheck export traces/ | gzip >timeline.json.gz", "export a large job"}},
      .run = Export,
  };
}

}  // namespace racecheck::cli
