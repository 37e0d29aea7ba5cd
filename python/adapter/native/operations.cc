// Follows PyTorch's ops through its profiler's callbacks, which see nested and custom ops on every
// thread, and leave torch.compile and CUDA graphs as they are.
#include <algorithm>
#include <memory>
#include <unordered_map>

#include "python/adapter/native/blocks.h"
#include "python/adapter/native/running_op.h"
#include "python/adapter/native/substitute.h"
#include "python/adapter/native/tensors.h"

namespace racecheck::pytorch {
namespace {

// Null for a range that is no op. PyTorch gives only copies of a schema, so they are kept.
const Schema* SchemaOf(const at::RecordFunction& call) {
  // It is never destroyed, since a thread's other destructors may run ops.
  thread_local auto& by_name = *new std::unordered_map<const char*, const Schema*>;
  const auto known = by_name.find(call.name());
  // A library can be unloaded, and another name can take its address.
  if (known != by_name.end() && known->second->full.name() == call.name() &&
      known->second->full.overload_name() == call.overload_name()) {
    return known->second;
  }
  std::optional<c10::FunctionSchema> schema = call.operator_schema();
  if (!schema) return nullptr;
  return by_name[call.name()] = new Schema(*std::move(schema));
}

std::unique_ptr<at::ObserverContext> BeginOp(const at::RecordFunction& call) {
  const Schema* schema = SchemaOf(call);
  if (schema == nullptr || schema->full.arguments().size() != call.inputs().size()) return nullptr;
  auto op = std::make_unique<RunningOp>();
  op->schema = schema;
  op->parent = RunningOp::Current();
  op->inputs.assign(call.inputs().begin(), call.inputs().end());
  // The user called torch.zeros, and not the fill_ inside it.
  op->name = schema->is_aten && op->is_inside_aten() ? op->parent->name : schema->full.name();
  probe::SetOperation(op.get());
  return op;
}

void LogOperation(const RunningOp& op, Tensors tensors) {
  const std::size_t declared = tensors.uses.size();
  for (const auto& [address, size] : op.allocated) {
    const auto is_in_block = [&](const log::TensorUse& use) {
      return use.address - address < size;
    };
    if (std::any_of(tensors.uses.begin(), tensors.uses.begin() + declared, is_in_block)) continue;
    // It is one of the op's temporaries.
    tensors.uses.push_back({address, 1, log::TensorUse::kReadWrite,
                            log::TensorUse::kPartly | log::TensorUse::kNew, /*axes=*/1});
    tensors.axes.push_back({size, 1});
  }
  const auto count = static_cast<std::uint32_t>(tensors.uses.size());
  probe::Describe(log::Operation{op.id, count, op.schema->is_aten && tensors.are_all},
                  {probe::BytesOf(tensors.uses), probe::BytesOf(tensors.axes)});
}

void HandUp(const RunningOp& op, RunningOp& parent) {
  parent.allocated.insert(parent.allocated.end(), op.allocated.begin(), op.allocated.end());
  parent.written.insert(parent.written.end(), op.written.begin(), op.written.end());
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const c10::AliasInfo* alias = op.schema->full.arguments()[i].alias_info();
    if (alias == nullptr || !alias->isWrite()) continue;
    ForEachDeviceTensor(op.inputs[i], [&](const at::Tensor& tensor) {
      parent.written.push_back(tensor.storage().unsafeGetStorageImpl());
    });
  }
}

void EndOp(const at::RecordFunction& call, at::ObserverContext* context) {
  if (context == nullptr) return;
  auto& op = static_cast<RunningOp&>(*context);
  LogIfPinned(op, call.outputs());
  probe::SetOperation(op.parent);
  if (op.id != 0 || !op.uncomputed.empty()) {
    const Tensors tensors = TensorsOf(op, call.outputs());
    if (op.id != 0) LogOperation(op, tensors);
    SubstituteIfAwaited(op, call.outputs(), tensors);
  }
  if (op.is_inside_aten()) return HandUp(op, *op.parent);
  DescribeNewTensors(op, call.outputs());
}

}  // namespace

extern "C" void racecheck_torch_follow_ops() {
  at::addGlobalCallback(at::RecordFunctionCallback(BeginOp, EndOp)
                            .needsInputs(true)
                            .needsOutputs(true)
                            .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace racecheck::pytorch
