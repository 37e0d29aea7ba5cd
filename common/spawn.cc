#include "common/spawn.h"

#include <fcntl.h>
#include <sys/prctl.h>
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
                                        int output, int errors) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  bool is_ready = output < 0 || dup2(output, STDOUT_FILENO) >= 0;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    is_ready = is_ready && Redirect(stream, invocation.streams[stream]);
  }
  if (invocation.blocked_signals) sigprocmask(SIG_SETMASK, &*invocation.blocked_signals, nullptr);
  if (is_ready) execvpe(path.c_str(), words, variables);
  const int error = errno;
  _exit(write(errors, &error, sizeof error) < 0 ? 126 : 127);
}

// `output` is a descriptor for its standard output, or -1.
absl::StatusOr<pid_t> Start(const Invocation& invocation, int output) {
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
  if (child == 0) Become(path, words.data(), variables.data(), invocation, output, errors[1]);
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

absl::StatusOr<pid_t> Spawn(const Invocation& invocation) { return Start(invocation, -1); }

absl::StatusOr<std::string> OutputOf(const Invocation& invocation) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const absl::StatusOr<pid_t> child = Start(invocation, ends[1]);
  close(ends[1]);
  std::string output;
  char block[1 << 14];
  for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(ends[0], block, sizeof block))) > 0;) {
    output.append(block, size);
  }
  close(ends[0]);
  RETURN_IF_ERROR(child.status());
  TEMP_FAILURE_RETRY(waitpid(*child, nullptr, 0));
  return output;
}

}  // namespace racecheck
