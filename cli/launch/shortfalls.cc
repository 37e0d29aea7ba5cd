#include "cli/launch/shortfalls.h"

#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "capture/log/records.h"

namespace racecheck::cli {
namespace {

using log::Ending;

constexpr char kLetItFinish[] = "; let it run to a good end";
constexpr char kHandleTheSignal[] = "; let it finish, or have it handle the signal and exit";

std::string Name(const std::string& program, pid_t pid) {
  return absl::StrCat("`", std::filesystem::path(program).filename().string(), "` (pid ", pid, ")");
}

// `status` is as waitpid gives it.
std::string Failed(int status) {
  if (WIFEXITED(status)) {
    return absl::StrCat(" exited with status ", WEXITSTATUS(status), kLetItFinish);
  }
  const int number = WTERMSIG(status);
  const char* name = sigabbrev_np(number);
  const bool is_request = number == SIGTERM || number == SIGINT || number == SIGHUP;
  return absl::StrCat(" was killed by ",
                      name != nullptr ? absl::StrCat("SIG", name) : absl::StrCat("signal ", number),
                      is_request ? kHandleTheSignal : kLetItFinish);
}

std::string CouldNotWrite(int error) {
  const char* remedy = "give it a folder that it can write to, with TMPDIR or --keep-logs";
  if (error == EFBIG) remedy = "raise its limit on the size of files";
  if (error == EMFILE || error == ENFILE) remedy = "raise its limit on open files";
  if (error == ENOMEM) remedy = "raise its limit on memory";
  return absl::StrCat(" could not write its log (", std::strerror(error), "); ", remedy);
}

// The rest of a sentence about a process with GPU calls, or "".
std::string HowItEnded(const LoggedProcess& process, const Outcome& outcome) {
  const log::FileHeader& state = process.state;
  if (state.ending == Ending::kExited && state.status != 0) {
    return Failed(W_EXITCODE(state.status, 0));
  }
  if (state.ending != Ending::kNone) return "";
  const auto reaped = outcome.statuses.find(process.pid);
  if (reaped == outcome.statuses.end()) return absl::StrCat(" was killed or crashed", kLetItFinish);
  // It may have left by a bare system call, which no hook sees.
  return reaped->second == 0 ? "" : Failed(reaped->second);
}

std::string OfProgram(const Outcome& outcome, const log::Roster& roster,
                      std::span<const LoggedProcess> processes) {
  const int status = outcome.statuses.at(outcome.program);
  // A launcher that is told to stop often dies of it, while the server that it started ends well.
  const bool stopped_well = std::ranges::any_of(processes, [&](const LoggedProcess& process) {
    if (process.state.ending != Ending::kStopped) return false;
    return process.pid == outcome.program ? WIFEXITED(status) || WTERMSIG(status) != SIGKILL
                                          : process.state.has_gpu_calls && roster.stopping != 0;
  });
  if (outcome.was_stopped) return "the program was stopped by --stop-at-error";
  if (status == 0 || stopped_well) return "";
  if (!outcome.stopped_after) return "the program" + Failed(status);
  return absl::StrCat("the program was stopped after ", outcome.stopped_after->count(),
                      " s; raise --timeout, or have it handle SIGTERM and exit");
}

}  // namespace

void NameProcess(const log::Record& first, LoggedProcess& process) {
  process.pid = static_cast<pid_t>(first.As<log::Process>().pid);
  process.program = first.tail.substr(first.tail.find('\0') + 1);
}

Shortfalls FindShortfalls(const Outcome& outcome, const log::Roster& roster,
                          std::span<const LoggedProcess> processes, const std::string& known) {
  Shortfalls found;
  const std::string of_program = known.empty() ? OfProgram(outcome, roster, processes) : known;
  if (!of_program.empty()) found.of_run.push_back(of_program);

  uint32_t gpu_logs = 0;
  for (const LoggedProcess& process : processes) {
    std::string& reason = found.of_processes.emplace_back();
    if (process.state.has_gpu_calls == 0) continue;
    ++gpu_logs;
    if (process.is_damaged) {
      reason = " overwrote its raw log, which lies in its memory; look for a wild write";
    } else if (process.state.lost != 0) {
      reason = CouldNotWrite(process.state.lost);
    } else if (!outcome.was_stopped && (process.pid != outcome.program || of_program.empty())) {
      reason = HowItEnded(process, outcome);
    }
    if (!reason.empty()) reason.insert(0, Name(process.program, process.pid));
  }

  const uint32_t losses = std::min(roster.loss_count.load(), log::Roster::kMostLosses);
  for (const log::Roster::Loss& loss : std::span(roster.losses, losses)) {
    const std::string program(loss.program, strnlen(loss.program, sizeof loss.program));
    found.of_run.push_back(Name(program, static_cast<pid_t>(loss.pid)) + CouldNotWrite(loss.error));
  }
  if (gpu_logs < roster.gpu_logs) {
    found.of_run.emplace_back(
        "a raw log was removed during the run; give --keep-logs a folder that nothing cleans");
  }
  found.lacks_logs = losses > 0 || gpu_logs < roster.gpu_logs;
  return found;
}

}  // namespace racecheck::cli
