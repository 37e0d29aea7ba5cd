#include "capture/lower/graphs/graph_launches.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace racecheck::lower {
namespace {

using log::Type;

// Whether its ops are the same at every launch, as long as memory is laid out the same.
bool IsRepeatable(Type type) {
  return type == Type::kLaunch || type == Type::kCopy || type == Type::kFill ||
         type == Type::kLibraryCall || type == Type::kCollective || type == Type::kEmpty;
}

}  // namespace

Task GraphLaunches::LowerNode(const Caller& caller, const Work& work, uint32_t device,
                              bool starts_early) {
  Task task = make_task_(caller, work, device, starts_early);
  if (work.type() == Type::kCopy) {
    const auto copy = work.records.front().As<log::Copy>();
    pageable_.ReadLate(copy, task.ops.front());
    pageable_.WriteLate(copy, task.ops.front());
  }
  return task;
}

void GraphLaunches::AddBodies(const Caller& caller, const Graph::Node& node,
                              const std::function<void(size_t)>& add) {
  const auto next_choice = [&]() -> std::optional<Run> {
    if (node.work.type() != Type::kConditional) return std::nullopt;
    return executions_.Take(TargetOf(node.work.records.front()));
  };
  std::vector<bool> has_run(node.children.size());
  std::optional<Run> choice = next_choice();
  for (; choice && choice->ran() && choice->record.body < has_run.size(); choice = next_choice()) {
    has_run[choice->record.body] = true;
    add(choice->record.body);
  }
  if (choice && !choice->ran()) {
    remarks_.Gap(
        "a condition in the graph of {} depends on work that was not run; "
        "--execute=always runs more, and --execute=never accepts it",
        caller.site);
  }
  // A body that was not taken is checked once too, since other inputs may take it.
  for (size_t body = 0; body < has_run.size(); ++body) {
    if (has_run[body]) continue;
    choice && choice->ran() ? executions_.WithNoRuns([&] { add(body); }) : add(body);
  }
}

void GraphLaunches::LowerExec(const Caller& caller, Exec& exec, uint32_t device) {
  if (exec.reusable && exec.reusable->memory_version == memory_.space.version() &&
      exec.reusable->in_window == annotations_.in_window()) {
    exec.reusable->journal.written.ForEach(
        kEverywhere, [&](Range range, bool) { memory_.contents.ForgetValues(range); });
    return;
  }
  Exec::Reusable reusable = {memory_.space.version(), annotations_.in_window()};
  bool repeatable = true;
  memory_.contents.KeepJournal(&reusable.journal);
  std::vector<Op> ops = Expand(
      *exec.graph,
      [&](const Work& work, bool starts_early) {
        // What a kernel is seen to touch can differ from launch to launch.
        repeatable &= IsRepeatable(work.type()) && TargetOf(work.records.front()).id == 0;
        return LowerNode(caller, work, device, starts_early);
      },
      [&](const Graph::Node& node, const auto& add) { AddBodies(caller, node, add); });
  memory_.contents.KeepJournal(nullptr);
  for (Op& op : ops) op.labels.step.reset();  // They take their launch's.
  const uint64_t digest = out_.DigestOf(ops);
  if (std::exchange(exec.digest, digest) != digest || exec.lowered == GraphId{}) {
    if (exec.lowered != GraphId{}) out_.Release(exec.lowered);
    exec.lowered = out_.AddGraph(std::to_string(exec.number), ops);
  }
  exec.reusable.reset();
  if (repeatable && !reusable.journal.used_known_bytes) exec.reusable = std::move(reusable);
}

void GraphLaunches::Enqueue(const Caller& caller, const Work& work, Exec& exec, Stream& stream) {
  executions_.EnterGraph(TargetOf(work.records.front()));
  LowerExec(caller, exec, stream.context->device);
  executions_.LeaveGraph();
  // A launch follows every earlier one of its exec, on whatever stream (G6).
  if (exec.last_launch == EventId{}) {
    exec.last_launch = out_.NewEvent();
  } else if (exec.last_queue != stream.queue) {
    streams_.Add(caller, stream, Op{.action = capture::WaitEvent{exec.last_launch}});
  }
  streams_.Add(caller, stream,
               Op{.action = capture::Launch{exec.lowered},
                  .labels = {.step = work.labels.step},
                  .origin = OriginOf(work.records.front())});
  streams_.Add(caller, stream, Op{.action = capture::RecordEvent{exec.last_launch}});
  exec.last_queue = stream.queue;
}

void GraphLaunches::Release(const Exec& exec) {
  if (exec.lowered != GraphId{}) out_.Release(exec.lowered);
  if (exec.last_launch != EventId{}) out_.Release(exec.last_launch);
}

}  // namespace racecheck::lower
