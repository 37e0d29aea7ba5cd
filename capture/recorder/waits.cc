#include "capture/recorder/waits.h"

#include <algorithm>
#include <variant>

namespace racecheck::capture {

// Ops that never ran may form a chain too long to free recursively.
Waits::Node::~Node() {
  while (!waiters.empty()) {
    const NodePtr next = std::move(waiters.back());
    waiters.pop_back();
    if (next.use_count() > 1) continue;
    for (NodePtr& later : std::exchange(next->waiters, {})) waiters.push_back(std::move(later));
  }
}

void Waits::Follow(const NodePtr& node, const NodePtr& earlier) {
  if (earlier == nullptr || earlier->done) return;
  ++node->blockers;
  earlier->waiters.push_back(node);
}

Waits::NodePtr& Waits::Named(Ids& ids, OpId id) {
  NodePtr& node = ids[id];
  if (node == nullptr) node = std::make_shared<Node>();
  return node;
}

void Waits::Unblock(const NodePtr& node) {
  if (--node->blockers > 0) return;
  node->is_op ? on_ready_(node) : Finish(node);
}

// It recurses only through the few joining nodes between one op and the next.
void Waits::Finish(const NodePtr& node) {
  node->done = true;
  for (const std::shared_ptr<Round>& round : std::exchange(node->posts, {})) {
    ++round->posts;
    for (const auto& [waiter, posts] : std::exchange(round->waiters, {})) {
      if (posts <= round->posts) {
        Unblock(waiter);
      } else {
        round->waiters.emplace_back(waiter, posts);
      }
    }
  }
  for (const NodePtr& waiter : std::exchange(node->waiters, {})) Unblock(waiter);
}

std::shared_ptr<Waits::Round> Waits::RoundAt(const RoundKey& key) {
  std::shared_ptr<Round>& round = rounds_[key];
  if (round == nullptr) round = std::make_shared<Round>();
  return round;
}

void Waits::AwaitRound(const NodePtr& node, const RoundKey& key, uint32_t posts, uint32_t waiters) {
  const std::shared_ptr<Round> round = RoundAt(key);
  if (round->posts < posts) {
    ++node->blockers;
    round->waiters.emplace_back(node, posts);
  }
  if (++round->awaits == waiters && round->promised >= posts) rounds_.erase(key);
}

void Waits::Meet(const Call& call, const NodePtr& start, const NodePtr& node) {
  const bool sends = call.kind == CollectiveKind::kSend;
  const bool is_pair = sends || call.kind == CollectiveKind::kRecv;
  const uint64_t from = sends ? call.rank : call.peer;
  const uint64_t to = sends ? call.peer : call.rank;
  const uint64_t pair = is_pair ? 2 + (from << 32 | to) : 1;
  const std::string communicator(call.communicator);
  const uint64_t caller = is_pair ? sends : call.rank;
  const RoundKey key{communicator, calls_[{communicator, caller, pair}]++, pair};
  const uint32_t parties = is_pair ? 2 : call.ranks;
  ++start->posts.emplace_back(RoundAt(key))->promised;
  AwaitRound(node, key, parties, parties);
}

// An op is three nodes: its start, which the caller unblocks, itself, and its finish.
Waits::NodePtr Waits::Expand(const Op& op, OpNumber number, uint64_t round, const NodePtr& start,
                             Ids& ids, OpId id) {
  for (const OpId earlier : op.after) Follow(start, Named(ids, earlier));
  const NodePtr node = std::make_shared<Node>(Node{.is_op = true, .number = number});
  NodePtr finish = id == OpId{} ? std::make_shared<Node>() : Named(ids, id);
  on_added_(*node, op);
  Follow(node, start);
  Follow(finish, node);
  if (const auto* record = std::get_if<RecordEvent>(&op.action)) {
    events_[record->event] = finish;
  } else if (const auto* wait = std::get_if<WaitEvent>(&op.action)) {
    Follow(node, events_[wait->event]);
  } else if (const auto* join = std::get_if<Join>(&op.action)) {
    for (const QueueId queue : join->queues) Follow(node, queues_[queue]);
  } else if (const auto* signal = std::get_if<Signal>(&op.action)) {
    const RoundKey key{signal->key, round + signal->round, 0};
    ++finish->posts.emplace_back(RoundAt(key))->promised;
  } else if (const auto* await = std::get_if<Await>(&op.action)) {
    AwaitRound(node, {std::string(await->key), round + await->round, 0}, std::max(await->count, 1U),
               await->waiters);
  } else if (const auto* collective = std::get_if<Collective>(&op.action)) {
    for (const Call& call : collective->calls) Meet(call, start, node);
  } else if (const auto* launch = std::get_if<Launch>(&op.action)) {
    ExpandGraph(*launch, number.first, start, finish);
  }
  Unblock(finish);
  Unblock(node);
  return finish;
}

void Waits::ExpandGraph(const Launch& launch, uint64_t index, const NodePtr& start,
                        const NodePtr& finish) {
  Ids ids;
  uint64_t inner = 0;
  for (const std::unique_ptr<KeptOp>& kept : graphs_[launch.graph]) {
    const NodePtr own_start = std::make_shared<Node>();
    Follow(own_start, start);
    ++inner;
    Follow(finish, Expand(kept->op(), {index, inner}, launch.round, own_start, ids, OpId{inner}));
    Unblock(own_start);
  }
}

bool Waits::AddToGraph(GraphId graph, const Op& op) {
  Op shape = op;
  shape.accesses = {};
  const bool launches = std::holds_alternative<Launch>(op.action);
  if (launches) shape.action = {};
  graphs_[graph].push_back(std::make_unique<KeptOp>(shape));
  return !launches;
}

Waits::NodePtr Waits::Add(const Op& op, uint64_t index) {
  const NodePtr start = std::make_shared<Node>();
  if (op.queue != kNoQueue) Follow(start, queues_[op.queue]);
  NodePtr finish = Expand(op, {index, 0}, 0, start, ids_, op.id);
  if (op.queue != kNoQueue) queues_[op.queue] = finish;
  Unblock(start);
  for (const QueueId queue : op.release.queues) queues_.erase(queue);
  for (const EventId event : op.release.events) events_.erase(event);
  for (const GraphId graph : op.release.graphs) graphs_.erase(graph);
  for (const OpId id : op.release.ops) ids_.erase(id);
  return finish;
}

}  // namespace racecheck::capture
