#include "cli/launch/capturer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "capture/log/environment.h"
#include "cli/launch/log_folder.h"
#include "cli/launch/probes.h"
#include "cli/rules.h"
#include "common/scratch.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kMaxDevices = 64;
constexpr char kTracePrefix[] = "process-";
constexpr char kNoCalls[] = "the program made no GPU call";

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

std::string WhyNoCalls(const Logs& logs, bool is_virtual) {
  if (logs.logs.empty()) return absl::StrCat(kNoCalls, " that a probe could see");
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

bool IsCapturedTrace(const fs::path& file) {
  return RE2::FullMatch(file.filename().string(), absl::StrCat(kTracePrefix, R"(\d+\.pb)"));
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

absl::StatusOr<Captured> Capturer::Run(Invocation invocation, const Conditions& conditions,
                                       const fs::path& folder, const fs::path& kept_logs) {
  ASSIGN_OR_RETURN(const std::string program, FindProgram(invocation.words.front()));
  std::optional<ScratchFolder> scratch(std::in_place);
  RETURN_IF_ERROR(scratch->status());
  const fs::path log_path = kept_logs.empty() ? scratch->path() / "logs" : kept_logs;
  ASSIGN_OR_RETURN(
      const Variables probes,
      ProbeVariables(
          {.virtual_devices = is_virtual_ ? std::optional(conditions.devices) : std::nullopt,
           .execute = execute_,
           .seed = conditions.seed,
           .watch_host = watch_host_,
           .copy_images = !kept_logs.empty(),
           .log_directory = log_path,
           .scratch_directory = scratch->path(),
           .variables = conditions.variables}));
  for (const auto& [name, value] : probes) invocation.variables[name] = value;

  // So that a result which rests on bytes that nothing wrote differs from the gentle run's.
  if (uninitialized_ && conditions.seed != 0) invocation.variables[log::kGarbageVariable] = "1";

  Captured captured;
  ASSIGN_OR_RETURN(std::unique_ptr<LogFolder> log_folder, LogFolder::Prepare(log_path));
  log_folder->roster().replay.plan = conditions.replay;
  ASSIGN_OR_RETURN(captured.outcome,
                   RunProgram(std::move(invocation), limit_, &log_folder->roster()));
  const std::string known = is_virtual_ ? WhyNoStandIn(program) : "";
  std::vector<std::string> shortfalls = log_folder->Seal(captured.outcome, known);
  const bool has_calls = log_folder->roster().gpu_logs > 0;
  captured.replay = log_folder->roster().replay.result;
  log_folder.reset();

  ASSIGN_OR_RETURN(const Logs logs, OpenLogs(log_path));
  // Open files outlive their names, and an interruption from here on leaves little behind.
  scratch.reset();
  const std::string why_no_calls = WhyNoCalls(logs, is_virtual_);
  if (!has_calls) captured.why_no_calls = known.empty() ? why_no_calls : known;
  lower::Options options = LoweringOptions(std::move(shortfalls), why_no_calls);
  if (conditions.replay.is_on) options.origins = &captured.origins;
  ASSIGN_OR_RETURN(captured.traces, LowerInto(folder, logs, options));
  return captured;
}

absl::StatusOr<std::vector<std::string>> Capturer::Replay(const fs::path& kept_logs,
                                                          const fs::path& folder) {
  ASSIGN_OR_RETURN(const Logs logs, OpenLogs(kept_logs));
  if (logs.logs.empty()) return InvalidInput(kept_logs.string() + ": it holds no raw log");
  return LowerInto(folder, logs, LoweringOptions(logs.shortfalls, kNoCalls));
}

lower::Options Capturer::LoweringOptions(std::vector<std::string> gaps, std::string no_calls_gap) {
  return {.rules = &rules_,
          .gaps = std::move(gaps),
          .uninitialized = uninitialized_,
          .profiler_window = profiler_window_,
          .no_calls_gap = std::move(no_calls_gap),
          .inexact = inexact_ ? &*inexact_ : nullptr};
}

}  // namespace racecheck::cli
