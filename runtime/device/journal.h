// The way from the Machine to the recorder. Plainly, an op is recorded at once. With digests it
// waits in a backlog until a stream has run it. Under a schedule it goes to the recorder's gate,
// which runs it in place of the streams.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "capture/recorder/backlog.h"
#include "capture/recorder/gate.h"
#include "runtime/device/machine.h"

namespace racecheck::runtime {

class Journal {
 public:
  Journal(capture::Recorder& recorder, const ReplayOptions& options);

  capture::Recorder& recorder() { return recorder_; }
  bool digests() const { return digests_; }
  bool scheduled() const { return gate_.has_value(); }

  // Under a schedule, the gate does `work`. Otherwise, with digests, it returns the op for the
  // caller to hold until they are set.
  std::shared_ptr<capture::KeptOp> Record(const capture::Op& op,
                                          capture::Gate::Work work = nullptr);
  capture::OpId RecordInGraph(capture::GraphId graph, const capture::Op& op);

  // After a host wait: records what has run, and says whether the schedule has failed.
  absl::Status CatchUp();
  // Once nothing is running.
  absl::Status Finish();

 private:
  capture::Recorder& recorder_;
  bool digests_;
  capture::Backlog backlog_;
  std::optional<capture::Gate> gate_;
};

}  // namespace racecheck::runtime
