#include "runtime/device/journal.h"

#include <utility>

namespace racecheck::runtime {

Journal::Journal(capture::Recorder& recorder, const ReplayOptions& options)
    : recorder_(recorder), digests_(options.digests && recorder.enabled()), backlog_(recorder) {
  if (options.scheduled())
    gate_.emplace(recorder, capture::GateOptions{options.schedule, options.seed});
}

std::shared_ptr<capture::KeptOp> Journal::Record(const capture::Op& op, capture::Gate::Work work) {
  if (gate_) {
    gate_->Record(op, std::move(work));
  } else if (digests_) {
    backlog_.RecordComplete();
    return backlog_.Add(op);
  } else {
    recorder_.Record(op);
  }
  return nullptr;
}

capture::OpId Journal::RecordInGraph(capture::GraphId graph, const capture::Op& op) {
  return gate_ ? gate_->RecordInGraph(graph, op) : recorder_.RecordInGraph(graph, op);
}

absl::Status Journal::CatchUp() {
  backlog_.RecordComplete();
  return !gate_ || gate_->error().empty() ? absl::OkStatus() : absl::AbortedError(gate_->error());
}

absl::Status Journal::Finish() {
  backlog_.RecordAll();
  if (gate_) gate_->Finish();
  return CatchUp();
}

}  // namespace racecheck::runtime
