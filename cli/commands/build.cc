#include "cli/commands/commands.h"
#include "cli/launch/relink.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<int> Build(const Arguments& arguments) {
  if (arguments.operands.empty()) {
    return InvalidInput("no build was given: racecheck build -- COMMAND");
  }
  return BuildWithSharedRuntime(arguments.operands);
}

}  // namespace

Command BuildCommand() {
  return {
      .name = "build",
      .operands = "-- COMMAND...",
      .summary = "Run a build so that it links the shared CUDA runtime, which --virtual needs.",
      .details =
          "Wherever nvcc, GCC or Clang would link libcudart_static.a, it links the libcudart.so\n"
          "beside it, and adds that folder to the run path. No build file changes. An up-to-date\n"
          "build links nothing, so first delete the programs and shared libraries; object files\n"
          "can stay. The exit code is that of COMMAND.\n",
      .examples = {{"racecheck build -- make", "link for `run --virtual`"},
                   {"racecheck build -- cmake --build build", "configure it as usual first"},
                   {"racecheck build -- nvcc engine.cu -o engine", "or name the compiler"}},
      .run = Build,
  };
}

}  // namespace racecheck::cli
