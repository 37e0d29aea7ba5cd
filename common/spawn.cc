#include "common/spawn.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_split.h"
#include "common/dcheck.h"
#include "common/status.h"

namespace racecheck {
namespace {

std::vector<std::string> EnvironmentOf(const Invocation& invocation) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : invocation.variables) {
    entries.push_back(absl::StrCat(name, "=", value));
  }
  for (char** entry = environ; invocation.inherits_variables && *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!invocation.variables.contains(name)) entries.emplace_back(*entry);
  }
  return entries;
}

std::vector<char*> NullTerminated(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

bool Redirect(int stream, const std::string& path) {
  if (path.empty()) return true;
  const int file = open(path.c_str(), stream == STDIN_FILENO ? O_RDONLY : O_WRONLY | O_CREAT, 0666);
  return file == stream || (file >= 0 && dup2(file, stream) >= 0 && close(file) == 0);
}

// The child shares our memory until it is replaced, so this makes only system calls. If one fails,
// it writes the errno to `errors`.
[[noreturn, gnu::noinline]] void Become(const std::string& path, char* const* words,
                                        char* const* variables, const Invocation& invocation,
                                        int channel, int errors) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  bool is_ready =
      channel < 0 || (dup2(channel, STDIN_FILENO) >= 0 && dup2(channel, STDOUT_FILENO) >= 0);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    is_ready = is_ready && Redirect(stream, invocation.streams[stream]);
  }
  if (invocation.blocked_signals) sigprocmask(SIG_SETMASK, &*invocation.blocked_signals, nullptr);
  if (is_ready) execvpe(path.c_str(), words, variables);
  const int error = errno;
  _exit(write(errors, &error, sizeof error) < 0 ? 126 : 127);
}

// `channel` is a descriptor for its standard input and output, or -1.
absl::StatusOr<pid_t> Launch(const Invocation& invocation, int channel) {
  DCHECK(!invocation.words.empty());
  ASSIGN_OR_RETURN(const std::string path, FindProgram(invocation.words.front()));
  const std::string what = "cannot run " + path;
  const std::vector<std::string> environment = EnvironmentOf(invocation);
  const std::vector<char*> words = NullTerminated(invocation.words);
  const std::vector<char*> variables = NullTerminated(environment);
  int errors[2];
  if (pipe2(errors, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, what);
  // posix_spawn cannot tie the child's life to ours. fork would run the fork handlers of a user's
  // test that links the lowering.
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) Become(path, words.data(), variables.data(), invocation, channel, errors[1]);
  int error = child < 0 ? errno : 0;
  close(errors[1]);
  if (child > 0 && read(errors[0], &error, sizeof error) > 0) waitpid(child, nullptr, 0);
  close(errors[0]);
  if (error != 0) return absl::ErrnoToStatus(error, what);
  return child;
}

}  // namespace

absl::StatusOr<std::string> FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const auto is_program = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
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

absl::StatusOr<pid_t> Spawn(const Invocation& invocation) { return Launch(invocation, -1); }

absl::StatusOr<std::unique_ptr<Coprocess>> Coprocess::Start(const Invocation& invocation) {
  // Unlike a pipe, a socket can be written to with no risk of SIGPIPE.
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a socket");
  }
  const absl::StatusOr<pid_t> child = Launch(invocation, ends[1]);
  close(ends[1]);
  if (!child.ok()) {
    close(ends[0]);
    return child.status();
  }
  if (rlimit data{}; getrlimit(RLIMIT_DATA, &data) == 0) {
    data.rlim_cur = data.rlim_max;
    prlimit(*child, RLIMIT_DATA, &data, nullptr);
  }
  return std::unique_ptr<Coprocess>(new Coprocess(*child, ends[0]));
}

Coprocess::~Coprocess() {
  shutdown(socket_, SHUT_RDWR);
  close(socket_);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

void Coprocess::Ask(std::string_view text) const {
  TEMP_FAILURE_RETRY(send(socket_, text.data(), text.size(), MSG_NOSIGNAL));
}

std::optional<std::string> Coprocess::ReadLine() {
  while (unread_.find('\n') == std::string::npos) {
    char block[1 << 12];
    const ssize_t size = TEMP_FAILURE_RETRY(read(socket_, block, sizeof block));
    if (size <= 0) return std::nullopt;
    unread_.append(block, size);
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

}  // namespace racecheck
