// Notes in the log's header that the process ended of its own will. A log without that note is one
// of a process that was killed.
//
// The note is a plain store. So it works in a signal handler, and the records of late destructors
// and of other threads can still follow it.
#include <alloca.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <utility>

#include "capture/host/log_file.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

using log::Ending;

// The child of vfork sees its parent's header.
log::FileHeader* OwnHeader() { return IsOwnProcess() ? LogHeader() : nullptr; }

bool HasDefaultAction(int signal) {
  struct sigaction action;
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
}

bool IsBlocked(int signal) {
  sigset_t mask;
  return pthread_sigmask(SIG_BLOCK, nullptr, &mask) == 0 && sigismember(&mask, signal) == 1;
}

// Whether the process may be answering this signal's request to stop. One from outside the run is
// not seen, but a process that is ready for it has a handler or keeps it blocked.
bool WasAskedToStop(int signal) {
  if (signal != SIGTERM && signal != SIGINT && signal != SIGHUP && signal != SIGQUIT) return false;
  const log::Roster* roster = SharedRoster();
  if (roster != nullptr && roster->WasSent(signal)) return true;
  return !HasDefaultAction(signal) || IsBlocked(signal);
}

void NoteExit(int status) {
  log::FileHeader* header = OwnHeader();
  if (header == nullptr) return;
  constexpr int kShellsSignalBase = 128;
  const bool run_is_stopping = SharedRoster() != nullptr && SharedRoster()->stopping != 0;
  header->status = status;
  const bool was_stopped =
      header->status == 0 ? run_is_stopping : WasAskedToStop(header->status - kShellsSignalBase);
  header->ending = was_stopped ? Ending::kStopped : Ending::kExited;
}

// A handler that has cleaned up often sends its signal again, to die of it.
void NoteRaise(int signal) {
  log::FileHeader* header = OwnHeader();
  if (header != nullptr && WasAskedToStop(signal) && HasDefaultAction(signal)) {
    header->ending = Ending::kStopped;
  }
}

// Being registered early, it runs after the program's own handlers and destructors.
__attribute__((constructor)) void WatchForExit() {
  on_exit([](int status, void*) { NoteExit(status); }, nullptr);
}

template <typename Exec>
int Replacing(Exec exec) {
  log::FileHeader* header = OwnHeader();
  if (header == nullptr) return exec();
  const Ending before = std::exchange(header->ending, Ending::kReplaced);
  const int result = exec();
  header->ending = before;
  return result;
}

using Words = char* const*;

// Gives `exec` the words of execl as an array, and leaves `rest` just past their null.
template <typename Exec>
int WithWords(const char* first, va_list& rest, Exec exec) {
  va_list copy;
  va_copy(copy, rest);
  std::size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(copy, char*)) ++count;
  va_end(copy);
  auto** words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (std::size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
  return exec(words);
}

}  // namespace

RACECHECK_HOOK(void, _exit, int status) {
  NoteExit(status);
  next(status);
}
RACECHECK_HOOK(void, _Exit, int status) { _exit(status); }
RACECHECK_HOOK(void, quick_exit, int status) {
  NoteExit(status);
  next(status);
}

RACECHECK_HOOK(int, raise, int signal) {
  NoteRaise(signal);
  return next(signal);
}
RACECHECK_HOOK(int, kill, pid_t pid, int signal) {
  if (pid == getpid()) {
    NoteRaise(signal);
  } else if (SharedRoster() != nullptr && signal > 0) {
    SharedRoster()->NoteSent(signal);
  }
  return next(pid, signal);
}

// libc's own calls among these do not come back through the hooks, so each needs one.
RACECHECK_HOOK(int, execve, const char* path, Words words, Words variables) {
  return Replacing([&] { return next(path, words, variables); });
}
RACECHECK_HOOK(int, execvpe, const char* name, Words words, Words variables) {
  return Replacing([&] { return next(name, words, variables); });
}
RACECHECK_HOOK(int, fexecve, int file, Words words, Words variables) {
  return Replacing([&] { return next(file, words, variables); });
}
RACECHECK_HOOK(int, execveat, int folder, const char* path, Words words, Words variables,
               int flags) {
  return Replacing([&] { return next(folder, path, words, variables, flags); });
}
RACECHECK_HOOK(int, execv, const char* path, Words words) {
  return Replacing([&] { return next(path, words); });
}
RACECHECK_HOOK(int, execvp, const char* name, Words words) {
  return Replacing([&] { return next(name, words); });
}
RACECHECK_HOOK(int, execl, const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = WithWords(first, rest, [&](Words words) { return execv(path, words); });
  va_end(rest);
  return result;
}
RACECHECK_HOOK(int, execlp, const char* name, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = WithWords(first, rest, [&](Words words) { return execvp(name, words); });
  va_end(rest);
  return result;
}
RACECHECK_HOOK(int, execle, const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      WithWords(first, rest, [&](Words words) { return execve(path, words, va_arg(rest, Words)); });
  va_end(rest);
  return result;
}

}  // namespace racecheck::probe
