#include "capture/recorder/backlog.h"

#include <variant>

namespace racecheck::capture {

template <typename T>
std::span<T> KeptOp::Copy(std::span<const T> values) {
  if (values.empty()) return {};
  const auto copy = std::make_shared<std::vector<T>>(values.begin(), values.end());
  lists_.push_back(copy);
  return *copy;
}

KeptOp::KeptOp(const Op& op) : op_(op) {
  op_.site.name = Keep(op.site.name);
  const std::span<Frame> callers = Copy(op.site.callers);
  for (Frame& frame : callers) frame = {Keep(frame.function), Keep(frame.file), frame.line};
  op_.site.callers = callers;
  op_.accesses = accesses_ = Keep(op.accesses);
  op_.after = Copy(op.after);
  op_.config = Keep(op.config);
  op_.release = {Copy(op.release.queues), Copy(op.release.events), Copy(op.release.buffers),
                 Copy(op.release.graphs), Copy(op.release.ops)};
  KeepAction();
}

void KeptOp::KeepAction() {
  if (auto* join = std::get_if<Join>(&op_.action)) {
    join->queues = Copy(join->queues);
  } else if (auto* signal = std::get_if<Signal>(&op_.action)) {
    signal->key = Keep(signal->key);
  } else if (auto* await = std::get_if<Await>(&op_.action)) {
    await->key = Keep(await->key);
  } else if (auto* collective = std::get_if<Collective>(&op_.action)) {
    const std::span<Call> calls = Copy(collective->calls);
    for (Call& call : calls) call.communicator = Keep(call.communicator);
    collective->calls = calls;
  } else if (auto* launch = std::get_if<Launch>(&op_.action)) {
    const std::span<Patch> patches = Copy(launch->patches);
    for (Patch& patch : patches) patch.accesses = patches_[patch.op] = Keep(patch.accesses);
    launch->patches = patches;
  }
}

std::string_view KeptOp::Keep(std::string_view text) {
  if (text.empty()) return {};
  return !texts_.empty() && texts_.front() == text ? texts_.front() : texts_.emplace_front(text);
}

std::span<Access> KeptOp::Keep(std::span<const Access> accesses) {
  const std::span<Access> copy = Copy(accesses);
  for (Access& access : copy) access.role = Keep(access.role);
  return copy;
}

std::span<Access> KeptOp::accesses(OpId in_graph) {
  if (in_graph == OpId{}) return accesses_;
  const auto patch = patches_.find(in_graph);
  return patch == patches_.end() ? std::span<Access>() : patch->second;
}

void Backlog::RecordComplete() {
  for (; !ops_.empty() && !ops_.front()->held(); ops_.pop_front()) {
    recorder_.Record(ops_.front()->op());
  }
}

void Backlog::RecordAll() {
  for (; !ops_.empty(); ops_.pop_front()) recorder_.Record(ops_.front()->op());
}

}  // namespace racecheck::capture
