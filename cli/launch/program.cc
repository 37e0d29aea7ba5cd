#include "cli/launch/program.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// How long processes get to end by themselves once the run is over.
constexpr auto kGrace = 3s;

// As a subreaper, we are the ancestor even of those whose parents have gone.
std::vector<pid_t> Descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code ignored;
  for (const std::filesystem::path& process : FilesIn("/proc", ignored)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(process.filename().string(), &pid)) continue;
    // "PID (NAME) STATE PARENT ...", where NAME can hold anything.
    std::string line;
    std::getline(std::ifstream(process / "stat"), line, '\0');
    const size_t name_end = line.rfind(')');
    if (name_end == std::string::npos || name_end + 4 >= line.size()) continue;
    children.emplace(std::atoi(&line[name_end + 4]), pid);
  }
  std::vector<pid_t> found = {getpid()};
  for (size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

bool AsksToStop(int signal) { return signal != SIGUSR1 && signal != SIGUSR2 && signal != SIGCHLD; }

class Supervisor {
 public:
  Supervisor(pid_t program, TimeLimit limit, log::Roster* roster)
      : program_(program), limit_(limit), roster_(roster), outcome_{.program = program} {}

  Outcome Wait(const sigset_t& signals, const Meanwhile& meanwhile) {
    const Clock::time_point start = Clock::now();
    while (ReapEnded()) {
      const bool is_ending = program_ == 0 || kill_at_;
      const Then then = meanwhile ? meanwhile(is_ending) : Then::kRest;
      const Clock::time_point now = Clock::now();
      const bool is_overdue = limit_ && now - start >= *limit_;
      if ((is_overdue || then == Then::kStopProgram) && !kill_at_) {
        if (is_overdue) outcome_.stopped_after = limit_;
        outcome_.was_stopped = !is_overdue;
        NoteStop(SIGTERM);
        Signal(SIGTERM, /*all=*/true);
        kill_at_ = now + kGrace;
      }
      if (kill_at_ && now >= *kill_at_) Signal(SIGKILL, /*all=*/true);
      if (!kill_at_ && mention_at_ && now >= *mention_at_) {
        std::fputs(
            "racecheck: the program has ended; waiting for the processes that it left running\n",
            stderr);
        mention_at_.reset();
      }
      const timespec pause = {0, then == Then::kGoOn ? 0 : 10'000'000};
      siginfo_t sent;
      if (sigtimedwait(&signals, &sent, &pause) > 0 && sent.si_signo != SIGCHLD) PassOn(sent);
    }
    return outcome_;
  }

 private:
  void NoteStop(int signal) {
    if (roster_ == nullptr) return;
    roster_->NoteSent(signal);
    roster_->stopping = 1;
  }

  // False once no process is left.
  bool ReapEnded() {
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
      outcome_.statuses.emplace(ended, status);
      if (ended != program_) continue;
      program_ = 0;
      mention_at_ = Clock::now() + kGrace;
      // Its workers may wait for it for ever.
      if (status != 0 && !kill_at_) kill_at_ = mention_at_;
    }
    return ended == 0;
  }

  void Signal(int number, bool all) const {
    if (program_ != 0) kill(program_, number);
    if (!all && program_ != 0) return;
    for (const pid_t pid : Descendants()) {
      if (pid != program_) kill(pid, number);
    }
  }

  void PassOn(const siginfo_t& sent) {
    const int number = sent.si_signo;
    // A terminal sends its keys to the whole group.
    const bool typed = sent.si_code == SI_KERNEL && number != SIGHUP;
    if (AsksToStop(number)) NoteStop(number);
    if (!typed) Signal(number, /*all=*/false);
    if (!AsksToStop(number)) return;
    outcome_.was_interrupted = true;
    // A program may take Ctrl-C as a request and go on, so only a second one is enforced.
    if (typed && program_ != 0 && !std::exchange(has_seen_ctrl_c_, true)) return;
    if (!kill_at_) kill_at_ = Clock::now() + kGrace;
  }

  pid_t program_;  // 0 once it has ended.
  const TimeLimit limit_;
  log::Roster* const roster_;
  std::optional<Clock::time_point> kill_at_;
  std::optional<Clock::time_point> mention_at_;
  bool has_seen_ctrl_c_ = false;
  Outcome outcome_;
};

}  // namespace

absl::StatusOr<TimeLimit> TimeLimitFrom(const Arguments& arguments) {
  const std::string text = arguments.Get("timeout");
  if (text.empty()) return TimeLimit();
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && seconds > 0)
    return TimeLimit(seconds);
  return InvalidInput("--timeout takes a positive number of seconds, not \"", text, "\"");
}

absl::StatusOr<Outcome> RunProgram(Invocation invocation, TimeLimit limit, log::Roster* roster,
                                   const Meanwhile& meanwhile) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // Under nohup, a hang-up must stay harmless.
    if (number != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t& before = invocation.blocked_signals.emplace();
  sigprocmask(SIG_BLOCK, &signals, &before);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const absl::StatusOr<pid_t> program = Spawn(invocation);
  Outcome outcome =
      program.ok() ? Supervisor(*program, limit, roster).Wait(signals, meanwhile) : Outcome();
  // One that arrived as the program died of it was meant for the program, not for the report.
  constexpr timespec kNow = {};
  for (int number = 0; (number = sigtimedwait(&signals, nullptr, &kNow)) > 0;) {
    outcome.was_interrupted |= AsksToStop(number);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  RETURN_IF_ERROR(program.status());
  return outcome;
}

}  // namespace racecheck::cli
