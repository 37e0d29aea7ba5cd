#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "capture/log/environment.h"
#include "cli/checking.h"
#include "cli/commands/commands.h"
#include "cli/launch/capturer.h"
#include "cli/rules.h"
#include "cli/save.h"
#include "cli/traces.h"
#include "common/scratch.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

absl::Status CheckUsage(const Arguments& arguments) {
  if (!arguments.Has("replay")) {
    if (!arguments.operands.empty()) return absl::OkStatus();
    return InvalidInput("no program was given: racecheck run -- COMMAND");
  }
  if (!arguments.operands.empty()) return InvalidInput("--replay runs no program");
  std::string needless = FirstVirtualFlag(arguments);
  for (const char* flag : {"digests", "keep-logs", "timeout", "virtual"}) {
    if (arguments.Has(flag)) needless = flag;
  }
  if (needless.empty()) return absl::OkStatus();
  return InvalidInput("--replay runs no program, so it takes no --", needless);
}

// A long run must not end in finding that its trace has nowhere to go.
absl::Status CheckTracePath(const Arguments& arguments) {
  if (!arguments.Has("trace")) return absl::OkStatus();
  const std::string path = arguments.Get("trace");
  std::error_code error;
  std::vector<std::string> others = arguments.operands;
  for (const char* flag :
       {"output", "suppressions", "baseline", "write-baseline", "rules", "keep-logs"}) {
    std::ranges::copy(arguments.GetAll(flag), std::back_inserter(others));
  }
  if (path == "-")
    return InvalidInput("--trace needs a file or a folder; standard output is the program's");
  for (const std::string& other : others) {
    if (other == path || fs::equivalent(other, path, error))
      return InvalidInput("--trace would replace " + other);
  }
  if (path.ends_with('/')) fs::create_directories(path, error);
  if (!path.ends_with('/') && !fs::is_directory(path, error)) return CanSaveTrace(path);
  for (const fs::path& file : FilesIn(path, error)) {
    if (IsCapturedTrace(file) || file.filename().string().starts_with('.')) continue;
    return InvalidInput(path, ": it holds ", file.filename().string(),
                        ", which is not of this job; name a new directory");
  }
  return error ? InvalidInput(path, ": ", error.message()) : absl::OkStatus();
}

absl::Status KeepTrace(const std::string& path, const std::vector<std::string>& traces) {
  ASSIGN_OR_RETURN(const auto opened, OpenTraces(traces));
  const std::vector<const trace::Input*> inputs = Pointers(opened);
  std::error_code ignored;
  if (inputs.size() == 1 && !fs::is_directory(path, ignored)) return SaveTrace(*inputs[0], path);
  if (fs::is_regular_file(path, ignored)) fs::remove(path, ignored);
  for (const fs::path& file : FilesIn(path, ignored)) {
    if (IsCapturedTrace(file)) fs::remove(file, ignored);
  }
  return SaveJob(inputs, path);
}

absl::StatusOr<std::vector<std::string>> Capture(const Arguments& arguments, Capturer& capturer,
                                                 const fs::path& folder) {
  ASSIGN_OR_RETURN(Conditions conditions, ConditionsFrom(arguments));
  if (arguments.Has("digests")) conditions.variables[log::kDigestsVariable] = "1";
  std::error_code ignored;
  const fs::path kept_logs =
      arguments.Has("keep-logs") ? fs::absolute(arguments.Get("keep-logs"), ignored) : fs::path();
  ASSIGN_OR_RETURN(Captured captured,
                   capturer.Run({arguments.operands}, conditions, folder, kept_logs));
  return std::move(captured.traces);
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckUsage(arguments));
  ASSIGN_OR_RETURN(Capturer capturer, Capturer::Open(arguments));
  const bool replays = arguments.Has("replay");
  ASSIGN_OR_RETURN(
      const Checking checking,
      Checking::Open(arguments, {replays ? arguments.Get("replay") : arguments.operands[0]}));
  RETURN_IF_ERROR(CheckTracePath(arguments));
  const ScratchFolder scratch;
  RETURN_IF_ERROR(scratch.status());

  ASSIGN_OR_RETURN(const std::vector<std::string> traces,
                   replays ? capturer.Replay(arguments.Get("replay"), scratch.path())
                           : Capture(arguments, capturer, scratch.path()));
  WarnOfUnused(capturer.rules());

  const absl::Status kept =
      arguments.Has("trace") ? KeepTrace(arguments.Get("trace"), traces) : absl::OkStatus();
  ASSIGN_OR_RETURN(report::Report report, checking.Check(traces));
  if (capturer.inexact()) AddToReport(*capturer.inexact(), report);
  const absl::StatusOr<int> exit_code = checking.Deliver(report);
  return kept.ok() ? exit_code : kept;
}

}  // namespace

Command RunCommand() {
  std::vector<Flag> flags = {
      {.name = "trace",
       .value = "PATH",
       .help = "keep the trace: a file, or a folder for several processes"},
      {.name = "timeout", .value = "S", .help = "stop the program after S seconds, and report"},
      {.name = "digests", .help = "hash what each op reads and writes, for `racecheck diff`"},
      {.name = "list-inexact", .help = "list the kernels that were not exact, with rules for them"},
      {.name = "keep-logs", .value = "FOLDER", .help = "keep the raw logs there"},
      {.name = "replay", .value = "FOLDER", .help = "check kept logs in place of a program"}};
  return {
      .name = "run",
      .operands = "-- COMMAND...",
      .summary = "Run an unmodified CUDA or HIP program, and check what it asked the GPU to do.",
      .details =
          "It follows the program's threads and child processes, and still reports after a crash,\n"
          "a timeout or Ctrl-C. The exit code is that of `check`, not the program's: if the "
          "program\n"
          "fails or makes no GPU call, and nothing is found, it is 3.\n",
      .flags = WithCheckFlags(WithCaptureFlags(std::move(flags))),
      .examples = {{"racecheck run -- ./engine", "check a run on the GPU"},
                   {"racecheck run --virtual --devices=2 -- ./engine", "check it without one"},
                   {"racecheck run --trace=run.pb --timeout=60 -- ./engine", "keep the trace"}},
      .folder_output = {"trace", [](const fs::path& file, auto) { return IsCapturedTrace(file); }},
      .run = Run,
  };
}

}  // namespace racecheck::cli
