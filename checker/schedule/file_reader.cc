#include "checker/schedule/file_reader.h"

#include "common/status.h"

namespace racecheck::checker {

absl::Status FileReader::Open(const trace::Input& input, uint32_t process) {
  current_.info.id.process = process;
  names_.SetProcess(process);
  ASSIGN_OR_RETURN(reader_, trace::Reader::Open(input, names_, trace::Detail::kWithLabels));
  return absl::OkStatus();
}

const ListedOp* FileReader::Next() {
  if (current_.op != nullptr && current_.op->action == trace::Action::kLaunch) {
    const GraphState& graph = names_.graphs[current_.op->graph()];
    launches_.emplace_back(LaunchedOps(*current_.op, graph),
                           OpContext::Inside(current_.info, graph));
  }
  while (!launches_.empty() && launches_.back().first.done()) launches_.pop_back();
  OpId& id = current_.info.id;
  if (!launches_.empty()) {
    const LaunchedOps::Item inner = launches_.back().first.Next();
    ++id.inner;
    return Describe(inner.op, inner.accesses, launches_.back().second);
  }
  const trace::Op* op = current_.op = reader_->Next();
  if (op == nullptr) return nullptr;
  id = {id.process, op->position};
  if (op->queue == trace::kNoQueue) return Describe(*op, op->accesses, {});
  const QueueState& queue = names_.queues[op->queue];
  return Describe(*op, op->accesses, {queue.id, queue.device});
}

const ListedOp* FileReader::Describe(const trace::Op& op, std::span<const trace::Access> accesses,
                                     const OpContext& context) {
  context.Describe(op, names_.origins[op.site].site, current_.info);
  current_.ordinal = ops_++;
  current_.op = &op;
  current_.accesses = accesses;
  return &current_;
}

}  // namespace racecheck::checker
