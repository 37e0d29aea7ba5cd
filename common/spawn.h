// Starts another program. It is killed if the thread that started it ends, however that happens.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck {

using Variables = std::map<std::string, std::string>;

struct Invocation {
  std::vector<std::string> words;  // The first names the program, as it would to a shell.
  Variables variables;             // Set on top of those that are inherited.
  bool inherits_variables = true;
  std::array<std::string, 3> streams;  // Files for standard input, output and error. "" is ours.
  std::optional<sigset_t> blocked_signals;  // By default, this thread's.
};

// The file that a shell would run for `name`.
absl::StatusOr<std::string> FindProgram(const std::string& name);

// The caller must wait for the process.
absl::StatusOr<pid_t> Spawn(const Invocation& invocation);

// A program that answers on its standard output what it is asked on its standard input. It must end
// when its input does. Our own limit on memory does not hold for it.
class Coprocess {
 public:
  static absl::StatusOr<std::unique_ptr<Coprocess>> Start(const Invocation& invocation);

  Coprocess(const Coprocess&) = delete;
  Coprocess& operator=(const Coprocess&) = delete;
  ~Coprocess();

  // No more than a few kilobytes, since nothing reads the answers meanwhile.
  void Ask(std::string_view text) const;
  // Without its end. Nothing once the program has gone.
  std::optional<std::string> ReadLine();

 private:
  Coprocess(pid_t pid, int socket) : pid_(pid), socket_(socket) {}

  const pid_t pid_;
  const int socket_;
  std::string unread_;
};

}  // namespace racecheck
