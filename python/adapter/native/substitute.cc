#include "python/adapter/native/substitute.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include <optional>
#include <string>
#include <utility>

#include "capture/api/substitute.h"
#include "python/adapter/native/engine_ops.h"
#include "python/adapter/native/unobserved.h"

namespace racecheck::pytorch {
namespace {

// It owns none of the program's objects, so keeping it delays no free.
c10::IValue OnCpu(const c10::IValue& value) {
  if (value.isDevice()) return c10::Device(c10::kCPU);
  if (value.isGenerator()) return {};
  if (value.isList()) {
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& element : value.toListRef()) list.push_back(OnCpu(element));
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const at::Tensor& tensor = value.toTensor();
  at::Tensor alias = at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(),
                                   tensor.strides(), at::dtype(tensor.scalar_type()));
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  if (tensor.is_cuda()) return alias;
  // The host may change its own tensor as soon as the op returns.
  at::Tensor copy = alias.clone();
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    copy.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  return copy;
}

// The same state of the GPU's generator gives the same numbers, though not a GPU's.
std::uint64_t SeedOf(const RunningOp& op, const std::vector<c10::IValue>& outputs) {
  // A generator cannot be read during a capture.
  if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
    return c10::get_hash(op.id, op.uncomputed);
  }
  c10::Device device = c10::kCUDA;
  for (const c10::IValue& output : outputs) {
    ForEachDeviceTensor(output, [&](const at::Tensor& tensor) { device = tensor.device(); });
  }
  const c10::IValue* given = op.Input("generator");
  const at::Generator generator = given != nullptr && given->isGenerator()
                                      ? given->toGenerator()
                                      : at::globalContext().defaultGenerator(device);
  return c10::get_hash(generator.current_seed(),
                       generator.device().is_cuda() ? generator.get_offset() : 0);
}

// Whether the op's CUDA kernel checks the same thing, with an assertion.
bool IsFailedAssertion(std::string_view op, std::string_view message) {
  return op.starts_with("aten::_assert") || message.find("out of bounds") != message.npos ||
         message.find("out of range") != message.npos;
}

// Runs a part of a substitute, and puts what it throws into words.
class Attempts {
 public:
  Attempts(const RunningOp& op, bool has_true_inputs)
      : op_(op.schema->full.name()), has_true_inputs_(has_true_inputs) {}

  template <typename Part>
  api::Substitute::Failure Try(const Part& part) {
    try {
      const Unobserved unobserved;
      part();
      return {};
    } catch (const std::exception& error) {
      const std::string_view all = error.what();
      const std::string_view message = all.substr(0, all.find('\n'));
      const bool is_fault = has_true_inputs_ && IsFailedAssertion(op_, message);
      failure_ = is_fault ? "" : "it has no PTX, and its CPU kernel failed: ";
      return {failure_.append(message).c_str(), is_fault};
    }
  }

 private:
  std::string_view op_;
  bool has_true_inputs_;
  std::string failure_;
};

// Otherwise it may be working on what an op around it has yet to compute.
bool HasTrueInputs(const RunningOp& op) {
  if (!op.is_inside_aten()) return true;
  return op.parent->id == 0 && op.parent->uncomputed.empty() && HasTrueInputs(*op.parent);
}

class CpuCall {
 public:
  CpuCall(const c10::OperatorHandle& handle, const RunningOp& op,
          const std::vector<c10::IValue>& outputs)
      : handle_(handle),
        generator_place_(op.schema->full.argumentIndexWithName("generator")),
        attempts_(op, HasTrueInputs(op)) {
    if (handle.hasTag(at::Tag::nondeterministic_seeded)) seed_ = SeedOf(op, outputs);
    has_unused_results_ = op.schema->aten_name().ends_with("forward_only") ||
                          (op.Input("training") != nullptr && !op.IsSet("training"));
    for (const c10::IValue& input : op.inputs) inputs_.push_back(OnCpu(input));
    for (const c10::IValue& output : outputs) {
      const bool is_in_place = output.isTensor() && IsInput(op, output.toTensor());
      outputs_.push_back(is_in_place ? c10::IValue() : OnCpu(output));
    }
  }

  api::Substitute::Failure Compute() {
    return attempts_.Try([&] {
      const std::vector<c10::IValue> results = Call();
      for (std::size_t i = 0; i < outputs_.size(); ++i) Store(results.at(i), outputs_[i]);
    });
  }

 private:
  std::vector<c10::IValue> Call() {
    std::vector<c10::IValue> stack = inputs_;
    // Mixtures of experts count integers with it, which only its CUDA kernel takes.
    if (handle_.operator_name().name == "aten::histc") {
      const at::Tensor values = stack[0].toTensor();
      if (!values.is_floating_point()) stack[0] = values.to(at::kDouble);
    }
    // Each launch of a graph draws new numbers.
    if (seed_ && generator_place_) {
      stack[*generator_place_] = at::detail::createCPUGenerator((*seed_)++);
    } else if (seed_) {
      // Dropout takes no generator. Another thread that draws on the CPU just now is disturbed.
      at::Generator shared = at::detail::getDefaultCPUGenerator();
      const auto restore =
          c10::make_scope_exit([&, state = shared.get_state()] { shared.set_state(state); });
      shared.set_current_seed((*seed_)++);
      handle_.callBoxed(stack);
      return stack;
    }
    handle_.callBoxed(stack);
    return stack;
  }

