#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "capture/lower/lower.h"
#include "cli/checking.h"
#include "cli/commands/commands.h"
#include "cli/launch/log_folder.h"
#include "cli/launch/probes.h"
#include "cli/launch/program.h"
#include "cli/rules.h"
#include "cli/save.h"
#include "cli/traces.h"
#include "common/scratch.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kMaxDevices = 64;
constexpr char kTracePrefix[] = "process-";

absl::Status CheckUsage(const Arguments& arguments) {
  // A flag with choices always has a value.
  const auto is_set = [&](const std::string& flag) {
    return flag == "execute" ? arguments.Get(flag) != "auto" : arguments.Has(flag);
  };
  if (!arguments.Has("replay")) {
    if (arguments.operands.empty())
      return InvalidInput("no program was given: racecheck run -- COMMAND");
    for (const char* flag : {"devices", "execute", "seed"}) {
      if (is_set(flag) && !arguments.Has("virtual"))
        return InvalidInput("--", flag, " needs --virtual");
    }
    return absl::OkStatus();
  }
  if (!arguments.operands.empty()) return InvalidInput("--replay runs no program");
  for (const char* flag : {"virtual", "devices", "execute", "seed", "timeout", "keep-logs"}) {
    if (is_set(flag)) return InvalidInput("--replay runs no program, so it takes no --", flag);
  }
  return absl::OkStatus();
}

bool IsOwnTrace(const fs::path& file) {
  return RE2::FullMatch(file.filename().string(), absl::StrCat(kTracePrefix, R"(\d+\.pb)"));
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
    if (IsOwnTrace(file) || file.filename().string().starts_with('.')) continue;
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
    if (IsOwnTrace(file)) fs::remove(file, ignored);
  }
  return SaveJob(inputs, path);
}

// Runs the program, and seals its logs. Returns how the run fell short.
absl::StatusOr<std::vector<std::string>> Capture(const Arguments& arguments, const fs::path& logs,
                                                 const fs::path& scratch) {
  const bool is_virtual = arguments.Has("virtual");
  uint32_t devices = 1;
  if (arguments.Has("devices") && (!absl::SimpleAtoi(arguments.Get("devices"), &devices) ||
                                   devices < 1 || devices > kMaxDevices)) {
    return InvalidInput("--devices takes a number from 1 to ", kMaxDevices, ", not \"",
                        arguments.Get("devices"), "\"");
  }
  uint32_t seed = 0;
  if (arguments.Has("seed") && !absl::SimpleAtoi(arguments.Get("seed"), &seed)) {
    return InvalidInput("--seed takes a number from 0 to ", UINT32_MAX, ", not \"",
                        arguments.Get("seed"), "\"");
  }
  ASSIGN_OR_RETURN(const TimeLimit limit, TimeLimitFrom(arguments));
  ASSIGN_OR_RETURN(const std::string program, FindProgram(arguments.operands.front()));
  ASSIGN_OR_RETURN(
      const Variables variables,
      ProbeVariables({.virtual_devices = is_virtual ? std::optional(devices) : std::nullopt,
                      .execute = arguments.Has("execute") ? arguments.Get("execute") : "auto",
                      .seed = seed,
                      .watch_host = arguments.Get("watch-host") != "off",
                      .copy_images = arguments.Has("keep-logs"),
                      .log_directory = logs,
                      .scratch_directory = scratch}));
  ASSIGN_OR_RETURN(const std::unique_ptr<LogFolder> folder, LogFolder::Prepare(logs));

  ASSIGN_OR_RETURN(const Outcome outcome,
                   RunProgram({arguments.operands, variables}, limit, &folder->roster()));
  std::string known;
  if (is_virtual && HasStaticCudart(program)) {
    known = absl::StrCat(program,
                         " links the CUDA runtime statically, so --virtual cannot stand in for it; "
                         "delete it and build again under `racecheck build -- COMMAND`, or with "
                         "`nvcc -cudart shared`");
  }
  return folder->Seal(outcome, known);
}

