#include "cli/launch/trials.h"

#include <sys/wait.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/rules.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

uint64_t HashOfFile(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string block(size_t{1} << 16, '\0');
  uint64_t hash = 0;
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    hash = XXH64(block.data(), file.gcount(), hash);
  }
  return hash;
}

std::string LastLine(const fs::path& path) {
  constexpr std::streamoff kMaxBytes = 400;
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  file.seekg(std::max<std::streamoff>(file.tellg() - kMaxBytes, 0));
  std::string last;
  for (std::string line; std::getline(file, line);) {
    absl::StripAsciiWhitespace(&line);
    if (!line.empty()) last = line;
  }
  return last;
}

std::string HowItFailed(const Outcome& outcome, const fs::path& err) {
  if (outcome.stopped_after) {
    return absl::StrCat("was stopped after ", outcome.stopped_after->count(), " s");
  }
  const int status = outcome.statuses.at(outcome.program);
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return "";
  const std::string words = LastLine(err);
  return absl::StrCat(WIFEXITED(status) ? absl::StrCat("exited with ", WEXITSTATUS(status))
                                        : absl::StrCat("was killed by signal ", WTERMSIG(status)),
                      words.empty() ? "" : ": ", words);
}

}  // namespace

Flag KeepFlag() {
  return {.name = "keep", .value = "DIR", .help = "leave each run's trace and output in DIR"};
}

Flag TrialTimeoutFlag() {
  return {
      .name = "timeout", .value = "S", .help = "stop a run after S seconds, as one that failed"};
}

absl::StatusOr<std::unique_ptr<Trials>> Trials::Open(const Arguments& arguments) {
  ASSIGN_OR_RETURN(Capturer capturer, Capturer::Open(arguments));
  auto trials = std::make_unique<Trials>(std::move(capturer));
  if (!arguments.Has("keep")) {
    RETURN_IF_ERROR(trials->scratch_.emplace().status());
    trials->folder_ = trials->scratch_->path();
    return trials;
  }
  const std::string folder = arguments.Get("keep");
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && !FilesIn(folder, error).empty()) {
    return InvalidInput("--keep=", folder, " is not empty; name a new directory");
  }
  // The command may change its directory.
  if (!error) trials->folder_ = fs::absolute(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make " + folder);
  return trials;
}

Trials::Trials(Capturer capturer)
    : capturer_(std::move(capturer)), source_(is_virtual() ? Source::kProbes : Source::kUnknown) {}

Trials::~Trials() {
  // Any of the runs may have used a rule.
  if (has_captured_) WarnOfUnused(capturer_.rules());
}

void Trials::Discard(const Trial& trial) const {
  std::error_code ignored;
  if (scratch_) fs::remove_all(trial.folder, ignored);
}

absl::StatusOr<Trial> Trials::Run(const std::vector<std::string>& command, const std::string& name,
                                  const Conditions& conditions, const std::string& schedule) {
  const std::string base = folder_ / name;
  std::error_code error;
  if (fs::create_directory(base, error); error)
    return absl::ErrnoToStatus(error.value(), "cannot make " + base);
  const std::string schedule_path = schedule.empty() ? "" : base + ".schedule";
  if (!schedule.empty() && !(std::ofstream(schedule_path) << schedule << std::flush)) {
    return absl::ErrnoToStatus(errno, "cannot write " + schedule_path);
  }
  const Invocation invocation = {.words = command,
                                 .variables = {{"RACECHECK_TRACE", ""},
                                               {"RACECHECK_DIGESTS", "1"},
                                               {"RACECHECK_SCHEDULE", ""}},
                                 .streams = {"/dev/null", base + ".out", base + ".err"}};

  Trial trial{.folder = base};
  Outcome outcome;
  std::string why_no_trace;
  if (!captures()) {
    ASSIGN_OR_RETURN(outcome, RunRecorded(invocation, conditions, base, schedule_path));
    if (outcome.was_interrupted) return absl::AbortedError("interrupted");
    const bool has_recorded = !fs::is_empty(base, error);
    if (source_ == Source::kUnknown) source_ = has_recorded ? Source::kRecorder : Source::kProbes;
    if (!has_recorded) {
      why_no_trace = "it must record to $RACECHECK_TRACE, and not to a path of its own";
    }
  }
  if (captures()) {
    ASSIGN_OR_RETURN(Captured captured, capturer_.Run(invocation, conditions, base));
    if (captured.outcome.was_interrupted) return absl::AbortedError("interrupted");
    outcome = captured.outcome;
    trial.replay = captured.replay;
    trial.origins = std::move(captured.origins);
    has_captured_ |= captured.why_no_calls.empty();
    why_no_trace = captured.why_no_calls.empty() || why_no_trace.empty()
                       ? captured.why_no_calls
                       : absl::StrCat(why_no_trace, ", or call a GPU; ", captured.why_no_calls);
  }

  trial.printed = HashOfFile(base + ".out");
  trial.has_printed = !fs::is_empty(base + ".out", error);
  trial.was_stopped = outcome.stopped_after.has_value();
  trial.failure = HowItFailed(outcome, base + ".err");
  if (!why_no_trace.empty()) {
    const std::string failure = trial.failure.empty() ? "" : trial.failure + "; it ";
    return absl::FailedPreconditionError(
        absl::StrCat(command[0], " ", failure, "left no trace: ", why_no_trace));
  }
  ASSIGN_OR_RETURN(trial.inputs, OpenTraces({&base, 1}));
  return trial;
}

absl::StatusOr<Outcome> Trials::RunRecorded(Invocation invocation, const Conditions& conditions,
                                            const std::string& folder,
                                            const std::string& schedule_path) const {
  for (const auto& [name, value] : conditions.variables) invocation.variables[name] = value;
  invocation.variables["RACECHECK_TRACE"] = absl::StrReplaceAll(folder, {{"%", "%%"}}) + "/%r.pb";
  invocation.variables["RACECHECK_SCHEDULE"] = schedule_path;
  return RunProgram(std::move(invocation), capturer_.limit(), nullptr);
}

}  // namespace racecheck::cli
