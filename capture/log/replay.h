// What `racecheck confirm` asks of a run's virtual devices, and what they answer. It is a part of
// the roster, so every process of the run sees it change.
//
// Work must be named alike in two runs, whose pids, addresses and handles differ. So a process goes
// by its place among the run's, and a call by its thread and by how many records of work that
// thread has logged. The probe and the lowering each count those.
#pragma once

#include <cstdint>

namespace racecheck::log {

struct Turn {
  bool operator==(const Turn&) const = default;

  std::uint32_t thread = 0;  // As the log numbers it. 0: this names nothing.
  std::uint32_t number = 0;  // From 1.
};

// One side of a race.
struct Party {
  bool operator==(const Party&) const = default;

  std::uint32_t process = 0;  // As log::Process has its place.
  Turn call;                  // That enqueued it. For the host's own access, its thread's next.
  Turn node;                  // If that call launched a graph, the one that set this node.
  bool is_host_access = false;
};

struct ReplayPlan {
  bool is_on = false;  // A seed then reorders only blocks and warps.
  // Work that is `late` is held back until `early` has ended, or for at most `hold_ns`.
  Party early;
  Party late;
  std::uint64_t hold_ns = 0;
  bool soils_memory = false;   // New device memory holds a pattern in place of zeros.
  bool hashes_memory = false;  // Each block of device memory is hashed as its life ends.
};

// Times are by CLOCK_MONOTONIC, and 0 for what did not happen. Those of the host's own accesses are
// in the log instead. While the run lasts, its fields are used through std::atomic_ref.
struct ReplayResult {
  enum class Release : std::uint8_t {
    kNone,
    kInTurn,   // `early` had ended.
    kAwaited,  // The thread that was to issue `early` waited for it, or another process could.
    kExpired,
  };

  std::uint64_t early_issued_ns = 0;
  std::uint64_t early_ended_ns = 0;
  std::uint64_t late_issued_ns = 0;
  std::uint64_t late_released_ns = 0;
  std::uint64_t late_began_ns = 0;
  Release release = Release::kNone;
  // `early`'s thread was waiting for a mutex when `late` was released. It might have taken that
  // first.
  bool was_locked_out = false;
  bool lacks_memory = false;  // Some was not hashed.
  // Sums of digests.
  std::uint64_t host_reads = 0;  // Of what a party's thread read itself, up to that party's call.
  std::uint64_t memory = 0;
};

struct Replay {
  ReplayPlan plan;
  ReplayResult result;
};

}  // namespace racecheck::log
