// Times processes and the baseline. Any failure ends the benchmark with a message.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace racecheck::bench {

[[noreturn]] void Die(const std::string& message);

struct Usage {
  double seconds = 0;  // By the clock.
  double cpu_seconds = 0;
  double mebibytes = 0;
  std::string output;
};

// Runs a command, which must exit with `exit_code`. `feed`, if given, writes its standard input.
Usage Run(const std::vector<std::string>& command, int exit_code = 0,
          const std::function<void(int descriptor)>& feed = nullptr);

// What libprotobuf's generated code takes to parse the ops of a folder's traces, from memory and
// into one reused message.
double ParseSeconds(const std::filesystem::path& folder);

// Makes a trace say that it is of version 1, which is all that the first release reads. The
// recorder says 2 even where, as here, it uses nothing that version 2 added.
void RelabelAsVersion1(const std::filesystem::path& trace);

}  // namespace racecheck::bench
