#include "runtime/engine.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/elementwise/elementwise.h"

namespace racecheck::runtime {
namespace {

using kernels::Copy;
using kernels::Matrix;

// Queued launches take host memory, so the host waits for the pipeline after this many steps.
constexpr size_t kStepsBetweenWaits = 8;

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
  RETURN_IF_ERROR(machine.Admit(plan.bytes_by_device, plan.host_bytes));
  std::unique_ptr<Engine> engine(new Engine(machine, model, std::move(plan)));
  RETURN_IF_ERROR(engine->OpenDevices());
  RETURN_IF_ERROR(engine->Upload());
  return engine;
}

absl::Status Engine::OpenDevices() {
  devices_.resize(plan_.device_count());
  for (int number = 0; number < plan_.device_count(); ++number) {
    Device& device = devices_[number];
    ASSIGN_OR_RETURN(device.rank.compute, machine_.NewStream(number, "compute"));
    ASSIGN_OR_RETURN(device.rank.side, machine_.NewStream(number, "side"));
    ASSIGN_OR_RETURN(device.copy, machine_.NewStream(number, "copy"));
    device.rank.forked = machine_.NewEvent(number, "forked");
    device.rank.joined = machine_.NewEvent(number, "joined");
    for (int slot = 0; slot < kSlots; ++slot) {
      device.arrived[slot] = machine_.NewEvent(number, "arrived");
      device.computed[slot] = machine_.NewEvent(number, "computed");
      device.decode[slot] = machine_.NewGraph("decode");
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
  ASSIGN_OR_RETURN(layout_, LayOut(model_, stages, plan_.options, *this));
  const kernels::Communicator* gather = NewGroup("head", stages.back(), &DeviceMemory::gather);
  for (size_t index = 0; index < stages.size(); ++index) {
    const Stage& stage = stages[index];
    const kernels::Communicator* reduce =
        NewGroup(absl::StrCat("stage", index), stage, &DeviceMemory::reduce);
    for (const int number : stage.devices) {
      Rank& rank = devices_[number].rank;
      rank.index = number - stage.devices.front();
      rank.options = &plan_.options;
      rank.target = &plan_.target;
      rank.reduce_group = reduce;
      rank.gather_group = gather;
      rank.memory = &layout_.devices[number];
      rank.allocator = std::make_unique<Allocator>(*rank.compute, rank.memory->reserve);
      RETURN_IF_ERROR(devices_[number].copy->Synchronize());
    }
  }
  return absl::OkStatus();
}

const kernels::Communicator* Engine::NewGroup(std::string name, const Stage& stage,
                                              CollectiveMemory DeviceMemory::* member) {
  groups_.push_back({.name = std::move(name),
                     .ranks = plan_.options.tensor_parallel,
                     .architecture = plan_.target.architecture,
                     .rank_order = plan_.options.deterministic});
  for (const int number : stage.devices) {
    const CollectiveMemory& memory = layout_.devices[number].*member;
    groups_.back().scratch.push_back(memory.scratch);
    groups_.back().mailboxes.push_back(memory.mailbox);
  }
  return &groups_.back();
}

absl::StatusOr<Matrix> Engine::Place(const BufferSpec& spec, const Contents& contents,
                                     Where where) {
  ASSIGN_OR_RETURN(buffers_.emplace_back(), machine_.Allocate(spec, where));
  const Matrix placed = buffers_.back()->matrix();
  Stream& stream = *devices_[spec.device.value_or(0)].copy;
  if (const Stack* pieces = std::get_if<Stack>(&contents)) {
    int64_t row = 0;
    for (const Matrix& piece : *pieces) {
      stream.Launch(Copy{piece, placed.Rows(row, piece.rows)}, "upload", where);
      row += piece.rows;
    }
  } else if (std::holds_alternative<Zeros>(contents)) {
    stream.Launch(kernels::Zero{placed}, "clear_state", where);
  }
  return placed;
}

absl::StatusOr<std::vector<Logits>> Engine::Feed(std::span<const Input> inputs) {
  const int64_t vocabulary = model_.config.vocabulary;
  std::vector<int32_t> tokens;
  for (const Input& input : inputs) {
    RETURN_IF_ERROR(CheckVocabulary(input.tokens, vocabulary));
    tokens.insert(tokens.end(), input.tokens.begin(), input.tokens.end());
  }
  const Matrix fed = Matrix::Dense({}, tokens.data(), kernels::DType::kI32, std::ssize(tokens), 1);
  // Each Feed moves a request on by at least one position, so the host's tokens have room.
  ASSIGN_OR_RETURN(const std::vector<Step> steps, batch_.Advance(inputs, next_token_));
  for (const Step& step : steps) {
    const Matrix own = layout_.host_tokens.Rows(step.first_token, step.rows);
    machine_.set_label({.step = step.number});
    machine_.NameRows(own, step.tokens);
    machine_.NameRows(layout_.host_logits.Rows(step.first_logit, step.logit_rows),
                      step.logit_tokens);
    machine_.RunOnHost(Copy{fed.Rows(step.first_token - next_token_, step.rows), own},
                       "write_tokens");
  }
  next_token_ += fed.rows;
  absl::Status ran;
  for (size_t i = 0; i < steps.size(); ++i) {
    // An input arrives once its slot is free, and each stage still has two steps to work on.
    if (i > 0 && i % kStepsBetweenWaits == 0) ran.Update(devices_.front().copy->Synchronize());
    Submit(steps[i]);
  }

  ran.Update(devices_[plan_.stages.back().devices[0]].rank.compute->Synchronize());
  absl::Status status;
  for (const Device& device : devices_) status.Update(device.rank.refusal);
  status.Update(ran);
  std::vector<Logits> logits;
  int64_t row = 0;
  for (const Input& input : status.ok() ? inputs : inputs.first(0)) {
    const int64_t rows = input.logit_rows();
    float* own = logits.emplace_back(rows * vocabulary).data();
    machine_.RunOnHost(Copy{layout_.host_logits.Rows(row, rows),
                            Matrix::Dense({}, own, kernels::DType::kF32, rows, vocabulary)},
                       "read_logits");
    row += rows;
  }
  machine_.set_label({});
  RETURN_IF_ERROR(status);
  return logits;
}

void Engine::Submit(const Step& step) {
  if (step.decodes && step.rows != decoding_.rows) {
    for (Device& device : devices_) {
      for (const std::unique_ptr<Graph>& graph : device.decode) graph->Reset();
    }
  }
  if (step.decodes) decoding_ = step;
  for (const Stage& stage : plan_.stages) RunStage(stage, step.decodes ? decoding_ : step);
}

void Engine::RunStage(const Stage& stage, const Step& step) {
  const bool first = &stage == &plan_.stages.front();
  machine_.set_label({.step = step.number});
  for (const int number : stage.devices) {
    Receive(number, step);
    Device& device = devices_[number];
    if (first || plan_.options.fault != Fault::kMissingBoundaryWait) {
      device.rank.compute->Wait(*device.arrived[step.slot()]);
    }
    if (first) Forward(model_.config, device.rank, step).Embed();
    if (step.decodes) {
      device.rank.compute->Replay(*device.decode[step.slot()],
                                  [&] { RunLayers(stage, step, {&number, 1}); });
    }
  }
  if (!step.decodes) RunLayers(stage, step, stage.devices);
  for (const int number : stage.devices) {
    Device& device = devices_[number];
    if (&stage == &plan_.stages.back() && step.logit_rows > 0) {
      Forward(model_.config, device.rank, step).RunHead(layout_.host_logits);
    }
    device.rank.compute->Record(*device.computed[step.slot()]);
  }
}

// Ranks take turns layer by layer, so that none stands at a barrier for want of submitted work.
void Engine::RunLayers(const Stage& stage, const Step& step, std::span<const int> devices) {
  const bool skips = plan_.options.fault == Fault::kSkippedLayer && stage.begin > 0;
  for (int layer = stage.begin + (skips ? 1 : 0); layer < stage.end; ++layer) {
    machine_.set_label({.step = step.number, .layer = layer});
    for (const int number : devices) {
      Rank& rank = devices_[number].rank;
      Forward(model_.config, rank, step).RunLayer(layout_.layers[layer][rank.index]);
    }
  }
  machine_.set_label({.step = step.number});
}

void Engine::Receive(int device, const Step& step) {
  const int upstream = device - plan_.options.tensor_parallel;
  const int downstream = device + plan_.options.tensor_parallel;
  const DeviceMemory& memory = layout_.devices[device];
  Stream& copy = *devices_[device].copy;

  machine_.NameRows(memory.hidden[step.slot()].Rows(0, step.rows), step.tokens);
  if (upstream < 0) machine_.NameRows(memory.tokens[step.slot()].Rows(0, step.rows), step.tokens);

  // The slot is free once the output of the step that last used it has been taken.
  const Event& vacated = downstream < plan_.device_count()
                             ? *devices_[downstream].arrived[step.slot()]
                             : *devices_[device].computed[step.slot()];
  if (vacated.recorded()) copy.Wait(vacated);
  if (upstream < 0) {
    const Matrix tokens = layout_.host_tokens.Rows(step.first_token, step.rows);
    copy.Launch(Copy{tokens, memory.tokens[step.slot()].Rows(0, step.rows)}, "copy_tokens");
  } else {
    const Matrix output = layout_.devices[upstream].hidden[step.slot()].Rows(0, step.rows);
    copy.Wait(*devices_[upstream].computed[step.slot()]);
    copy.Launch(Copy{output, memory.hidden[step.slot()].Rows(0, step.rows)}, "copy_boundary");
  }
  copy.Record(*devices_[device].arrived[step.slot()]);
}

}  // namespace racecheck::runtime