// Writes a trace for each process into `directory`, and returns their paths.
absl::StatusOr<std::vector<std::string>> LowerInto(const fs::path& directory, const Logs& logs,
                                                   const lower::Options& options) {
  const auto path_of = [&](const char* prefix, size_t number) {
    return directory / absl::StrCat(prefix, number, ".pb");
  };
  std::map<uint32_t, int> files;  // By log.
  const absl::Status lowered = lower::Lower(logs.logs, options, [&](uint32_t log) {
    files[log] =
        open(path_of("log-", log).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return trace::DescriptorSink(files[log]);
  });
  std::vector<std::string> traces;
  for (const auto& [log, file] : files) {
    close(file);
    traces.push_back(path_of(kTracePrefix, traces.size()));
    std::rename(path_of("log-", log).c_str(), traces.back().c_str());
  }
  RETURN_IF_ERROR(lowered);
  return traces;
}

const char* WhyNoCalls(const Arguments& arguments, const Logs& logs) {
  if (logs.logs.empty()) return "the program made no GPU call that a probe could see";
  return arguments.Has("virtual") || arguments.Has("replay")
             ? "the program made no GPU call"
             : "the program made no GPU call that reached a driver; without a GPU, use --virtual";
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckUsage(arguments));
  ASSIGN_OR_RETURN(footprint::Rules rules, LoadRules(arguments));
  const bool replays = arguments.Has("replay");
  ASSIGN_OR_RETURN(
      const Checking checking,
      Checking::Open(arguments, {replays ? arguments.Get("replay") : arguments.operands[0]}));
  RETURN_IF_ERROR(CheckTracePath(arguments));
  const ScratchFolder scratch;
  RETURN_IF_ERROR(scratch.status());

  std::error_code ignored;
  fs::path log_path = scratch.path() / "logs";
  if (arguments.Has("keep-logs")) log_path = fs::absolute(arguments.Get("keep-logs"), ignored);
  if (replays) log_path = arguments.Get("replay");
  ASSIGN_OR_RETURN(
      const std::vector<std::string> shortfalls,
      replays ? std::vector<std::string>() : Capture(arguments, log_path, scratch.path()));
  ASSIGN_OR_RETURN(Logs logs, OpenLogs(log_path));
  if (replays && logs.logs.empty())
    return InvalidInput(log_path.string() + ": it holds no raw log");
  // Open files outlive their names, and an interruption from here on leaves little behind.
  fs::remove_all(scratch.path() / "logs", ignored);

  const lower::Options options = {.rules = &rules,
                                  .gaps = replays ? logs.shortfalls : shortfalls,
                                  .uninitialized = arguments.Has("uninitialized"),
                                  .profiler_window = arguments.Has("profiler-window"),
                                  .no_calls_gap = WhyNoCalls(arguments, logs)};
  ASSIGN_OR_RETURN(const std::vector<std::string> traces, LowerInto(scratch.path(), logs, options));
  logs = Logs();
  WarnOfUnused(rules);

  const absl::Status kept =
      arguments.Has("trace") ? KeepTrace(arguments.Get("trace"), traces) : absl::OkStatus();
  ASSIGN_OR_RETURN(report::Report report, checking.Check(traces));
  const absl::StatusOr<int> exit_code = checking.Deliver(report);
  return kept.ok() ? exit_code : kept;
}

}  // namespace

Command RunCommand() {
  std::vector<Flag> flags = {
      {.name = "virtual",
       .help = "use stand-ins for the GPU libraries, which run kernels on the CPU"},
      {.name = "devices", .value = "N", .help = "how many virtual devices there are (default 1)"},
      {.name = "execute",
       .choices = {"auto", "always", "never"},
       .help = "which kernels a virtual device runs; auto skips those that cost too much"},
      {.name = "seed",
       .value = "N",
       .help = "shuffle the order of each kernel's blocks and warps; 0, the default, does not"},
      {.name = "trace",
       .value = "PATH",
       .help = "keep the trace: a file, or a folder for several processes"},
      {.name = "timeout", .value = "S", .help = "stop the program after S seconds, and report"},
      {.name = "watch-host",
       .choices = {"auto", "on", "off"},
       .help = "see the host touch pinned and managed memory; auto is on"},
      {.name = "uninitialized", .help = "report reads of device memory that nothing has written"},
      {.name = "profiler-window", .help = "check only the work between cudaProfilerStart and Stop"},
      RulesFlag(),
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
      .flags = WithCheckFlags(std::move(flags)),
      .examples = {{"racecheck run -- ./engine", "check a run on the GPU"},
                   {"racecheck run --virtual --devices=2 -- ./engine", "check it without one"},
                   {"racecheck run --trace=run.pb --timeout=60 -- ./engine", "keep the trace"}},
      .folder_output = {"trace", [](const fs::path& file, auto) { return IsOwnTrace(file); }},
      .run = Run,
  };
}

}  // namespace racecheck::cli
