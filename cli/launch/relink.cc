#include "cli/launch/relink.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/traces.h"
#include "common/mapped_file.h"
#include "common/scratch.h"
#include "common/spawn.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr const char* kLinkers[] = {"ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"};
constexpr char kSearchVariable[] = "COMPILER_PATH";
constexpr char kStaticRuntime[] = "libcudart_static.a";
// A file beside the links, which says that a link asked for the static runtime.
constexpr char kMark[] = "asked";
constexpr int kMaxResponseNesting = 16;

Words FoldersIn(const char* variable) {
  const char* list = std::getenv(variable);
  return absl::StrSplit(list == nullptr ? "" : list, ':', absl::SkipEmpty());
}

// As GNU's tools read a response file.
Words SplitResponse(std::string_view text) {
  Words words;
  bool in_word = false;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (quote == 0 && absl::ascii_isspace(c)) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == '\\' && at + 1 < text.size()) {
      words.back() += text[++at];
    } else if (quote != 0 ? c == quote : c == '"' || c == '\'') {
      quote = quote != 0 ? '\0' : c;
    } else {
      words.back() += c;
    }
  }
  return words;
}

std::string JoinResponse(const Words& words) {
  std::string text;
  for (std::string word : words) {
    static const RE2 special(R"(["\\])", RE2::Latin1);
    RE2::GlobalReplace(&word, special, R"(\\\0)");
    absl::StrAppend(&text, "\"", word, "\"\n");
  }
  return text;
}

// Puts the words of each response file in its place, and joins -l and -L to their values.
void Expand(std::span<const std::string> arguments, int depth, Words& words) {
  for (const std::string& argument : arguments) {
    if (argument.starts_with('@') && depth < kMaxResponseNesting) {
      if (const auto file = MappedFile::Open(argument.substr(1)); file.ok()) {
        Expand(SplitResponse(file->bytes()), depth + 1, words);
        continue;
      }
    }
    if (!words.empty() && (words.back() == "-l" || words.back() == "-L")) {
      words.back() += argument;
    } else {
      words.push_back(argument);
    }
  }
}

// The archive that `word` makes the linker read, if that is the static runtime.
std::optional<fs::path> StaticRuntimeOf(const std::string& word, const Words& words) {
  std::error_code ignored;
  if (word == "-lcudart_static" || word == absl::StrCat("-l:", kStaticRuntime)) {
    for (const std::string& other : words) {
      if (!other.starts_with("-L")) continue;
      fs::path archive = fs::path(other.substr(2)) / kStaticRuntime;
      if (fs::exists(archive, ignored)) return archive;
    }
    return kStaticRuntime;
  }
  // A name that is no file is an option's value, as after --exclude-libs.
  if (fs::path(word).filename() == kStaticRuntime && fs::exists(word, ignored)) return word;
  return std::nullopt;
}

// A toolkit from PyPI has only the name with the major version.
std::optional<fs::path> SharedRuntimeBeside(const fs::path& archive) {
  std::error_code error;
  for (const fs::path& place : {fs::absolute(archive, error), fs::canonical(archive, error)}) {
    const fs::path folder = fs::canonical(place.parent_path(), error);
    if (error) continue;
    if (fs::exists(folder / "libcudart.so", error)) return folder / "libcudart.so";
    for (const fs::path& file : FilesIn(folder, error)) {
      if (RE2::FullMatch(file.filename().string(), R"(libcudart\.so\.\d+)")) return file;
    }
  }
  return std::nullopt;
}

// GCC passes -static before the first input for a program that is to load no library at all.
bool CanUseSharedLibraries(const Words& words) {
  const auto has = [&](const char* word) { return std::ranges::count(words, word) != 0; };
  return !has("-r") && !has("--relocatable") &&
         (!has("-static") || has("-dynamic-linker") || has("-shared"));
}

// Empty if the link is to stay as it is.
Words WithSharedRuntime(const Words& words, const fs::path& own_folder) {
  Words changed;
  std::optional<fs::path> shared;
  for (const std::string& word : words) {
    const std::optional<fs::path> archive = StaticRuntimeOf(word, words);
    if (!archive) {
      changed.push_back(word);
      continue;
    }
    const std::ofstream mark(own_folder / kMark);
    shared = SharedRuntimeBeside(*archive);
    if (!shared || !CanUseSharedLibraries(words)) {
      std::fprintf(stderr, "racecheck: %s stays in this link, since %s\n", archive->c_str(),
                   shared ? "-static or -r allows no shared library"
                          : "no libcudart.so was found beside it");
      return {};
    }
    changed.insert(changed.end(), {"--push-state", "-Bdynamic", *shared, "--pop-state"});
  }
  if (!shared) return {};
  changed.insert(changed.end(), {"-rpath", shared->parent_path()});
  return changed;
}

