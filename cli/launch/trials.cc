#include "cli/launch/trials.h"

#include <sys/wait.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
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
  auto trials = std::make_unique<Trials>();
  ASSIGN_OR_RETURN(trials->limit_, TimeLimitFrom(arguments));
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

void Trials::Discard(const Trial& trial) const {
  std::error_code ignored;
  if (scratch_) fs::remove_all(trial.folder, ignored);
}

absl::StatusOr<Trial> Trials::Run(const std::vector<std::string>& command, const std::string& name,
                                  const std::string& schedule) const {
  const std::string base = folder_ / name;
  std::error_code error;
  if (fs::create_directory(base, error); error)
    return absl::ErrnoToStatus(error.value(), "cannot make " + base);
  const std::string schedule_path = schedule.empty() ? "" : base + ".schedule";
  if (!schedule.empty() && !(std::ofstream(schedule_path) << schedule << std::flush)) {
    return absl::ErrnoToStatus(errno, "cannot write " + schedule_path);
  }
  const Invocation invocation = {
      .words = command,
      .variables = {{"RACECHECK_TRACE", absl::StrReplaceAll(base, {{"%", "%%"}}) + "/%r.pb"},
                    {"RACECHECK_DIGESTS", "1"},
                    {"RACECHECK_SCHEDULE", schedule_path}},
      .streams = {"/dev/null", base + ".out", base + ".err"}};
  ASSIGN_OR_RETURN(const Outcome outcome, RunProgram(invocation, limit_, nullptr));
  if (outcome.was_interrupted) return absl::AbortedError("interrupted");
  Trial trial{.folder = base,
              .printed = HashOfFile(base + ".out"),
              .failure = HowItFailed(outcome, base + ".err")};
  if (fs::is_empty(base, error)) {
    return absl::FailedPreconditionError(absl::StrCat(
        command[0], " ",
        !trial.failure.empty()
            ? trial.failure
            : "left no trace: it must record to $RACECHECK_TRACE, and not to a path of its own"));
  }
  ASSIGN_OR_RETURN(trial.inputs, OpenTraces({&base, 1}));
  return trial;
}

}  // namespace racecheck::cli
