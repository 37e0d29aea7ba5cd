#include "runtime/engine.h"

#include <algorithm>

#include "kernels/elementwise/elementwise.h"
#include "runtime/status.h"

namespace racecheck::runtime {
namespace {

using kernels::Copy;
using kernels::Matrix;

// A split left over from when there were at most two devices.
std::vector<Stage> CutAtHalf(std::vector<Stage> stages, int layers) {
  for (Stage& stage : stages) stage.begin = stage.end = layers;
  stages[0].begin = 0;
  if (stages.size() > 1) stages[0].end = stages[1].begin = layers / 2;
  return stages;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Machine& machine, const Model& model,
                                                       Plan plan) {
  machine.DeclarePlan("admission", model.config.layer_count(), plan.stages);
  RUNTIME_RETURN_IF_ERROR(machine.Admit(plan.bytes_by_device));
  std::unique_ptr<Engine> engine(new Engine(machine, model, std::move(plan)));
  RUNTIME_RETURN_IF_ERROR(engine->OpenDevices());
  RUNTIME_RETURN_IF_ERROR(engine->Upload());
  return engine;
}

absl::Status Engine::OpenDevices() {
  devices_.resize(plan_.device_count());
  for (int number = 0; number < plan_.device_count(); ++number) {
    Device& device = devices_[number];
    RUNTIME_ASSIGN_OR_RETURN(device.rank.compute, machine_.NewStream(number, "compute"));
    RUNTIME_ASSIGN_OR_RETURN(device.rank.side, machine_.NewStream(number, "side"));
    RUNTIME_ASSIGN_OR_RETURN(device.copy, machine_.NewStream(number, "copy"));
    device.rank.forked = machine_.NewEvent(number, "forked");
    device.rank.joined = machine_.NewEvent(number, "joined");
    for (int slot = 0; slot < kSlots; ++slot) {
      device.arrived[slot] = machine_.NewEvent(number, "arrived");
      device.computed[slot] = machine_.NewEvent(number, "computed");
    }
  }
  return absl::OkStatus();
}

absl::Status Engine::Upload() {
  const int layers = model_.config.layer_count();
  const std::vector<Stage> stages = plan_.options.fault == Fault::kUploadCutsAtHalf
                                        ? CutAtHalf(plan_.stages, layers)
                                        : plan_.stages;
  machine_.DeclarePlan("upload", layers, stages);
  RUNTIME_ASSIGN_OR_RETURN(layout_, LayOut(model_, stages, plan_.options.context, *this));
  groups_.resize(stages.size());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    kernels::Communicator& group = groups_[stage];
    group.name = absl::StrCat("stage", stage, ".all_reduce");
    for (const int number : stages[stage].devices) {
      Rank& rank = devices_[number].rank;
      rank.index = static_cast<int>(group.scratch.size());
      rank.group = &group;
      rank.memory = &layout_.devices[number];
      group.scratch.push_back(rank.memory->all_reduce_scratch);
      RUNTIME_RETURN_IF_ERROR(devices_[number].copy->Synchronize());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Matrix> Engine::Place(const BufferSpec& spec, const Contents& contents,
                                     Where where) {
  RUNTIME_ASSIGN_OR_RETURN(buffers_.emplace_back(), machine_.Allocate(spec, where));
  const Matrix placed = buffers_.back()->matrix();
  Stream& stream = *devices_[spec.device.value_or(0)].copy;
  if (const Matrix* source = std::get_if<Matrix>(&contents)) {
    stream.Launch(Copy{*source, placed}, "upload", where);
  } else if (std::holds_alternative<Zeros>(contents)) {
    stream.Launch(kernels::Zero{placed}, "clear_state", where);
  }
  return placed;
}

absl::Status Engine::CheckTokens(std::span<const int32_t> tokens) const {
  if (tokens.empty()) return Invalid("there are no tokens to feed");
  if (position_ + std::ssize(tokens) > plan_.options.context) {
    return Invalid("the sequence outgrew its ", plan_.options.context, " positions");
  }
  for (const int32_t token : tokens) {
    if (token < 0 || token >= model_.config.vocabulary) {
      return Invalid("token ", token, " is outside the model's vocabulary of ",
                     model_.config.vocabulary);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> Engine::Feed(std::span<const int32_t> tokens) {
  RUNTIME_RETURN_IF_ERROR(CheckTokens(tokens));
  const Matrix input = Matrix::Dense({}, const_cast<int32_t*>(tokens.data()), kernels::DType::kI32,
                                     std::ssize(tokens), 1);
  machine_.set_label({.step = steps_});
  machine_.RunOnHost(Copy{input, layout_.host_tokens.Rows(position_, input.rows)}, "write_tokens");

  Device& last = devices_[plan_.stages.back().devices.front()];
  for (const int64_t end = position_ + input.rows; position_ < end; ++steps_) {
    const Step step{.first_position = position_,
                    .rows = std::min(kMaxStepRows, end - position_),
                    .slot = static_cast<int>(steps_ % kSlots)};
    position_ += step.rows;
    for (const Stage& stage : plan_.stages) RunStage(stage, step, steps_);
    // The host waits for the head before it submits another step, so no event need cover it.
    if (position_ == end) Forward(model_.config, plan_.options.fault, last.rank, step).RunHead();
  }

  last.rank.compute->Launch(Copy{last.rank.memory->logits, layout_.host_logits}, "copy_logits");
  RUNTIME_RETURN_IF_ERROR(last.rank.compute->Synchronize());
  std::vector<float> logits(model_.config.vocabulary);
  const Matrix output =
      Matrix::Dense({}, logits.data(), kernels::DType::kF32, 1, std::ssize(logits));
  machine_.RunOnHost(Copy{layout_.host_logits, output}, "read_logits");
  machine_.set_label({});
  return logits;
}

void Engine::RunStage(const Stage& stage, const Step& step, uint64_t step_number) {
  const bool first = &stage == &plan_.stages.front();
  const Fault fault = plan_.options.fault;
  for (const int number : stage.devices) {
    Receive(number, step);
    Device& device = devices_[number];
    if (first || fault != Fault::kMissingBoundaryWait) {
      device.rank.compute->Wait(*device.arrived[step.slot]);
    }
    if (first) Forward(model_.config, fault, device.rank, step).Embed();
  }
  // Ranks take turns layer by layer, so that none stands at a barrier for want of submitted work.
  for (int layer = stage.begin; layer < stage.end; ++layer) {
    machine_.set_label({.step = step_number, .layer = layer});
    for (const int number : stage.devices) {
      Rank& rank = devices_[number].rank;
      Forward(model_.config, fault, rank, step).RunLayer(layout_.layers[layer][rank.index]);
    }
  }
  machine_.set_label({.step = step_number});
  for (const int number : stage.devices) {
    devices_[number].rank.compute->Record(*devices_[number].computed[step.slot]);
  }
}

void Engine::Receive(int device, const Step& step) {
  const int upstream = device - plan_.options.tensor_parallel;
  const int downstream = device + plan_.options.tensor_parallel;
  const DeviceMemory& memory = layout_.devices[device];
  Stream& copy = *devices_[device].copy;

  // The slot is free once the output of the step that last used it has been taken.
  const Event& vacated = downstream < plan_.device_count()
                             ? *devices_[downstream].arrived[step.slot]
                             : *devices_[device].computed[step.slot];
  if (vacated.recorded()) copy.Wait(vacated);
  if (upstream < 0) {
    const Matrix tokens = layout_.host_tokens.Rows(step.first_position, step.rows);
    copy.Launch(Copy{tokens, memory.tokens[step.slot].Rows(0, step.rows)}, "copy_tokens");
  } else {
    const Matrix output = layout_.devices[upstream].hidden[step.slot].Rows(0, step.rows);
    copy.Wait(*devices_[upstream].computed[step.slot]);
    copy.Launch(Copy{output, memory.hidden[step.slot].Rows(0, step.rows)}, "copy_boundary");
  }
  copy.Record(*devices_[device].arrived[step.slot]);
}

}  // namespace racecheck::runtime
