// The things through which MSCCL++ blocks wait for each other. Each is told of its uses in an order
// that they could run in, and adds the edges. Where another order could match them up differently,
// it says so with an `ambiguous-signal`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trace/import/mscclpp_layout.h"
#include "trace/import/task_graph.h"

namespace racecheck::trace::mscclpp {

// A node of one thread of one block. All the uses that are compared belong to one rank.
struct Use {
  Index node = 0;
  int call = 0;
  std::pair<uint32_t, uint32_t> thread;  // Block and lane.
  bool relaxed = false;
};

// One direction of a channel, or a semaphore: wait n follows post n minus the initial value.
class Counter {
 public:
  Counter(TaskGraph& graph, std::string name, uint64_t initial_value)
      : graph_(graph), name_(std::move(name)), initial_value_(initial_value) {}

  bool CanPass() const { return waits_.size() < initial_value_ + posts_.size(); }
  void Post(const Use& use);
  void Wait(const Use& use);

  // Nodes from `first_unplaced` on were added out of running order, behind a deadlock.
  void Finish(Index first_unplaced);

 private:
  void Match(const Use& post, const Use& wait);

  TaskGraph& graph_;
  const std::string name_;
  const uint64_t initial_value_;
  std::vector<Use> posts_;
  std::vector<Use> waits_;
};

// A barrier among some blocks of one rank.
class Barrier {
 public:
  Barrier(TaskGraph& graph, std::string name) : graph_(graph), name_(std::move(name)) {}

  // The node that follows the whole of the open meeting, if a block has arrived at one.
  std::optional<Index> open_meeting() const { return open_; }
  void Open(Index meeting, uint32_t blocks);
  void Arrive(Index node, bool in_running_order);
  // A meeting that is still open never ends.
  void Finish();

 private:
  TaskGraph& graph_;
  const std::string name_;
  std::optional<Index> open_;
  uint32_t missing_ = 0;
  Index closing_arrival_ = kNoIndex;  // Of the meeting before.
  std::optional<Index> closed_;
};

// The host thread that serves one port channel, in the order that the requests were made.
class Proxy {
 public:
  explicit Proxy(TaskGraph& graph) : graph_(graph) {}

  void Serve(const Use& request, Index service);

 private:
  TaskGraph& graph_;
  std::map<std::pair<uint32_t, uint32_t>, std::pair<Use, Index>> last_by_thread_;
};

// The packets of one call. A read of them waits for the writes of those bytes.
class Packets {
 public:
  explicit Packets(TaskGraph& graph) : graph_(graph) {}

  bool HaveArrived(const Span& span) const;
  void Write(const Span& span, Index node);
  void Read(const Span& span, Index node);
  // Ends the call.
  void Finish();

 private:
  struct Piece {
    uint64_t begin = 0;
    uint64_t end = 0;
    Index node = 0;
  };

  // In order of their first byte.
  std::vector<Piece> WritesOf(const Span& span) const;

  TaskGraph& graph_;
  std::map<Index, std::vector<Piece>> writes_;  // By buffer.
  std::vector<std::pair<Span, Index>> reads_;
};

}  // namespace racecheck::trace::mscclpp
