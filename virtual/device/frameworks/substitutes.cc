#include "virtual/device/frameworks/substitutes.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "virtual/device/frameworks/tensors.h"
#include "virtual/device/graphs.h"
#include "virtual/device/kernels/kernels.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/touches.h"
#include "virtual/device/waiting.h"

namespace racecheck::api {

// Those of one op.
struct DeferredLaunches {
  std::mutex mutex;
  std::vector<virtual_gpu::Receipt> receipts;  // Of those that have had their turn.
};

}  // namespace racecheck::api

namespace racecheck::virtual_gpu {
namespace {

using log::Execution;

constexpr double kBytesInAStep = 64;
constexpr double kMultiplyAddsInAStep = 64;
constexpr Size kMostIndexBytes = 1 << 16;
constexpr Size kLargestTableToHash = 1 << 20;

struct OpenOperation {
  std::shared_ptr<api::DeferredLaunches> launches = std::make_shared<api::DeferredLaunches>();
  const Thread* thread = nullptr;
  Handle stream = 0;
  const char* why_not = nullptr;
};

// All<OpenOperation> is keyed by the id of an op that has deferred a launch, and has not ended.
std::map<Handle, OpenOperation>& OpenOperations() { return All<OpenOperation>(); }

bool AreInputsKnown(const std::vector<Tensor>& tensors) {
  return std::ranges::all_of(tensors, [](const Tensor& tensor) {
    return tensor.use.mode == log::TensorUse::kWrite || IsKnown(tensor.bytes);
  });
}

void Hash(const std::vector<Tensor>& tensors, log::Touch::Mode mode, Values& values) {
  if (!Hashes()) return;
  for (const log::Touch& touch : TouchesOf(tensors)) {
    // What an op has picked from a large table shows in its results.
    const bool is_table = mode == log::Touch::kRead && (touch.flags & log::Touch::kBound) != 0 &&
                          HullOf(touch).size() > kLargestTableToHash;
    if (touch.mode == mode && !is_table) values.Add(touch);
  }
}

Execution::Outcome OutcomeOf(api::Substitute::Failure failure, std::string_view& reason) {
  if (failure.reason == nullptr) return Execution::kRan;
  reason = failure.reason;
  return failure.is_programs_fault ? Execution::kStopped : Execution::kSkipped;
}

class Computation {
 public:
  explicit Computation(const api::Substitute& given)
      : tensors_(TensorsOf(given.tensors, given.axes)),
        multiply_adds_(given.multiply_adds),
        select_(given.select),
        compute_(given.compute),
        why_not_(given.why_not == nullptr ? "" : given.why_not) {
    if (given.release != nullptr) state_ = {given.state, given.release};
  }

  void Add(const OpenOperation& operation) {
    operations_.push_back(operation.launches);
    if (operation.why_not != nullptr) why_not_ = operation.why_not;
  }

  void Run() const {
    std::vector<Receipt> receipts;
    for (const auto& launches : operations_) {
      const std::lock_guard held(launches->mutex);
      std::ranges::move(std::exchange(launches->receipts, {}), std::back_inserter(receipts));
    }
    if (receipts.empty()) return;  // The program has disabled their nodes.
    std::string_view reason = why_not_;
    Execution::Outcome outcome = Judge(receipts, reason);
    std::vector<Tensor> selected;
    if (outcome == Execution::kRan && select_ != nullptr) outcome = Select(selected, reason);
    const std::vector<Tensor>& used = select_ != nullptr ? selected : tensors_;
    const double steps = multiply_adds_ / kMultiplyAddsInAStep + BytesUsed(used) / kBytesInAStep;
    if (outcome == Execution::kRan && !AreInputsKnown(used)) outcome = Execution::kUnknownInput;
    if (outcome == Execution::kRan && steps > static_cast<double>(StepsAllowedForOneLaunch())) {
      outcome = Execution::kTooCostly;
    }
    // The op may overwrite its own indices.
    const std::string indices = outcome == Execution::kRan ? ReadIndices() : "";
    Values values = receipts.front().NoValuesYet();
    if (outcome == Execution::kRan) {
      NoteSteps(static_cast<std::uint64_t>(steps));
      Hash(used, log::Touch::kRead, values);
      outcome = OutcomeOf(compute_(state_.get()), reason);
      Hash(used, log::Touch::kWrite, values);
      NoteProgress();
    }
    for (const Tensor& tensor : outcome == Execution::kRan ? used : tensors_) {
      if (tensor.use.mode == log::TensorUse::kRead) continue;
      outcome == Execution::kRan ? MarkKnown(tensor.bytes) : MarkUnknown(tensor.bytes);
    }
    std::vector<log::Touch> touches;
    if (outcome == Execution::kRan) touches = TouchesOf(selected);
    const std::string_view touch_bytes(reinterpret_cast<const char*>(touches.data()),
                                       touches.size() * sizeof(log::Touch));
    for (const Receipt& receipt : receipts) {
      receipt.Log({.outcome = outcome,
                   .flags = Execution::kSubstituted,
                   .touches = static_cast<std::uint32_t>(touches.size()),
                   .index_bytes = static_cast<std::uint32_t>(indices.size())},
                  {touch_bytes, indices, reason}, &values);
    }
  }

