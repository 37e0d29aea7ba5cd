#include "virtual/device/collectives/collectives.h"

#include <algorithm>
#include <list>
#include <set>
#include <utility>

#include "virtual/device/graphs.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using api::CollectiveGroup;
using Clock = std::chrono::steady_clock;
using Progress = Executor::Progress;

class GroupRun {
 public:
  GroupRun(const CollectiveGroup& group, const std::shared_ptr<Enqueued>& launch, bool must_skip) {
    for (const CollectiveCall& call : group.calls) {
      const log::Target& target = call.record.target;
      const auto enqueued = launch ? launch : std::make_shared<Enqueued>(target.id);
      exchanges_.emplace_back(call, Receipt(enqueued, target, must_skip));
    }
  }

  Progress Step(Executor::Urgency urgency) {
    bool has_advanced = false;
    for (Exchange& exchange : exchanges_) has_advanced |= exchange.Advance();
    std::erase_if(exchanges_, [](const Exchange& exchange) { return exchange.is_done(); });
    if (exchanges_.empty()) return Progress::kDone;
    if (has_advanced) waiting_since_ = Clock::now();
    if (!ShouldGiveUp(urgency, waiting_since_)) {
      return has_advanced ? Progress::kAdvanced : Progress::kSuspended;
    }
    for (Exchange& exchange : exchanges_) exchange.GiveUp("it waited in vain for another rank");
    return Progress::kDone;
  }

 private:
  std::list<Exchange> exchanges_;
  Clock::time_point waiting_since_ = Clock::now();
};

// 0 if it was not captured.
Handle GraphOf(const CollectiveCall& call) {
  return call.node == 0 ? 0 : Find<Node>(call.node).graph;
}

// Each keeps its calls in the order that they were made in.
std::vector<CollectiveGroup> Fuse(const std::vector<CollectiveCall>& calls) {
  std::vector<CollectiveGroup> groups;
  for (const CollectiveCall& call : calls) {
    if (call.node != 0 && FindIfAny<Node>(call.node) == nullptr) continue;
    const auto belongs_with_it = [&](const CollectiveCall& other) {
      return (other.rank == call.rank || other.stream == call.stream) &&
             GraphOf(other) == GraphOf(call);
    };
    CollectiveGroup fused;
    for (CollectiveGroup& group : groups) {
      if (std::ranges::none_of(group.calls, belongs_with_it)) continue;
      if (fused.calls.empty()) std::swap(fused, group);
      fused.calls.insert(fused.calls.end(), group.calls.begin(), group.calls.end());
      group.calls.clear();
    }
    std::erase_if(groups, [](const CollectiveGroup& group) { return group.calls.empty(); });
    fused.calls.push_back(call);
    groups.push_back(std::move(fused));
  }
  return groups;
}

std::set<Stream*> StreamsOf(const CollectiveGroup& group) {
  std::set<Stream*> streams;
  for (const CollectiveCall& call : group.calls) streams.insert(FindIfAny<Stream>(call.stream));
  streams.erase(nullptr);
  return streams;
}

void AddToStreams(const CollectiveGroup& group) {
  const std::set<Stream*> streams = StreamsOf(group);
  Frontier pending;
  for (Stream* stream : streams) TheExecutor().Merge(pending, BeginWork(*stream));
  const Work work = api::CollectiveWork{.group = std::make_shared<CollectiveGroup>(group)};
  ThePacer().Before(work, {}, pending);
  RunInTurn(group, nullptr, pending);
  ThePacer().After(work, {}, pending);
  for (Stream* stream : streams) {
    stream->position.pending = pending;
    EndWork(*stream);
  }
}

void AddEdge(std::vector<Edge>& edges, Handle from) {
  if (std::ranges::count(edges, from, &Edge::from) == 0) edges.push_back({from});
}

// Each new edge leads from an older node, so none closes a cycle.
void AddToGraph(const CollectiveGroup& group) {
  const CollectiveCall& last = group.calls.back();
  Node& node = Find<Node>(last.node);
  std::get<api::CollectiveWork>(node.work).group = std::make_shared<CollectiveGroup>(group);
  for (const CollectiveCall& call : group.calls) {
    if (call.stream != last.stream) AddEdge(node.dependencies, call.node);
    const Node* earlier = FindIfAny<Node>(std::exchange(call.rank->last_node, last.node));
    const Handle earlier_stream = std::exchange(call.rank->last_nodes_stream, last.stream);
    if (earlier != nullptr && earlier->graph == node.graph && earlier_stream != last.stream) {
      AddEdge(node.dependencies, earlier->handle);
    }
  }
  for (Stream* stream : StreamsOf(group)) {
    const Capture* capture = stream->position.capture.get();
    if (stream->handle == last.stream || capture == nullptr || capture->graph != node.graph)
      continue;
    AddEdge(stream->position.tips, last.node);
  }
}

}  // namespace

void EnqueueGroup(const std::vector<CollectiveCall>& calls) {
  for (const CollectiveGroup& group : Fuse(calls)) {
    if (group.calls.back().node != 0) {
      AddToGraph(group);
    } else {
      AddToStreams(group);
    }
  }
}

Executor::Step StepOf(const CollectiveGroup& group, const std::shared_ptr<Enqueued>& enqueued,
                      bool must_skip) {
  return [group, enqueued, must_skip,
          run = std::shared_ptr<GroupRun>()](Executor::Urgency urgency) mutable {
    if (!run) run = std::make_shared<GroupRun>(group, enqueued, must_skip);
    return run->Step(urgency);
  };
}

void RunInTurn(const CollectiveGroup& group, const std::shared_ptr<Enqueued>& enqueued,
               Frontier& pending) {
  for (const CollectiveCall& call : group.calls) TheExecutor().Merge(pending, call.rank->pending);
  TheExecutor().Add(pending, CurrentThread().held, Executor::Kind::kMaySuspend,
                    StepOf(group, enqueued, /*must_skip=*/false));
  for (const CollectiveCall& call : group.calls) call.rank->pending = pending;
}

}  // namespace racecheck::virtual_gpu
