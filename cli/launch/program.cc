#include "cli/launch/program.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace racecheck::cli {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// How long processes get to end by themselves once the run is over.
constexpr auto kGrace = 3s;

// As a subreaper, we are the ancestor even of those whose parents have gone.
std::vector<pid_t> Descendants() {
  std::multimap<pid_t, pid_t> children;
  DIR* const processes = opendir("/proc");
  for (dirent* entry = nullptr; processes != nullptr && (entry = readdir(processes)) != nullptr;) {
    const pid_t pid = std::atoi(entry->d_name);
    const int file = pid > 0 ? open(absl::StrCat("/proc/", pid, "/stat").c_str(), O_RDONLY) : -1;
    if (file < 0) continue;
    char line[256] = {};
    // "PID (NAME) STATE PARENT ...", where NAME can hold anything.
    const char* name_end =
        read(file, line, sizeof line - 1) > 0 ? std::strrchr(line, ')') : nullptr;
    close(file);
    if (name_end != nullptr && std::strlen(name_end) > 4)
      children.emplace(std::atoi(name_end + 4), pid);
  }
  if (processes != nullptr) closedir(processes);
  std::vector<pid_t> found = {getpid()};
  for (size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

absl::StatusOr<pid_t> Start(const std::string& path, std::vector<std::string>& words,
                            const Variables& variables, const sigset_t& mask) {
  const auto failure = [&](int error) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot run ", path, ": ", std::strerror(error)));
  };
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return failure(errno);
  const pid_t child = fork();
  int error = child < 0 ? errno : 0;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    std::vector<char*> argv;
    argv.reserve(words.size() + 1);
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    execvp(path.c_str(), argv.data());
    error = errno;
    _exit(write(ends[1], &error, sizeof error) < 0 ? 126 : 127);
  }
  close(ends[1]);
  if (child > 0 && read(ends[0], &error, sizeof error) > 0) waitpid(child, nullptr, 0);
  close(ends[0]);
  if (error != 0) return failure(error);
  return child;
}

class Supervisor {
 public:
  Supervisor(pid_t program, std::optional<std::chrono::duration<double>> limit, log::Roster& roster)
      : program_(program), limit_(limit), roster_(roster), outcome_{.program = program} {}

  Outcome Wait(const sigset_t& signals) {
    const Clock::time_point start = Clock::now();
    while (ReapEnded()) {
      const Clock::time_point now = Clock::now();
      if (limit_ && now - start >= *limit_ && !kill_at_) {
        outcome_.stopped_after = limit_;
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
      constexpr timespec kTick = {0, 100'000'000};
      siginfo_t sent;
      if (sigtimedwait(&signals, &sent, &kTick) > 0 && sent.si_signo != SIGCHLD) PassOn(sent);
    }
    return outcome_;
  }

 private:
  void NoteStop(int signal) {
    roster_.NoteSent(signal);
    roster_.stopping = 1;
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
    const bool asks_to_stop = number != SIGUSR1 && number != SIGUSR2;
    if (asks_to_stop) NoteStop(number);
    if (!typed) Signal(number, /*all=*/false);
    if (!asks_to_stop) return;
    // A program may take Ctrl-C as a request and go on, so only a second one is enforced.
    if (typed && program_ != 0 && !std::exchange(was_interrupted_, true)) return;
    if (!kill_at_) kill_at_ = Clock::now() + kGrace;
  }

  pid_t program_;  // 0 once it has ended.
  const std::optional<std::chrono::duration<double>> limit_;
  log::Roster& roster_;
  std::optional<Clock::time_point> kill_at_;
  std::optional<Clock::time_point> mention_at_;
  bool was_interrupted_ = false;
  Outcome outcome_;
};

}  // namespace

absl::StatusOr<std::string> FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const auto is_program = [](const std::string& path) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
           access(path.c_str(), X_OK) == 0;
  };
  const char* search = std::getenv("PATH");
  for (const absl::string_view directory : absl::StrSplit(search ? search : "/usr/bin:/bin", ':')) {
    std::string path = absl::StrCat(directory.empty() ? "." : directory, "/", name);
    if (is_program(path)) return path;
  }
  return absl::NotFoundError(
      absl::StrCat("cannot run \"", name, "\": it is not on PATH",
                   is_program(name) ? "; did you mean ./" + name + "?" : ""));
}

absl::StatusOr<Outcome> RunProgram(const std::string& path, std::vector<std::string> words,
                                   const Variables& variables,
                                   std::optional<std::chrono::duration<double>> limit,
                                   log::Roster& roster) {
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // Under nohup, a hang-up must stay harmless.
    if (number != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, &before);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const absl::StatusOr<pid_t> program = Start(path, words, variables, before);
  absl::StatusOr<Outcome> outcome = Outcome();
  if (!program.ok()) outcome = program.status();
  if (program.ok()) outcome = Supervisor(*program, limit, roster).Wait(signals);
  // One that arrived as the program died of it was meant for the program, not for the report.
  for (constexpr timespec kNow = {}; sigtimedwait(&signals, nullptr, &kNow) > 0;) {
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return outcome;
}

}  // namespace racecheck::cli
