#include "cli/launch/capturer.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "capture/log/environment.h"
#include "cli/launch/job_folder.h"
#include "cli/launch/log_folder.h"
#include "cli/launch/pipeline.h"
#include "cli/launch/probes.h"
#include "cli/rules.h"
#include "common/scratch.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;
using lower::kNoCalls;

constexpr uint32_t kMaxDevices = 64;

std::string WhyNoCalls(bool has_logs, bool is_virtual) {
  if (!has_logs) return absl::StrCat(kNoCalls, " that a probe could see");
  if (is_virtual) return kNoCalls;
  return absl::StrCat(kNoCalls, " that reached a driver; without a GPU, use --virtual");
}

// Why the stand-ins cannot serve the program, or "".
std::string WhyNoStandIn(const std::string& program) {
  if (!HasStaticCudart(program)) return "";
  return absl::StrCat(program,
                      " links the CUDA runtime statically, so --virtual cannot stand in for it; "
                      "delete it and build again under `racecheck build -- COMMAND`, or with "
                      "`nvcc -cudart shared`");
}

}  // namespace

std::vector<Flag> WithCaptureFlags(std::vector<Flag> own) {
  std::vector<Flag> flags = {
      {.name = "virtual",
       .help = "use stand-ins for the GPU libraries, which run kernels on the CPU"},
      {.name = "devices", .value = "N", .help = "how many virtual devices there are (default 1)"},
      {.name = "execute",
       .choices = {"auto", "always", "never"},
       .help = "which kernels a virtual device runs; auto skips those that cost too much"},
      {.name = "seed",
       .value = "N",
       .help = "shuffle the order of streams, blocks and warps; 0, the default, does not"},
      {.name = "watch-host",
       .choices = {"auto", "on", "off"},
       .help = "see the host touch pinned and managed memory; auto is on"},
      {.name = "uninitialized", .help = "report reads of device memory that nothing has written"},
      {.name = "profiler-window", .help = "check only the work between cudaProfilerStart and Stop"},
      RulesFlag()};
  for (Flag& flag : own) {
    const auto same = std::ranges::find(flags, flag.name, &Flag::name);
    (same == flags.end() ? flags.emplace_back() : *same) = std::move(flag);
  }
  return flags;
}

absl::StatusOr<uint32_t> ParseDevices(const std::string& text) {
  uint32_t devices = 0;
  if (absl::SimpleAtoi(text, &devices) && devices >= 1 && devices <= kMaxDevices) return devices;
  return InvalidInput("--devices takes a number from 1 to ", kMaxDevices, ", not \"", text, "\"");
}

absl::StatusOr<uint32_t> SeedFrom(const Arguments& arguments) {
  uint32_t seed = 0;
  if (!arguments.Has("seed") || absl::SimpleAtoi(arguments.Get("seed"), &seed)) return seed;
  return InvalidInput("--seed takes a number from 0 to ", UINT32_MAX, ", not \"",
                      arguments.Get("seed"), "\"");
}

absl::StatusOr<Conditions> ConditionsFrom(const Arguments& arguments) {
  Conditions conditions;
  if (arguments.Has("devices")) {
    ASSIGN_OR_RETURN(conditions.devices, ParseDevices(arguments.Get("devices")));
  }
  ASSIGN_OR_RETURN(conditions.seed, SeedFrom(arguments));
  return conditions;
}

std::string FirstVirtualFlag(const Arguments& arguments) {
  for (const std::string flag : {"devices", "execute", "seed"}) {
    // A flag with choices always has a value.
    const bool is_default = flag == "execute" && arguments.Get(flag) == "auto";
    if (arguments.Has(flag) && !is_default) return flag;
  }
  return "";
}

absl::StatusOr<Capturer> Capturer::Open(const Arguments& arguments) {
  Capturer capturer;
  capturer.is_virtual_ = arguments.Has("virtual");
  const std::string flag = FirstVirtualFlag(arguments);
  if (!flag.empty() && !capturer.is_virtual_) return InvalidInput("--", flag, " needs --virtual");
  capturer.execute_ = arguments.Has("execute") ? arguments.Get("execute") : "auto";
  capturer.watch_host_ = arguments.Get("watch-host") != "off";
  capturer.uninitialized_ = arguments.Has("uninitialized");
  capturer.profiler_window_ = arguments.Has("profiler-window");
  ASSIGN_OR_RETURN(capturer.limit_, TimeLimitFrom(arguments));
  ASSIGN_OR_RETURN(capturer.rules_, LoadRules(arguments));
  if (arguments.Has("list-inexact")) capturer.inexact_.emplace();
  return capturer;
}

absl::StatusOr<std::string> Capturer::AddProbes(const Conditions& conditions, const fs::path& logs,
                                                bool are_logs_kept, const ScratchFolder& scratch,
                                                Invocation& invocation) const {
  ASSIGN_OR_RETURN(const std::string program, FindProgram(invocation.words.front()));
  RETURN_IF_ERROR(scratch.status());
  ASSIGN_OR_RETURN(
      const Variables probes,
      ProbeVariables(
          {.virtual_devices = is_virtual_ ? std::optional(conditions.devices) : std::nullopt,
           .execute = execute_,
           .seed = conditions.seed,
           .watch_host = watch_host_,
           .copy_images = are_logs_kept,
           .log_directory = logs,
           .scratch_directory = scratch.path(),
           .variables = conditions.variables}));
  for (const auto& [name, value] : probes) invocation.variables[name] = value;
  // So that a result which rests on bytes that nothing wrote differs from the gentle run's.
  if (uninitialized_ && conditions.seed != 0) {
    invocation.variables[log::kGarbageVariable] = std::string("1");
  }
  return is_virtual_ ? WhyNoStandIn(program) : "";
}

