#include "virtual/device/run.h"

#include <string>
#include <utility>

#include "virtual/device/collectives/collectives.h"
#include "virtual/device/conditions.h"
#include "virtual/device/job/values.h"
#include "virtual/device/memory.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/steps.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Progress = Executor::Progress;
using Urgency = Executor::Urgency;

void Enqueue(Position& position, Executor::Step step,
             Executor::Kind kind = Executor::Kind::kNeverBlocks) {
  if (step) TheExecutor().Add(position.pending, CurrentThread().held, kind, std::move(step));
}

void RunOne(const api::HostWork& host, Position& position) {
  MakeKnown(position);  // The function can tell the program so.
  const auto call = [host](Urgency) {
    if (host.function != nullptr) host.function(host.data);
    if (host.callback != nullptr) host.callback(At(host.stream), kSuccess, host.data);
    return Progress::kDone;
  };
  Enqueue(position, call, Executor::Kind::kMayBlock);
}

// A graph's event may have been destroyed since its node was made.
void RunOne(const log::EventRecord& record, Position& position) {
  if (auto* event = FindIfAny<Event>(record.event)) Record(*event, position);
}

void RunOne(const log::EventWait& wait, Position& position) {
  if (auto* event = FindIfAny<Event>(wait.event))
    TheExecutor().Merge(position.pending, event->position.pending);
}

void RunOne(const api::AllocateWork& allocate, Position&) {
  if (Allocation* allocation = AllocationAt(allocate.record.address)) allocation->live = true;
}

void RunOne(const log::FreeAsync& free, Position& position) {
  Allocation* allocation = AllocationAt(free.address);
  if (allocation == nullptr) return;
  if (!ThePacer().IsHolding()) return ReleaseOrdered(*allocation, position.pending);
  // Its pages stay for the work that was held back, so a free that races is found as it always is.
  Frontier users = position.pending;
  TheExecutor().Merge(users, allocation->context->all_work);
  ReleaseOrdered(*allocation, users);
}

void RunWork(const Work& work, const std::shared_ptr<Enqueued>& enqueued, Position& position) {
  const auto* collective = std::get_if<api::CollectiveWork>(&work);
  if (collective != nullptr && collective->group) {
    return RunInTurn(*collective->group, enqueued, position.pending);
  }
  if (const auto* value = std::get_if<log::StreamValue>(&work)) {
    if (value->what == log::StreamValue::kWrite) {
      return Enqueue(position, StepToWrite(*value, enqueued));
    }
    return Enqueue(position, StepToWait(*value, enqueued), Executor::Kind::kMaySuspend);
  }
  const auto run = [&](const auto& one) {
    if constexpr (requires { RunOne(one, position); }) {
      RunOne(one, position);
    } else {
      Enqueue(position, StepOf(work, enqueued), KindOfStep(work));
    }
  };
  std::visit(run, work);
}

void RunNodes(const Graph& graph, const std::shared_ptr<Enqueued>& enqueued, Position& position) {
  const Frontier start = position.pending;
  std::map<Handle, Frontier> unfinished;  // By node.
  for (const Node* node : Sorted(graph)) {
    Position own = {node->dependencies.empty() ? start : Frontier(), position.last_work};
    for (const Edge& edge : node->dependencies) {
      const auto earlier = unfinished.find(edge.from);
      if (earlier != unfinished.end()) TheExecutor().Merge(own.pending, earlier->second);
    }
    const bool is_paced = node->enabled && TypeOf(node->work) != NodeType::kChild;
    if (is_paced) ThePacer().Before(node->work, node->turn, own.pending);
    if (TypeOf(node->work) == NodeType::kChild) {
      RunNodes(Find<Graph>(node->children.front()), enqueued, own);
    } else if (TypeOf(node->work) == NodeType::kConditional) {
      Enqueue(own, StepOfConditional(*node, enqueued), Executor::Kind::kMaySuspend);
    } else if (node->enabled) {
      RunWork(node->work, enqueued, own);
    }
    for (const Executor::Step& step : node->epilogues) {
      Enqueue(own, step, Executor::Kind::kMaySuspend);
    }
    if (is_paced) ThePacer().After(node->work, node->turn, own.pending);
    NumberWork(position);
    TheExecutor().Merge(position.pending, own.pending);
    if (!Executor::Finished(own.pending)) unfinished[node->handle] = std::move(own.pending);
  }
}

std::shared_ptr<Enqueued> EnqueuedAs(const log::Target& target) {
  return target.id == 0 ? nullptr : std::make_shared<Enqueued>(target.id, target.handle);
}

}  // namespace

void Run(const Work& work, const log::Target& target, Position& position) {
  RunWork(work, EnqueuedAs(target), position);
}

void RunGraph(const Graph& graph, const log::Target& target, Position& position) {
  const std::shared_ptr<Enqueued> enqueued = EnqueuedAs(target);
  if (!enqueued) return RunNodes(graph, enqueued, position);
  Enqueue(position, StepToResetConditions(graph));
  RunNodes(graph, enqueued, position);
  Enqueue(position, [receipt = Receipt(enqueued, target)](Urgency) {
    receipt.Log({});
    return Progress::kDone;
  });
}

void RunFromCopyOfSource(api::CopyWork copy, const log::Target& target, Position& position) {
  log::Copy& record = copy.record;
  const Size span = SpanOf(record, record.from);
  const auto open = HoldMemoryOpen(record.from.address, span);
  const auto source = std::make_shared<std::string>(At(record.from.address), span);
  record.from.address = reinterpret_cast<Address>(source->data());
  Enqueue(position, [source, step = StepOf(copy, EnqueuedAs(target))](Urgency urgency) {
    return step(urgency);
  });
}

}  // namespace racecheck::virtual_gpu
