#include "python/adapter/native/digests.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <cstdlib>
#include <functional>
#include <string_view>

#include "capture/api/substitute.h"
#include "capture/log/environment.h"
#include "python/adapter/native/tensors.h"
#include "python/adapter/native/unobserved.h"

namespace racecheck::pytorch {
namespace {

bool AreDigestsWanted() {
  const char* const wish = std::getenv(log::kDigestsVariable);
  const std::string_view wanted = racecheck_virtual_awaits == nullptr ? "1" : "tensors";
  return wish != nullptr && wish == wanted;
}

// It copies all from the first element to the last, since that takes no kernel.
log::Value ValueOf(const at::Tensor& tensor, std::uint32_t flags) {
  const auto bytes = static_cast<std::int64_t>(
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.element_size()));
  const at::Tensor on_device = at::from_blob(const_cast<void*>(tensor.const_data_ptr()), {bytes},
                                             at::dtype(at::kByte).device(tensor.device()));
  const at::Tensor dense = on_device.cpu()
                               .view(tensor.scalar_type())
                               .as_strided(tensor.sizes(), tensor.strides())
                               .contiguous();
  const std::string_view all(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  return {.size = all.size(), .digest = std::hash<std::string_view>()(all), .flags = flags};
}

}  // namespace

std::optional<std::vector<log::Value>> ValuesOf(const RunningOp& op,
                                                const std::vector<c10::IValue>& outputs) {
  static const bool are_wanted = AreDigestsWanted();
  if (!are_wanted) return std::nullopt;
  const Unobserved unobserved;
  if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
    return std::nullopt;
  }
  std::vector<log::Value> values;
  try {
    for (std::size_t i = 0; i < op.inputs.size(); ++i) {
      const c10::AliasInfo* alias = op.schema->full.arguments()[i].alias_info();
      const std::uint32_t flags = alias != nullptr && alias->isWrite() ? log::Value::kWritten : 0U;
      ForEachDeviceTensor(op.inputs[i], [&](const at::Tensor& tensor) {
        if (tensor.numel() != 0) values.push_back(ValueOf(tensor, flags));
      });
    }
    for (const c10::IValue& output : outputs) {
      ForEachDeviceTensor(output, [&](const at::Tensor& tensor) {
        if (tensor.numel() == 0 || IsInput(op, tensor)) return;
        values.push_back(ValueOf(tensor, log::Value::kWritten));
      });
    }
  } catch (const c10::Error&) {
    return std::nullopt;  // The device has failed, which the program's own next call will say.
  }
  return values;
}

}  // namespace racecheck::pytorch
