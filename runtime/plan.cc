#include "runtime/plan.h"

#include <algorithm>

#include "kernels/collective/all_reduce.h"
#include "runtime/model/layout.h"
#include "runtime/status.h"

namespace racecheck::runtime {
namespace {

class Budget : public Placer {
 public:
  explicit Budget(std::vector<int64_t>& bytes_by_device) : bytes_by_device_(bytes_by_device) {}

  absl::StatusOr<kernels::Matrix> Place(const BufferSpec& spec, const Contents& /*contents*/,
                                        Where /*where*/) override {
    // Far past any machine, and low enough that the sum over all devices cannot overflow.
    constexpr int64_t kCeiling = int64_t{1} << 55;
    if (spec.device) {
      int64_t& bytes = bytes_by_device_[*spec.device];
      bytes = std::min(kCeiling, bytes + spec.size_bytes());
    }
    return kernels::Matrix::Dense({}, nullptr, spec.type, spec.rows, spec.cols);
  }

 private:
  std::vector<int64_t>& bytes_by_device_;
};

}  // namespace

absl::StatusOr<Plan> MakePlan(const Model& model, const RunOptions& options) {
  const ModelConfig& config = model.config;
  const int64_t max_ranks = std::min<int64_t>(kernels::kMaxRanks, config.mlp_size);
  if (options.tensor_parallel < 1 || options.tensor_parallel > max_ranks) {
    return Invalid("cannot shard the MLP over ", options.tensor_parallel, " devices: use 1 to ",
                   max_ranks);
  }
  if (options.context > config.max_positions) {
    return Invalid("the prompt and its continuation need ", options.context,
                   " positions, and the model has ", config.max_positions);
  }
  RUNTIME_ASSIGN_OR_RETURN(const LayerSplit split,
                           SplitLayers(config.layer_count(), options.stages, options.split));
  Plan plan{.options = options, .warning = split.warning};
  for (const LayerRange& layers : split.dies) {
    Stage& stage = plan.stages.emplace_back(Stage{.begin = layers.begin, .end = layers.end});
    for (int rank = 0; rank < options.tensor_parallel; ++rank) {
      stage.devices.push_back(plan.device_count());
      plan.bytes_by_device.push_back(0);
    }
  }
  Budget budget(plan.bytes_by_device);
  RUNTIME_RETURN_IF_ERROR(LayOut(model, plan.stages, options.context, budget).status());
  return plan;
}

}  // namespace racecheck::runtime
