// A page that `racecheck run` shares with all the processes of a run, as a file beside their logs.
//
// A process maps it as it starts, and its forks inherit that. So one that can no longer make a log,
// for want of room, descriptors or rights, still has a way to say so.
#pragma once

#include <atomic>
#include <cstdint>

#include "capture/log/replay.h"

namespace racecheck::log {

inline constexpr char kRosterFile[] = "roster";

struct Roster {
  // A process that made a GPU call and could not make its log.
  struct Loss {
    std::uint32_t pid;
    std::int32_t error;  // An errno.
    char program[56];    // The end of its path.
  };
  static constexpr std::uint32_t kMostLosses = 32;
  static constexpr std::uint32_t kMostProcesses = 1024;

  void NoteSent(int signal) { signals_sent |= std::uint64_t{1} << (signal % 64); }
  bool WasSent(int signal) const { return (signals_sent >> (signal % 64) & 1) != 0; }

  // 1: logs are rings. Their reader holds a lock on this file for as long as it reads.
  std::uint32_t has_reader;
  std::atomic<std::uint32_t> logs;          // How many have been made.
  std::atomic<std::uint64_t> signals_sent;  // By `racecheck run`, or by one process to another.
  std::atomic<std::uint32_t> stopping;      // 1 once `racecheck run` has been told to end the run.
  std::atomic<std::uint32_t> gpu_logs;      // How many logs have a GPU call.
  std::atomic<std::uint32_t> loss_count;    // It may pass kMostLosses.
  Loss losses[kMostLosses];
  std::atomic<std::uint64_t> last_progress_ns;  // When any virtual device last computed.
  // A process is listed again after an exec.
  std::atomic<std::uint32_t> process_count;  // It may pass kMostProcesses.
  std::atomic<std::uint32_t> pids[kMostProcesses];
  Replay replay;
};

}  // namespace racecheck::log
