#include "python/adapter/native/blocks.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <span>
#include <string>

namespace racecheck::pytorch {
namespace {

// It runs under the allocator's lock. A free completes once the streams that `record_stream` named
// have passed it. The entry's namespace differs between releases.
template <typename TraceEntry>
void LogBlock(const TraceEntry& entry) {
  const bool allocates = entry.action_ == TraceEntry::ALLOC;
  if (!allocates && entry.action_ != TraceEntry::FREE_COMPLETED) return;
  if (RunningOp* op = RunningOp::Current(); allocates && op != nullptr) {
    op->allocated.push_back({entry.addr_, entry.size_});
  }
  probe::Call call("tensor allocation");
  call.SetDevice(entry.device_);
  call.Log(
      log::CachedBlock{.address = entry.addr_,
                       .size = entry.size_,
                       .stream = std::max(probe::Word(entry.stream_), log::kLegacyStream),
                       .what = allocates ? log::CachedBlock::kAllocate : log::CachedBlock::kFree,
                       .is_private = entry.mempool_ != c10::MempoolId_t(0, 0)});
}

}  // namespace

// `shape` is empty unless the tensor is contiguous. `texts` is the type, perhaps with '\0' and a
// name.
extern "C" void racecheck_torch_describe(std::uint64_t address, std::uint32_t element_bytes,
                                         const std::int64_t* shape, std::uint32_t rank,
                                         const char* texts, std::size_t text_bytes) {
  probe::Describe(log::Tensor{address, element_bytes, rank},
                  {probe::BytesOf(std::span(shape, rank)), {texts, text_bytes}});
}

static void DescribeShape(const at::Tensor& tensor) {
  if (!tensor.is_contiguous()) return;
  const std::string type(c10::getDtypeNames(tensor.scalar_type()).first);
  racecheck_torch_describe(probe::Word(tensor.const_data_ptr()), tensor.element_size(),
                           tensor.sizes().data(), tensor.dim(), type.data(), type.size());
}

// The allocator of pinned memory takes no tracker, so these go by the ops that call it.
void LogIfPinned(const RunningOp& op, const std::vector<c10::IValue>& outputs) {
  const std::string_view name = op.schema->aten_name();
  const bool allocates = name == "empty" || name == "empty_strided" || name == "_pin_memory";
  if (!allocates || outputs.empty() || !outputs.front().isTensor()) return;
  const at::Tensor& tensor = outputs.front().toTensor();
  if (!tensor.defined() || !tensor.is_cpu() || !tensor.has_storage()) return;
  static const c10::Allocator* const pinned = at::detail::getCUDAHooks().getPinnedMemoryAllocator();
  const c10::Storage& storage = tensor.storage();
  if (storage.allocator() != pinned || storage.nbytes() == 0) return;
  probe::Call("tensor allocation")
      .Log(log::CachedBlock{
          .address = probe::Word(storage.data()), .size = storage.nbytes(), .is_private = 1});
  DescribeShape(tensor);
}

void DescribeNewTensors(const RunningOp& op, const std::vector<c10::IValue>& outputs) {
  if (op.allocated.empty()) return;
  for (const c10::IValue& output : outputs) {
    ForEachDeviceTensor(output, [&](const at::Tensor& tensor) {
      const std::uint64_t address = probe::Word(tensor.const_data_ptr());
      const bool is_new =
          std::ranges::count(op.allocated, address, &RunningOp::Block::address) != 0;
      if (is_new) DescribeShape(tensor);
    });
  }
}

extern "C" void racecheck_torch_follow_blocks() {
  c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(
      [](const auto& entry) { LogBlock(entry); });
}

}  // namespace racecheck::pytorch
