#include <vector>

#include "cli/commands/commands.h"
#include "cli/save.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<int> Import(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto opened, OpenTraces(arguments.operands));
  const std::vector<const trace::Input*> inputs = Pointers(opened);
  RETURN_IF_ERROR(CheckDestination(arguments, inputs));
  RETURN_IF_ERROR(SaveAsGiven(arguments, inputs));
  return kExitClean;
}

}  // namespace

Command ImportCommand() {
  return {
      .name = "import",
      .operands = "FILE...",
      .summary = "Convert the files of PyPTO, MSCCL, RCCL or MSCCL++ to a trace.",
      .details =
          "Every command reads these files directly; convert them to keep or edit the trace. It "
          "is\n"
          "text if its name ends in .txtpb. PyPTO's files, or their folder, make one trace. "
          "Several\n"
          "plans make a directory with a trace for each.\n",
      .flags = {{.name = "output",
                 .value = "PATH",
                 .help = "the file to write, or for several plans the directory"}},
      .examples = {{"racecheck import allreduce.xml --output=allreduce.txtpb", "convert one plan"},
                   {"racecheck import output/ --output=run.trace", "convert a PyPTO run"}},
      .folder_output = {"output", IsSavedInput},
      .run = Import,
  };
}

}  // namespace racecheck::cli
