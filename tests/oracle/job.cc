#include "tests/oracle/job.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "trace/trace.pb.h"

namespace racecheck::oracle {
namespace {

void Append(const Task& task, std::vector<Task>& tasks) {
  const size_t index = tasks.size();
  tasks.push_back(task);
  if (!task.op->has_launch()) return;
  for (const v1::Op& op : Find(task.file->graph(), task.op->launch())->op()) {
    Task child = task;
    child.op = &op;
    child.launch = index;
    child.round += op.round();
    if (!child.step && op.has_step()) child.step = op.step();
    child.accesses = &op.access();
    for (const v1::Patch& patch : task.op->patch()) {
      if (patch.op() == op.id()) child.accesses = &patch.access();
    }
    Append(child, tasks);
  }
}

}  // namespace

std::vector<Task> Expand(const Job& job) {
  std::vector<Task> tasks;
  for (const v1::Trace& file : job) {
    for (const v1::Op& op : file.op()) {
      Task task{.file = &file,
                .op = &op,
                .accesses = &op.access(),
                .root = tasks.size(),
                .round = op.round()};
      const v1::Queue* queue = Find(file.queue(), op.queue());
      if (queue != nullptr && queue->has_device()) task.device = queue->device();
      if (op.has_step()) task.step = op.step();
      Append(task, tasks);
    }
  }
  return tasks;
}

std::vector<Name> NamesUsedBy(const Task& task) {
  using enum Name::Kind;
  const v1::Op& op = *task.op;
  std::vector<Name> names;
  if (op.queue() != 0) names.push_back({kQueue, op.queue()});
  if (op.issuer() != 0) names.push_back({kQueue, op.issuer()});
  for (const uint32_t queue : op.join().queue()) names.push_back({kQueue, queue});
  if (op.has_record()) names.push_back({kEvent, op.record()});
  if (op.has_wait()) names.push_back({kEvent, op.wait()});
  if (op.has_launch()) names.push_back({kGraph, op.launch()});
  if (op.has_alloc()) names.push_back({kBuffer, op.alloc()});
  if (op.has_free()) names.push_back({kBuffer, op.free()});
  for (const v1::Access& access : *task.accesses) {
    if (access.buffer() != 0) names.push_back({kBuffer, access.buffer()});
  }
  if (task.launch) return names;
  if (op.id() != 0) names.push_back({kOp, op.id()});
  for (const uint64_t id : op.after()) names.push_back({kOp, id});
  return names;
}

std::vector<Name> NamesReleasedBy(const v1::Op& op) {
  using enum Name::Kind;
  std::vector<Name> names;
  for (const uint64_t id : op.release().queue()) names.push_back({kQueue, id});
  for (const uint64_t id : op.release().event()) names.push_back({kEvent, id});
  for (const uint64_t id : op.release().buffer()) names.push_back({kBuffer, id});
  for (const uint64_t id : op.release().graph()) names.push_back({kGraph, id});
  for (const uint64_t id : op.release().op()) names.push_back({kOp, id});
  return names;
}

std::string SiteOf(const Task& task) {
  if (task.op->site() == 0) return task.op->name();
  const v1::Site& site = *Find(task.file->site(), task.op->site());
  std::string text = site.name();
  for (const v1::Frame& frame : site.frame()) {
    absl::StrAppend(&text, "@", frame.function(), ":", frame.file(), ":", frame.line());
  }
  return text;
}

SignalRound SignalRoundOf(const Task& task) {
  return {task.op->has_await() ? task.op->await().key() : task.op->signal(), task.round};
}

bool IsCut(const v1::Trace& file) { return file.header().streamed() && !file.has_footer(); }

bool IsComplete(const Job& job) {
  return std::ranges::none_of(job, [&](const v1::Trace& file) {
    const bool shows_hole = file.header().process() >= job.size();
    return IsCut(file) || file.gap_size() > 0 || file.header().process_count() > job.size() ||
           shows_hole;
  });
}

bool IsRooted(const v1::Trace& file) {
  const auto is_host = [&](uint32_t id) {
    const v1::Queue* queue = Find(file.queue(), id);
    return queue != nullptr && !queue->has_device();
  };
  std::set<uint32_t> open;
  const auto is_open = [&](uint32_t id) { return open.contains(id); };
  for (const v1::Op& op : file.op()) {
    if (open.empty()) open.insert(op.issuer() != 0 ? op.issuer() : op.queue());
    if (op.issuer() != 0 ? !is_host(op.issuer()) || !is_open(op.issuer()) : !is_host(op.queue())) {
      return false;
    }
    if (is_host(op.queue()) && !is_open(op.queue())) {
      if (std::ranges::none_of(op.join().queue(), is_open)) return false;
      open.insert(op.queue());
    }
  }
  return true;
}

}  // namespace racecheck::oracle
