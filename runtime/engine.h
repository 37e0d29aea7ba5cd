// Runs one sequence through a pipeline of devices. Each stage takes its input on a copy stream,
// into the slot that it is not computing on, and each rank takes it from the same rank of the stage
// before. The host waits only for logits, so the steps of a long prompt overlap across stages.
// Hand-overs are exact copies, so the logits' bits do not depend on the split of the layers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device/machine.h"
#include "runtime/model/forward.h"
#include "runtime/model/layout.h"
#include "runtime/model/model.h"
#include "runtime/plan.h"

namespace racecheck::runtime {

class Engine : private Placer {
 public:
  // Admits the plan and uploads the weights. The machine and the model outlive the engine.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(Machine& machine, const Model& model,
                                                        Plan plan);

  // Appends tokens to the sequence, and returns the logits of the token to follow them.
  absl::StatusOr<std::vector<float>> Feed(std::span<const int32_t> tokens);

 private:
  struct Device {
    Rank rank;
    std::unique_ptr<Stream> copy;
    std::array<std::unique_ptr<Event>, kSlots> arrived;   // The slot holds the step's input.
    std::array<std::unique_ptr<Event>, kSlots> computed;  // The slot holds the stage's output.
  };

  Engine(Machine& machine, const Model& model, Plan plan)
      : machine_(machine), model_(model), plan_(std::move(plan)) {}

  absl::Status OpenDevices();
  absl::Status Upload();
  absl::StatusOr<kernels::Matrix> Place(const BufferSpec& spec, const Contents& contents,
                                        Where where) override;

  void Receive(int device, const Step& step);
  void RunStage(const Stage& stage, const Step& step, uint64_t step_number);
  absl::Status CheckTokens(std::span<const int32_t> tokens) const;

  Machine& machine_;
  const Model& model_;
  const Plan plan_;
  int64_t position_ = 0;
  uint64_t steps_ = 0;
  Layout layout_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<kernels::Communicator> groups_;  // One per stage.
  std::vector<Device> devices_;                // Last: its streams drain before the rest goes.
};

}  // namespace racecheck::runtime
