// Runs a batch of requests through a pipeline of devices. Each stage takes its input on a copy
// stream, into the slot that it is not computing on, and each rank takes it from the same rank of
// the stage before. The host runs several steps ahead, so those of a long prompt overlap across
// stages. Hand-overs are exact copies, so the logits' bits do not depend on the split of the
// layers. A step that only decodes is launched on each device as one graph.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/batch.h"
#include "runtime/device/machine.h"
#include "runtime/model/forward.h"
#include "runtime/model/layout.h"
#include "runtime/model/model.h"
#include "runtime/plan.h"

namespace racecheck::runtime {

using Logits = std::vector<float>;  // A row of the vocabulary's size, or several.

class Engine : private Placer {
 public:
  // Admits the plan and uploads the weights. The machine and the model outlive the engine.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Machine& machine, const Model& model,
                                                        Plan plan);

  // Appends tokens to each request. Returns the logits of the token to follow its last; or, if the
  // input verifies drafts, to follow each of them.
  absl::StatusOr<std::vector<Logits>> Feed(std::span<const Input> inputs);
  // Takes back the last `drafts` tokens that a request verified.
  absl::Status Reject(int request, int64_t drafts) { return batch_.Reject(request, drafts); }

  const RunOptions& options() const { return plan_.options; }

 private:
  struct Device {
    Rank rank;
    std::unique_ptr<Stream> copy;
    std::array<std::unique_ptr<Event>, kSlots> arrived;   // The slot holds the step's input.
    std::array<std::unique_ptr<Event>, kSlots> computed;  // The slot holds the stage's output.
    std::array<std::unique_ptr<Graph>, kSlots> decode;
  };

  Engine(Machine& machine, const Model& model, Plan plan)
      : machine_(machine), model_(model), plan_(std::move(plan)), batch_(plan_.options) {}

  absl::Status OpenDevices();
  absl::Status Upload();
  const kernels::Communicator* NewGroup(std::string name, const Stage& stage,
                                        CollectiveMemory DeviceMemory::* member);
  absl::StatusOr<kernels::Matrix> Place(const BufferSpec& spec, const Contents& contents,
                                        Where where) override;

  void Submit(const Step& step);
  void Receive(int device, const Step& step);
  void RunStage(const Stage& stage, const Step& step);
  void RunLayers(const Stage& stage, const Step& step, std::span<const int> devices);

  Machine& machine_;
  const Model& model_;
  const Plan plan_;
  Batch batch_;
  Step decoding_;           // The latest step that only decodes. The graphs refer to it.
  int64_t next_token_ = 0;  // In the host's tokens.
  Layout layout_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::deque<kernels::Communicator> groups_;
  std::vector<Device> devices_;  // Last: its streams drain before the rest goes.
};

}  // namespace racecheck::runtime
