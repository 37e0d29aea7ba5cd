// How the ranks of a communicator reach each other, in one process or in several.
//
// They map one file, which the last to join removes. It holds two pipes from each rank to each: one
// for collectives, and one for sends. A pipe takes up room only once it is used, and at most 1 MiB,
// so a message of any size passes through in pieces. Nothing here blocks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "virtual/device/executor.h"
#include "virtual/device/objects.h"

namespace racecheck::virtual_gpu {

// Where the job's processes can all make a file of this name: beside the logs.
std::string PathToMeetAt(const std::string& name);

// A ring of bytes in shared memory, with one writer and one reader.
class Pipe {
 public:
  struct Counts {
    alignas(64) std::atomic<std::uint64_t> written;
    alignas(64) std::atomic<std::uint64_t> read;
  };

  Pipe() = default;
  // The ring follows the counts.
  Pipe(std::shared_ptr<void> pages, Size bytes);

  bool is_open() const { return counts_ != nullptr; }
  Size readable() const;
  Size writable() const { return capacity_ - readable(); }

  void Write(const void* from, Size size);
  // With a null `to`, it drops the bytes.
  void Read(void* to, Size size);

 private:
  char* ring() const { return reinterpret_cast<char*>(counts_.get() + 1); }

  std::shared_ptr<Counts> counts_;
  Size capacity_ = 0;
};

// One end of a communicator. It leaves when it is destroyed, or when its process ends.
class Rank {
 public:
  enum class Traffic : std::uint8_t { kCollective, kSend, kReceive };

  // `name` is the same on every rank.
  Rank(const std::string& name, int ranks, int number);
  ~Rank();
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  int ranks() const { return ranks_; }
  int number() const { return number_; }

  bool HasJoined(int peer) const;
  bool HasLeft(int peer) const;

  // Set by the one call that is using the pipes of this traffic. Collectives have no `peer`.
  std::atomic<bool>& InUse(Traffic traffic, int peer);
  // Only that call may ask for these. Null if the file has no room.
  Pipe* PipeTo(int peer, Traffic traffic) { return Open(number_, peer, traffic, outgoing_); }
  Pipe* PipeFrom(int peer, Traffic traffic) { return Open(peer, number_, traffic, incoming_); }

  // A call that is given up leaves its pipes out of step, so no rank can start another.
  void Break();
  // The same for this rank alone. The others can still read what it has sent.
  void Abort() { is_aborted_ = true; }
  // Null, or a clause that says why no call can start.
  const char* Trouble() const;

  // These need the stand-in's lock. A rank's calls take turns, even on different streams.
  Executor::Frontier pending;
  Handle last_node = 0;
  Handle last_nodes_stream = 0;

 private:
  struct Roll {
    std::atomic<std::uint32_t> is_broken;
    std::atomic<int> joined;
  };

  // A flag for each rank follows the roll.
  std::atomic<bool>* flags() const { return reinterpret_cast<std::atomic<bool>*>(roll_.get() + 1); }
  Size RollBytes() const;
  std::shared_ptr<void> Map(Size offset, Size bytes) const;
  Pipe* Open(int from, int to, Traffic traffic, std::vector<Pipe>& pipes) const;

  const int ranks_;
  const int number_;
  int file_ = -1;
  std::shared_ptr<Roll> roll_;  // Null if it could not join.
  std::vector<Pipe> outgoing_;
  std::vector<Pipe> incoming_;
  std::vector<std::atomic<bool>> in_use_;
  std::atomic<bool> is_aborted_ = false;
};

}  // namespace racecheck::virtual_gpu
