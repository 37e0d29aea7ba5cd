#include "virtual/device/run.h"

#include <chrono>
#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "virtual/device/memory.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Progress = Executor::Progress;

template <typename Step>
void Enqueue(Position& position, Step step, Executor::Kind kind = Executor::Kind::kNeverBlocks) {
  TheExecutor().Add(position.pending, CurrentThread().held, kind, std::move(step));
}

template <typename Transfer>
void WithSideOpen(const Transfer& transfer, const log::Pitched& side,
                  const std::function<void()>& use) {
  WithMemoryOpen(side.address, SpanOf(transfer, side), use);
}

// `source` is kept alive.
void RunCopy(const log::Copy& copy, Position& position, std::shared_ptr<std::string> source = {}) {
  if (api::IsEmpty(copy)) return;
  Enqueue(position, [copy, source = std::move(source)] {
    WithSideOpen(copy, copy.to, [&] { WithSideOpen(copy, copy.from, [&] { Execute(copy); }); });
    return Progress::kDone;
  });
}

bool IsSatisfied(const log::StreamValue& wait) {
  const std::uint64_t word = PeekAtWord(wait.address, wait.bytes);
  const int unused_bits = 64 - 8 * wait.bytes;
  switch (wait.what) {
    case log::StreamValue::kWaitAtLeast:  // It is cyclic, so that a counter may wrap.
      return static_cast<std::int64_t>((word - wait.value) << unused_bits) >= 0;
    case log::StreamValue::kWaitEqual:
      return word == wait.value;
    case log::StreamValue::kWaitAnd:
      return (word & wait.value) != 0;
    default:
      return ~(word | wait.value) << unused_bits != 0;
  }
}

void RunOne(const api::CopyWork& copy, Position& position) { RunCopy(copy.record, position); }

void RunOne(const log::Fill& fill, Position& position) {
  if (api::IsEmpty(fill)) return;
  const Allocation* allocation = AllocationAt(fill.to.address);
  const bool is_discardable = allocation != nullptr && allocation->memory == log::Memory::kDevice;
  Enqueue(position, [fill, is_discardable] {
    WithSideOpen(fill, fill.to, [&] { Execute(fill, is_discardable); });
    return Progress::kDone;
  });
}

void RunOne(const api::HostWork& host, Position& position) {
  MakeKnown(position);  // The function can tell the program so.
  const auto call = [host] {
    if (host.function != nullptr) host.function(host.data);
    if (host.callback != nullptr) host.callback(At(host.stream), kSuccess, host.data);
    return Progress::kDone;
  };
  Enqueue(position, call, Executor::Kind::kMayBlock);
}

void RunOne(const log::StreamValue& value, Position& position) {
  if (value.what == log::StreamValue::kWrite) {
    return Enqueue(position, [value] {
      WithMemoryOpen(value.address, value.bytes,
                     [&] { std::memcpy(At(value.address), &value.value, value.bytes); });
      return Progress::kDone;
    });
  }
  auto wait = [value, since = std::optional<std::chrono::steady_clock::time_point>()]() mutable {
    if (!since) since = std::chrono::steady_clock::now();
    return IsSatisfied(value) || GivesUp(*since) ? Progress::kDone : Progress::kSuspended;
  };
  Enqueue(position, wait, Executor::Kind::kMaySuspend);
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
  if (Allocation* allocation = AllocationAt(free.address))
    ReleaseOrdered(*allocation, position.pending);
}

void RunOne(const log::Empty&, Position&) {}

// Kernels do not run, so neither does a body that one would choose.
template <typename Kernel>
void RunOne(const Kernel&, Position&) {
  NoteSkippedKernel();
}

}  // namespace

void Run(const Work& work, Position& position) {
  std::visit([&](const auto& one) { RunOne(one, position); }, work);
}

void RunGraph(const Graph& graph, Position& position) {
  const Frontier start = position.pending;
  std::map<Handle, Frontier> unfinished;  // By node.
  for (const Node* node : Sorted(graph)) {
    Position own = {node->dependencies.empty() ? start : Frontier(), position.last_work};
    for (const Edge& edge : node->dependencies) {
      const auto earlier = unfinished.find(edge.from);
      if (earlier != unfinished.end()) TheExecutor().Merge(own.pending, earlier->second);
    }
    if (TypeOf(node->work) == NodeType::kChild) {
      RunGraph(Find<Graph>(node->children.front()), own);
    } else if (node->enabled) {
      Run(node->work, own);
    }
    NumberWork(position);
    TheExecutor().Merge(position.pending, own.pending);
    if (!Executor::Finished(own.pending)) unfinished[node->handle] = std::move(own.pending);
  }
}

void RunFromCopyOfSource(api::CopyWork copy, Position& position) {
  log::Copy& record = copy.record;
  auto source = std::make_shared<std::string>();
  WithSideOpen(record, record.from,
               [&] { source->assign(At(record.from.address), SpanOf(record, record.from)); });
  record.from.address = reinterpret_cast<Address>(source->data());
  RunCopy(record, position, std::move(source));
}

}  // namespace racecheck::virtual_gpu
