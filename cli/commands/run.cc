#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "capture/log/environment.h"
#include "cli/checking.h"
#include "cli/commands/commands.h"
#include "cli/launch/capturer.h"
#include "cli/launch/trace_files.h"
#include "cli/live/watcher.h"
#include "cli/rules.h"
#include "cli/save.h"
#include "cli/traces.h"
#include "common/scratch.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

// Past this, findings lose their context.
constexpr char kMostKept[] = "256M";

// The first of these flags that is given, or "".
std::string FirstOf(const Arguments& arguments, std::initializer_list<const char*> flags) {
  const auto* given = std::ranges::find_if(flags, [&](auto flag) { return arguments.Has(flag); });
  return given == flags.end() ? "" : *given;
}

absl::Status CheckUsage(const Arguments& arguments) {
  if (arguments.Has("replay")) {
    if (!arguments.operands.empty()) return InvalidInput("--replay runs no program");
    std::string needless = FirstOf(arguments, {"virtual", "timeout", "keep-logs", "digests", "job",
                                               "stop-at-error", "max-kept"});
    if (needless.empty()) needless = FirstVirtualFlag(arguments);
    if (needless.empty()) return absl::OkStatus();
    return InvalidInput("--replay runs no program, so it takes no --", needless);
  }
  if (arguments.operands.empty()) {
    return InvalidInput("no program was given: racecheck run -- COMMAND");
  }
  if (arguments.Has("trace") && arguments.Has("max-kept")) {
    return InvalidInput("--trace keeps the whole trace, so it takes no --max-kept");
  }
  const std::string needless =
      FirstOf(arguments, {"trace", "keep-logs", "stop-at-error", "max-kept", "max-memory", "output",
                          "also", "strict", "suppressions", "baseline", "write-baseline", "rules",
                          "profiler-window", "list-inexact"});
  if (!arguments.Has("job") || needless.empty()) return absl::OkStatus();
  return InvalidInput("--job checks nothing, so it takes no --", needless,
                      "; check its folder afterwards, with `racecheck run --replay=FOLDER`");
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

absl::StatusOr<Conditions> ConditionsOfRun(const Arguments& arguments) {
  ASSIGN_OR_RETURN(Conditions conditions, ConditionsFrom(arguments));
  if (arguments.Has("digests")) conditions.variables[log::kDigestsVariable] = "1";
  return conditions;
}

// A launcher goes by the exit code, so that is the program's.
absl::StatusOr<int> RunAsPart(const Arguments& arguments, Capturer& capturer) {
  ASSIGN_OR_RETURN(const Conditions conditions, ConditionsOfRun(arguments));
  ASSIGN_OR_RETURN(const Outcome outcome,
                   capturer.RunAsPart({arguments.operands}, conditions, arguments.Get("job")));
  const int status = outcome.statuses.at(outcome.program);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

struct Traced {
  std::vector<std::string> traces;
  std::optional<report::Report> report;  // If checking the traces would give no better one.
  absl::Status kept;                     // Why something that was to be kept was not.
};

absl::StatusOr<Traced> RunLive(const Arguments& arguments, Capturer& capturer, Checking& checking,
                               const fs::path& folder) {
  ASSIGN_OR_RETURN(const Conditions conditions, ConditionsOfRun(arguments));
  ASSIGN_OR_RETURN(
      const uint64_t most_kept,
      ParseSize("max-kept", arguments.Has("max-kept") ? arguments.Get("max-kept") : kMostKept));
  std::error_code ignored;
  const fs::path kept_logs =
      arguments.Has("keep-logs") ? fs::absolute(arguments.Get("keep-logs"), ignored) : fs::path();
  Watcher watcher(checking, arguments, arguments.Has("trace") ? UINT64_MAX : most_kept);
  ASSIGN_OR_RETURN(Captured captured,
                   capturer.Run({arguments.operands}, conditions, folder, kept_logs, &watcher));
  Traced traced = {std::move(captured.traces), watcher.Conclude(), captured.kept_logs};
  if (arguments.Has("trace") && !watcher.keeps_all()) {
    traced.kept =
        absl::UnavailableError("cannot write the trace: " + watcher.keeping_error().message());
  }
  return traced;
}

absl::StatusOr<Traced> Replay(const Arguments& arguments, Capturer& capturer,
                              const Checking& checking, const fs::path& folder) {
  const std::unique_ptr<MemoryBudget> budget = checking.StartBudget();
  ASSIGN_OR_RETURN(auto traces, capturer.Replay(arguments.Get("replay"), folder));
  return Traced{std::move(traces)};
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckUsage(arguments));
  ASSIGN_OR_RETURN(Capturer capturer, Capturer::Open(arguments));
  if (arguments.Has("job")) return RunAsPart(arguments, capturer);
  const bool replays = arguments.Has("replay");
  ASSIGN_OR_RETURN(Checking checking, Checking::Open(arguments, {replays ? arguments.Get("replay")
                                                                         : arguments.operands[0]}));
  RETURN_IF_ERROR(CheckTracePath(arguments));
  const ScratchFolder scratch;
  RETURN_IF_ERROR(scratch.status());

  ASSIGN_OR_RETURN(Traced traced, replays ? Replay(arguments, capturer, checking, scratch.path())
                                          : RunLive(arguments, capturer, checking, scratch.path()));
  WarnOfUnused(capturer.rules());
  if (arguments.Has("trace")) traced.kept.Update(KeepTrace(arguments.Get("trace"), traced.traces));
  if (!traced.report) {
    ASSIGN_OR_RETURN(traced.report, checking.Check(traced.traces));
  }
  if (capturer.inexact()) AddToReport(*capturer.inexact(), *traced.report);
  const absl::StatusOr<int> exit_code = checking.Deliver(*std::move(traced.report));
  return traced.kept.ok() ? exit_code : traced.kept;
}

}  // namespace

