#include <string_view>

#include "checker/report/printable.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/traces.h"
#include "common/status.h"
#include "trace/inspect/print.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<int> Dump(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto inputs, OpenTraces(arguments.operands));
  ASSIGN_OR_RETURN(const auto output, Output::Open(arguments));
  const auto write = [&](std::string_view text) { return output->Write(text); };
  for (const auto& input : inputs) {
    if (inputs.size() > 1) write("# " + report::Printable(input->name()) + "\n");
    RETURN_IF_ERROR(trace::PrintText(*input, write));
  }
  RETURN_IF_ERROR(output->Commit());
  return kExitClean;
}

}  // namespace

Command DumpCommand() {
  return {
      .name = "dump",
      .operands = "TRACE...",
      .summary = "Print a trace as text.",
      .details =
          "The text of one file reads back as the same trace, and a cut trace stays cut. Several\n"
          "files are printed in turn, each under its name. A trace that breaks a rule of the\n"
          "format is printed too, so that the op an error names can be looked at.\n",
      .flags = {OutputFlag()},
      .examples = {{"racecheck dump run.trace | less", "read a trace"},
                   {"racecheck dump --output=case.txtpb run.trace", "make a copy to edit"}},
      .run = Dump,
  };
}

}  // namespace racecheck::cli