 private:
  Execution::Outcome Judge(const std::vector<Receipt>& receipts, std::string_view& reason) const {
    if (!reason.empty()) return Execution::kSkipped;
    if (std::ranges::any_of(receipts, &Receipt::must_skip)) return Execution::kUnknownInput;
    for (const Tensor& tensor : tensors_) {
      if (!IsLive(tensor.bytes)) {
        reason = "a tensor lies outside the memory that is allocated";
        return Execution::kSkipped;
      }
    }
    return Execution::kRan;
  }

  Execution::Outcome Select(std::vector<Tensor>& selected, std::string_view& reason) const {
    const api::Substitute::Selection selection = select_(state_.get());
    selected = TensorsOf(selection.tensors, selection.axes);
    // An unknown index that is out of range is not the program's fault.
    if (!AreInputsKnown(selected)) return Execution::kUnknownInput;
    return OutcomeOf(selection.failure, reason);
  }

  std::string ReadIndices() const {
    std::string indices;
    for (const Tensor& tensor : tensors_) {
      if ((tensor.use.flags & log::TensorUse::kIndex) == 0) continue;
      if (indices.size() + tensor.bytes.run_bytes > kMostIndexBytes) return "";
      const auto open = HoldMemoryOpen(tensor.bytes.address, tensor.bytes.run_bytes);
      indices.append(reinterpret_cast<const char*>(tensor.bytes.address), tensor.bytes.run_bytes);
    }
    return indices;
  }

  std::vector<Tensor> tensors_;
  double multiply_adds_;
  api::Substitute::Selection (*select_)(void* state);
  api::Substitute::Failure (*compute_)(void* state);
  std::string why_not_;
  std::shared_ptr<void> state_;
  std::vector<std::shared_ptr<api::DeferredLaunches>> operations_;
};

// It follows the last node that the stream has captured, and is no node that the program could see.
void AttachToCapture(const Position& position, Executor::Step step) {
  if (position.tips.empty()) return;
  if (Node* last = FindIfAny<Node>(position.tips.back().from)) {
    last->epilogues.push_back(std::move(step));
  }
}

}  // namespace

void DeferIfSubstituted(api::Work& work, const Stream& stream) {
  const auto* copy = std::get_if<api::CopyWork>(&work);
  if (copy != nullptr && copy->sides.to != api::Residence::kDevice) {
    for (auto& [id, open] : OpenOperations()) {
      if (open.thread != &CurrentThread()) continue;
      open.why_not = "it has no PTX, and its op reads results back before it ends";
    }
  }
  auto* launch = std::get_if<api::KernelWork>(&work);
  if (launch == nullptr || launch->record.operation == 0 || !Computes()) return;
  if (launch->code->program) {
    // Computing the whole op would do this kernel's part again.
    if (auto* open = FindIfAny<OpenOperation>(launch->record.operation)) {
      open->why_not = "it has no PTX, though another kernel of its op has";
    }
    return;
  }
  OpenOperation& open = OpenOperations()[launch->record.operation];
  open.thread = &CurrentThread();
  open.stream = stream.handle;
  launch->deferred = open.launches;
}

Executor::Step StepToDefer(const api::KernelWork& launch, const Receipt& receipt) {
  return [launches = launch.deferred, receipt](Executor::Urgency) {
    const std::lock_guard held(launches->mutex);
    launches->receipts.push_back(receipt);
    return Executor::Progress::kDone;
  };
}

bool AwaitsSubstitute(std::uint32_t operation) { return OpenOperations().contains(operation); }

void AddSubstitute(const api::Substitute& substitute) {
  const auto computation = std::make_shared<Computation>(substitute);
  Stream* stream = nullptr;
  for (const std::uint32_t id : substitute.operations) {
    const auto open = OpenOperations().extract(id);
    if (open.empty()) continue;
    computation->Add(open.mapped());
    stream = FindIfAny<Stream>(open.mapped().stream);
  }
  if (stream == nullptr) return;
  Executor::Step step = [computation](Executor::Urgency) {
    computation->Run();
    return Executor::Progress::kDone;
  };
  if (stream->position.capture) return AttachToCapture(stream->position, std::move(step));
  TheExecutor().Add(BeginWork(*stream), CurrentThread().held, Executor::Kind::kMaySuspend,
                    std::move(step));
  ThePacer().AfterSubstitute(stream->position.pending);
  EndWork(*stream);
}

}  // namespace racecheck::virtual_gpu