absl::StatusOr<Captured> Capturer::Run(Invocation invocation, const Conditions& conditions,
                                       const fs::path& folder, const fs::path& kept_logs,
                                       Watcher* watcher) {
  const ScratchFolder scratch;
  const bool keeps_logs = !kept_logs.empty();
  const fs::path log_path = keeps_logs ? kept_logs : scratch.path() / "logs";
  ASSIGN_OR_RETURN(const std::string known,
                   AddProbes(conditions, log_path, keeps_logs, scratch, invocation));
  ASSIGN_OR_RETURN(const auto log_folder, LogFolder::Prepare(log_path, /*has_reader=*/true));
  log::Roster& roster = log_folder->roster();
  roster.replay.plan = conditions.replay;

  Captured captured;
  lower::Options options = LoweringOptions();
  if (conditions.replay.is_on) options.origins = &captured.origins;
  if (watcher != nullptr) options.compression = trace::Compression::kZstd;
  Pipeline pipeline(*log_folder, keeps_logs, options, folder, watcher);
  ASSIGN_OR_RETURN(captured.outcome,
                   RunProgram(std::move(invocation), limit_, &roster,
                              [&](bool is_ending) { return pipeline.Turn(is_ending); }));
  const LiveLogs& logs = pipeline.Drain();
  captured.kept_logs = logs.KeepingStatus();
  captured.replay = roster.replay.result;

  std::vector<LoggedProcess> processes = logs.Processes();
  std::vector<std::string> unread;
  for (const LoggedProcess& process : log_folder->ProcessesWithoutRings()) {
    processes.push_back(process);
    if (process.state.has_gpu_calls == 0) continue;
    unread.push_back(absl::StrCat("process ", process.pid, " could not open ",
                                  (log_path / log::kRosterFile).string(),
                                  ", so its log was not read; use --keep-logs, then --replay"));
  }
  const Shortfalls shortfalls = FindShortfalls(captured.outcome, roster, processes, known);
  Seal(processes, shortfalls);

  lower::Lowering::Ending ending = {shortfalls.of_run, WhyNoCalls(!processes.empty(), is_virtual_)};
  std::ranges::remove_copy(shortfalls.of_processes, std::back_inserter(ending.gaps), "");
  std::ranges::move(unread, std::back_inserter(ending.gaps));
  if (roster.gpu_logs == 0) captured.why_no_calls = known.empty() ? ending.no_calls_gap : known;
  ASSIGN_OR_RETURN(captured.traces, pipeline.Finish(std::move(ending)));
  return captured;
}

absl::StatusOr<Outcome> Capturer::RunAsPart(Invocation invocation, Conditions conditions,
                                            const fs::path& job) {
  RETURN_IF_ERROR(FindProgram(invocation.words.front()).status());
  ASSIGN_OR_RETURN(const Part part, AddPart(job));
  ASSIGN_OR_RETURN(const auto log_folder, LogFolder::Prepare(part.folder, /*has_reader=*/false));
  RETURN_IF_ERROR(SignPart(part));
  conditions.variables[log::kMeetingDirectoryVariable] = part.meeting;
  const ScratchFolder scratch;
  ASSIGN_OR_RETURN(const std::string known,
                   AddProbes(conditions, part.folder, /*are_logs_kept=*/true, scratch, invocation));
  log::Roster& roster = log_folder->roster();
  const Meanwhile meanwhile = is_virtual_ ? ShareProgress(part, roster) : nullptr;
  ASSIGN_OR_RETURN(Outcome outcome, RunProgram(std::move(invocation), limit_, &roster, meanwhile));

  const std::vector<LoggedProcess> processes = log_folder->ProcessesWithoutRings();
  Shortfalls shortfalls = FindShortfalls(outcome, roster, processes, known);
  for (std::vector<std::string>* reasons : {&shortfalls.of_run, &shortfalls.of_processes}) {
    for (std::string& reason : *reasons) {
      if (!reason.empty()) reason = absl::StrCat("on ", part.Name(), ", ", reason);
    }
  }
  Seal(processes, shortfalls);
  return outcome;
}

absl::StatusOr<std::vector<std::string>> Capturer::Replay(const fs::path& kept_logs,
                                                          const fs::path& folder) {
  ASSIGN_OR_RETURN(const Logs logs, OpenLogsOrJob(kept_logs));
  if (logs.logs.empty()) return InvalidInput(kept_logs.string() + ": it holds no raw log");
  lower::Options options = LoweringOptions();
  options.gaps = logs.shortfalls;
  options.lacks_logs = logs.lacks_logs;
  options.compression = trace::Compression::kZstd;
  TraceFiles files(folder);
  RETURN_IF_ERROR(lower::Lower(logs.logs, options, files.Sinks()));
  return files.Close();
}

lower::Options Capturer::LoweringOptions() {
  return {.rules = &rules_,
          .uninitialized = uninitialized_,
          .profiler_window = profiler_window_,
          .memory_is_short = &MemoryBudget::is_short(),
          .inexact = inexact_ ? &*inexact_ : nullptr};
}

}  // namespace racecheck::cli