Command RunCommand() {
  std::vector<Flag> flags = {
      {.name = "trace",
       .value = "PATH",
       .help = "keep the trace: a file, or a folder for several processes"},
      {.name = "timeout", .value = "S", .help = "stop the program after S seconds, and report"},
      StopAtErrorFlag(),
      {.name = "max-kept",
       .value = "SIZE",
       .help = absl::StrCat("disk for the trace that explains findings (default ", kMostKept, ")")},
      {.name = "digests", .help = "hash what each op reads and writes, for `racecheck diff`"},
      {.name = "list-inexact", .help = "list the kernels that were not exact, with rules for them"},
      {.name = "keep-logs", .value = "FOLDER", .help = "keep the raw logs there"},
      {.name = "job", .value = "FOLDER", .help = "be one node or rank of a job: only log, there"},
      {.name = "replay",
       .value = "FOLDER",
       .help = "check kept logs, or a job's, in place of a program"}};
  return {
      .name = "run",
      .operands = "-- COMMAND...",
      .summary = "Run an unmodified CUDA or HIP program, and check what it asked the GPU to do.",
      .details =
          "It follows the program's threads and child processes, and tells of each finding at "
          "once.\n"
          "The report comes at the end, even after a crash, a timeout or Ctrl-C. The exit code is\n"
          "that of `check`, not the program's: if the program fails or makes no GPU call, and\n"
          "nothing is found, it is 3.\n",
      .flags = WithCheckFlags(WithCaptureFlags(std::move(flags))),
      .examples = {{"racecheck run -- ./engine", "check a run on the GPU"},
                   {"racecheck run --virtual --devices=2 -- ./engine", "check it without one"},
                   {"racecheck run --trace=run.pb --timeout=60 -- ./engine", "keep the trace"},
                   {"mpirun racecheck run --job=logs -- ./engine", "log a job on many machines"},
                   {"racecheck run --replay=logs", "check that job"}},
      .folder_output = {"trace", [](const fs::path& file, auto) { return IsCapturedTrace(file); }},
      .run = Run,
  };
}

}  // namespace racecheck::cli
