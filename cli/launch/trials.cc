#include "cli/launch/trials.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/traces.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP};
std::atomic<pid_t> child = 0;
std::atomic<bool> interrupted = false;

// While the command runs, a signal that would end us ends it first, so that its files can be
// removed.
class SignalRelay {
 public:
  SignalRelay() {
    struct sigaction relay{};
    relay.sa_handler = [](int number) {
      interrupted = true;
      if (const pid_t pid = child; pid > 0) kill(pid, number);
    };
    for (size_t i = 0; i < kEndingSignals.size(); ++i) {
      sigaction(kEndingSignals[i], nullptr, &old_[i]);
      if (old_[i].sa_handler != SIG_IGN) sigaction(kEndingSignals[i], &relay, nullptr);
    }
  }
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay() {
    child = 0;
    for (size_t i = 0; i < kEndingSignals.size(); ++i)
      sigaction(kEndingSignals[i], &old_[i], nullptr);
  }

 private:
  std::array<struct sigaction, kEndingSignals.size()> old_{};
};

absl::Status Failure(const std::string& what, int error) {
  return absl::UnavailableError(absl::StrCat(what, ": ", std::generic_category().message(error)));
}

std::vector<char*> Terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Returns the status that waitpid gives. `variables` replace any of their names.
absl::StatusOr<int> Spawn(std::vector<std::string> command, std::vector<std::string> variables,
                          const fs::path& out, const fs::path& err) {
  const auto own = std::ssize(variables);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view name(*variable, std::strcspn(*variable, "=") + 1);
    const auto replaces = [&](const std::string& given) { return given.starts_with(name); };
    if (std::none_of(variables.begin(), variables.begin() + own, replaces)) {
      variables.emplace_back(*variable);
    }
  }
  constexpr mode_t kMode = 0666;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, out.c_str(), O_WRONLY | O_CREAT, kMode);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, err.c_str(), O_WRONLY | O_CREAT, kMode);
  const SignalRelay relay;
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, command[0].c_str(), &files, nullptr,
                                 Terminated(command).data(), Terminated(variables).data());
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return Failure("cannot run " + command[0], error);
  child = pid;
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) {
    return Failure("cannot wait for " + command[0], errno);
  }
  if (interrupted) return absl::AbortedError("interrupted");
  return status;
}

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

std::string HowItFailed(int status, const fs::path& err) {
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

absl::StatusOr<std::unique_ptr<Trials>> Trials::Open(const Arguments& arguments) {
  std::error_code error;
  const bool kept = arguments.Has("keep");
  std::string folder = arguments.Get("keep");
  if (kept) {
    fs::create_directories(folder, error);
    if (!error && !fs::is_empty(folder, error) && !error) {
      return absl::InvalidArgumentError(
          absl::StrCat("--keep=", folder, " is not empty; name a new directory"));
    }
  } else {
    const char* temporary = std::getenv("TMPDIR");
    folder = absl::StrCat(temporary != nullptr && *temporary != '\0' ? temporary : "/tmp",
                          "/racecheck-XXXXXX");
    if (mkdtemp(folder.data()) == nullptr) error.assign(errno, std::generic_category());
  }
  // The command may change its directory.
  const fs::path absolute = error ? fs::path() : fs::absolute(folder, error);
  if (error) return Failure("cannot make " + folder, error.value());
  return std::unique_ptr<Trials>(new Trials(absolute, kept));
}

Trials::~Trials() {
  std::error_code ignored;
  if (!kept_) fs::remove_all(folder_, ignored);
}

void Trials::Discard(const Trial& trial) const {
  std::error_code ignored;
  if (!kept_) fs::remove_all(trial.folder, ignored);
}

absl::StatusOr<Trial> Trials::Run(const std::vector<std::string>& command, const std::string& name,
                                  const std::string& schedule) {
  const std::string base = folder_ / name;
  std::error_code error;
  if (fs::create_directory(base, error); error)
    return Failure("cannot make " + base, error.value());
  const std::string schedule_path = schedule.empty() ? "" : base + ".schedule";
  if (!schedule.empty() && !(std::ofstream(schedule_path) << schedule << std::flush)) {
    return Failure("cannot write " + schedule_path, errno);
  }
  const absl::StatusOr<int> status =
      Spawn(command,
            {absl::StrCat("RACECHECK_TRACE=", absl::StrReplaceAll(base, {{"%", "%%"}}), "/%r.pb"),
             "RACECHECK_DIGESTS=1", "RACECHECK_SCHEDULE=" + schedule_path},
            base + ".out", base + ".err");
  if (!status.ok()) return status.status();
  Trial trial{.folder = base,
              .printed = HashOfFile(base + ".out"),
              .failure = HowItFailed(*status, base + ".err")};
  if (fs::is_empty(base, error)) {
    return absl::FailedPreconditionError(absl::StrCat(
        command[0], " ",
        !trial.failure.empty()
            ? trial.failure
            : "left no trace: it must record to $RACECHECK_TRACE, and not to a path of its own"));
  }
  auto inputs = OpenTraces({&base, 1});
  if (!inputs.ok()) return inputs.status();
  trial.inputs = *std::move(inputs);
  return trial;
}

}  // namespace racecheck::cli