  void Store(const c10::IValue& result, const c10::IValue& output) const {
    for (std::size_t i = 0; output.isList() && i < output.toListRef().size(); ++i) {
      Store(result.toListRef().at(i), output.toListRef()[i]);
    }
    if (!output.isTensor() || !output.toTensor().defined()) return;
    const at::Tensor& from = result.toTensor();
    const bool is_left_out = !from.defined() || from.numel() == 0;
    if (output.toTensor().numel() == 0 || (is_left_out && has_unused_results_)) return;
    TORCH_CHECK(!is_left_out, "it leaves out one of the results");
    output.toTensor().copy_(from.reshape(output.toTensor().sizes()));
  }

  c10::OperatorHandle handle_;
  std::optional<int> generator_place_;
  Attempts attempts_;
  bool has_unused_results_ = false;  // They are only for a backward pass, and it will have none.
  std::optional<std::uint64_t> seed_;
  std::vector<c10::IValue> inputs_;
  std::vector<c10::IValue> outputs_;  // None for one that is written in place.
};

// A custom op that is known. See plan.h.
class PlannedCall {
 public:
  PlannedCall(Planner planner, const RunningOp& op, const std::vector<c10::IValue>& outputs)
      : planner_(planner), schema_(op.schema->full), attempts_(op, HasTrueInputs(op)) {
    for (const c10::IValue& input : op.inputs) inputs_.push_back(OnCpu(input));
    for (const c10::IValue& output : outputs) outputs_.push_back(OnCpu(output));
  }

  api::Substitute::Selection Select() {
    const api::Substitute::Failure failure = attempts_.Try([&] {
      plan_ = {};
      planner_({schema_, inputs_, outputs_}, plan_);
    });
    return {plan_.views().uses, plan_.views().axes, failure};
  }

  api::Substitute::Failure Compute() {
    return attempts_.Try([&] { plan_.Run(); });
  }

 private:
  Planner planner_;
  const c10::FunctionSchema& schema_;
  Attempts attempts_;
  std::vector<c10::IValue> inputs_;
  std::vector<c10::IValue> outputs_;
  Plan plan_;
};

template <typename Call>
void HandOver(Call* call, api::Substitute& substitute) {
  substitute.state = call;
  substitute.compute = [](void* state) { return static_cast<Call*>(state)->Compute(); };
  substitute.release = [](void* state) { delete static_cast<Call*>(state); };
}

// A custom op's CPU kernel may be Python, which must not run on the device's threads.
std::optional<c10::OperatorHandle> CpuKernelOf(const RunningOp& op) {
  if (!op.schema->is_aten || op.IsSet("half_to_float")) return std::nullopt;
  auto handle = c10::Dispatcher::singleton().findSchema(op.schema->full.operator_name());
  if (!handle || !handle->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) handle.reset();
  return handle;
}

// Null if nothing keeps the CPU kernel from giving the op's results.
const char* Obstacle(const RunningOp& op, const std::vector<c10::IValue>& outputs,
                     const Tensors& tensors) {
  if (outputs.size() != op.schema->full.returns().size()) return "its op raised an exception";
  if (tensors.has_overwritten_input) return "it has no PTX, and its op changes an input in steps";
  if (!tensors.are_all) return "it has no PTX, and its op has tensors that are not dense";
  return nullptr;
}

double MultiplyAddsOf(const RunningOp& op) {
  const c10::IValue* query = op.Input("query");
  const c10::IValue* key = op.Input("key");
  if (query == nullptr || key == nullptr || key->toTensor().dim() < 2) return 0;
  return 2.0 * query->toTensor().numel() * key->toTensor().size(-2);
}

}  // namespace

void SubstituteIfAwaited(RunningOp& op, const std::vector<c10::IValue>& outputs,
                         const Tensors& tensors) {
  if (racecheck_virtual_awaits == nullptr) return;
  if (op.id != 0 && racecheck_virtual_awaits(op.id)) op.uncomputed.push_back(op.id);
  if (op.uncomputed.empty()) return;
  const std::optional<c10::OperatorHandle> kernel = CpuKernelOf(op);
  const Planner planner = PlannerOf(op.schema->full.name());
  if (!kernel && op.is_inside_aten()) {
    std::ranges::copy(op.uncomputed, std::back_inserter(op.parent->uncomputed));
    return;
  }
  api::Substitute substitute = {op.uncomputed, tensors.uses, tensors.axes};
  substitute.why_not = kernel || planner != nullptr ? Obstacle(op, outputs, tensors)
                                                    : "it has no PTX, and its op has no CPU kernel";
  if (substitute.why_not == nullptr && kernel) {
    const Unobserved unobserved;
    substitute.multiply_adds = MultiplyAddsOf(op);
    HandOver(new CpuCall(*kernel, op, outputs), substitute);
  } else if (substitute.why_not == nullptr) {
    const Unobserved unobserved;
    HandOver(new PlannedCall(planner, op, outputs), substitute);
    substitute.select = [](void* state) { return static_cast<PlannedCall*>(state)->Select(); };
  }
  racecheck_virtual_substitute(&substitute);
}

}  // namespace racecheck::pytorch