// Unlike RunProgram, it leaves the servers that a build starts alone. We outlive a signal, so that
// the build can delete what it had half written.
absl::StatusOr<int> RunToItsEnd(Invocation invocation) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&signals, number);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, &invocation.blocked_signals.emplace());
  ASSIGN_OR_RETURN(const pid_t build, Spawn(invocation));
  int status = 0;
  while (waitpid(build, &status, WNOHANG) == 0) {
    siginfo_t sent;
    if (sigwaitinfo(&signals, &sent) < 0 || sent.si_signo == SIGCHLD) continue;
    // A terminal sends its keys to the whole group.
    if (sent.si_code != SI_KERNEL || sent.si_signo == SIGHUP) kill(build, sent.si_signo);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

absl::StatusOr<int> BuildWithSharedRuntime(const Words& command) {
  const ScratchFolder scratch;
  RETURN_IF_ERROR(scratch.status());
  if (scratch.path().string().find(':') != std::string::npos) {
    return InvalidInput(kSearchVariable, " cannot hold ", scratch.path().string(),
                        "; set TMPDIR to a folder without a colon");
  }
  std::error_code error;
  const fs::path self = fs::read_symlink("/proc/self/exe", error);
  for (const std::string_view linker : kLinkers) {
    // A build may try a linker to learn whether it is installed.
    if (linker != "ld" && !FindProgram(std::string(linker)).ok()) continue;
    if (!error) fs::create_symlink(self, scratch.path() / linker, error);
  }
  if (error) return InvalidInput(scratch.path().string(), ": ", error.message());
  Words folders = FoldersIn(kSearchVariable);
  folders.insert(folders.begin(), scratch.path());
  ASSIGN_OR_RETURN(const int code,
                   RunToItsEnd({command, {{kSearchVariable, absl::StrJoin(folders, ":")}}}));
  if (code == 0 && !fs::exists(scratch.path() / kMark, error)) {
    std::fputs(
        "racecheck: nothing was linked with the static CUDA runtime; if the build was up to date, "
        "delete its programs and shared libraries, and run this again\n",
        stderr);
  }
  return code;
}

bool IsLinker(const std::string& program) {
  return std::ranges::count(kLinkers, fs::path(program).filename().string()) != 0;
}

absl::Status RunLinker(const std::string& program, std::span<const std::string> arguments) {
  const fs::path own_folder = fs::path(program).parent_path();
  const fs::path name = fs::path(program).filename();
  // GCC has added its own folders by now. Ours leaves the list, in case builds are nested.
  std::error_code ignored;
  Words folders = FoldersIn(kSearchVariable);
  std::erase_if(folders, [&](const std::string& folder) {
    return fs::equivalent(fs::path(folder) / name, "/proc/self/exe", ignored);
  });
  setenv(kSearchVariable, absl::StrJoin(folders, ":").c_str(), /*overwrite=*/1);
  const auto holder = std::ranges::find_if(folders, [&](const std::string& folder) {
    return access((folder / name).c_str(), X_OK) == 0;
  });
  ASSIGN_OR_RETURN(std::string linker,
                   FindProgram(holder != folders.end() ? *holder / name : name));
  if (fs::equivalent(linker, "/proc/self/exe", ignored)) {
    return InvalidInput(linker, " is racecheck, and not a linker");
  }

  Words expanded;
  Expand(arguments, 0, expanded);
  Words words = WithSharedRuntime(expanded, own_folder);
  if (words.empty()) {
    words.assign(arguments.begin(), arguments.end());
  } else if (std::ranges::any_of(arguments, [](auto& word) { return word.starts_with('@'); })) {
    // They may be too many for a command line.
    const fs::path response = own_folder / absl::StrCat("arguments-", getpid());
    if (!(std::ofstream(response) << JoinResponse(words) << std::flush)) {
      return absl::ErrnoToStatus(errno, "cannot write " + response.string());
    }
    words = {"@" + response.string()};
  }
  std::vector<char*> pointers = {linker.data()};
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execv(linker.c_str(), pointers.data());
  return absl::ErrnoToStatus(errno, "cannot run " + linker);
}

}  // namespace racecheck::cli
