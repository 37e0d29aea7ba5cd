// Which of a program's ops can run now, by the rules of trace.proto. Where those leave a choice it
// takes the stricter: a collective call waits for all its partners, and an await for as many posts
// as it counts, whichever they are. Each op and each wait costs O(1).
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "capture/recorder/backlog.h"
#include "capture/recorder/schedule.h"

namespace racecheck::capture {

class Waits {
 public:
  struct Node;
  using NodePtr = std::shared_ptr<Node>;

  struct Round {
    uint32_t promised = 0;  // Posts that have been submitted.
    uint32_t posts = 0;     // Those that have run.
    uint32_t awaits = 0;
    std::vector<std::pair<NodePtr, uint32_t>> waiters;  // With the posts that each needs.
  };

  struct Node {
    ~Node();

    bool is_op = false;  // Otherwise it only joins others, and finishes as soon as it can.
    OpNumber number;
    bool done = false;
    uint32_t blockers = 1;  // One more until all its waits are known.
    std::vector<NodePtr> waiters;
    std::vector<std::shared_ptr<Round>> posts;
  };

  // `on_added` hears of each op before `on_ready` does.
  Waits(std::function<void(const Node&, const Op&)> on_added,
        std::function<void(const NodePtr&)> on_ready)
      : on_added_(std::move(on_added)), on_ready_(std::move(on_ready)) {}

  // False if the op is a launch itself.
  bool AddToGraph(GraphId graph, const Op& op);
  // Returns the node at which the op finishes. Every earlier op on the host has.
  NodePtr Add(const Op& op, uint64_t index);
  void Finish(const NodePtr& node);

 private:
  // A signal's key and round; or a communicator, the call's number, and 1 or a pair of ranks.
  using RoundKey = std::tuple<std::string, uint64_t, uint64_t>;
  using Ids = std::unordered_map<OpId, NodePtr>;

  static void Follow(const NodePtr& node, const NodePtr& earlier);
  static NodePtr& Named(Ids& ids, OpId id);
  void Unblock(const NodePtr& node);
  NodePtr Expand(const Op& op, OpNumber number, uint64_t round, const NodePtr& start, Ids& ids,
                 OpId id);
  void ExpandGraph(const Launch& launch, uint64_t index, const NodePtr& start,
                   const NodePtr& finish);
  void AwaitRound(const NodePtr& node, const RoundKey& key, uint32_t posts, uint32_t waiters);
  std::shared_ptr<Round> RoundAt(const RoundKey& key);
  void Meet(const Call& call, const NodePtr& start, const NodePtr& node);

  std::function<void(const Node&, const Op&)> on_added_;
  std::function<void(const NodePtr&)> on_ready_;
  std::unordered_map<QueueId, NodePtr> queues_;
  std::unordered_map<EventId, NodePtr> events_;
  Ids ids_;
  std::unordered_map<GraphId, std::vector<std::unique_ptr<KeptOp>>> graphs_;
  std::map<RoundKey, std::shared_ptr<Round>> rounds_;
  std::map<RoundKey, uint64_t> calls_;  // By communicator, rank and pair.
};

}  // namespace racecheck::capture
