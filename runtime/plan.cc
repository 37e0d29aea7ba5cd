#include "runtime/plan.h"

#include <algorithm>

#include "common/status.h"
#include "kernels/collective/collective.h"
#include "runtime/model/layout.h"

namespace racecheck::runtime {
namespace {

constexpr int kMaxRequests = 256;
constexpr int kMaxStepRows = 4096;
constexpr int kMaxThreads = 256;

class Budget : public Placer {
 public:
  explicit Budget(Plan& plan) : plan_(plan) {}

  absl::StatusOr<kernels::Matrix> Place(const BufferSpec& spec, const Contents& /*contents*/,
                                        Where /*where*/) override {
    // Far past any machine, and low enough that the sum over all devices cannot overflow.
    constexpr int64_t kCeiling = int64_t{1} << 55;
    int64_t& bytes = spec.device ? plan_.bytes_by_device[*spec.device] : plan_.host_bytes;
    bytes = std::min(kCeiling, bytes + spec.size_bytes());
    return kernels::Matrix::Dense({}, nullptr, spec.type, spec.rows, spec.cols);
  }

 private:
  Plan& plan_;
};

absl::Status CheckRange(const char* what, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return InvalidInput("cannot run with ", value, " ", what, ": use ", least, " to ", most);
}

absl::Status CheckOptions(const ModelConfig& config, const RunOptions& options) {
  const int64_t narrowest =
      config.moe.experts > 0 ? std::min(config.mlp_size, config.moe.expert_size) : config.mlp_size;
  RETURN_IF_ERROR(CheckRange("tensor-parallel ranks", options.tensor_parallel, 1,
                             std::min<int64_t>(kernels::kMaxRanks, narrowest)));
  RETURN_IF_ERROR(CheckRange("prompts", options.requests, 1, kMaxRequests));
  RETURN_IF_ERROR(CheckRange("rows in a chunk", options.prefill_chunk, 1, kMaxStepRows));
  RETURN_IF_ERROR(CheckRange("drafts", options.speculate, 0, kernels::gdn::kMaxRows - 1));
  if (options.context > config.max_positions) {
    return InvalidInput("the prompt and its continuation need ", options.context,
                        " positions, and the model has ", config.max_positions);
  }
  if (std::ranges::count(config.mixers, Mixer::kGdn) == 0) {
    return NeedsOf(options.fault).gdn ? InvalidInput("this fault needs a model with GDN layers")
                                      : absl::OkStatus();
  }
  const std::string refusal(kernels::GdnRefusal(config.gdn));
  return refusal.empty() ? absl::OkStatus() : InvalidInput("cannot run the GDN layers: ", refusal);
}

}  // namespace

absl::StatusOr<PlanningTarget> MakeTarget(const RunOptions& options) {
  RETURN_IF_ERROR(CheckRange("threads", options.threads, 1, kMaxThreads));
  return PlanningTarget::For(options);
}

absl::StatusOr<Plan> MakePlan(const Model& model, const RunOptions& options) {
  const ModelConfig& config = model.config;
  RETURN_IF_ERROR(CheckOptions(config, options));
  ASSIGN_OR_RETURN(const LayerSplit split,
                   SplitLayers(config.layer_count(), options.stages, options.split));
  Plan plan{.options = options, .warning = split.warning};
  ASSIGN_OR_RETURN(plan.target, MakeTarget(options));
  for (const LayerRange& layers : split.dies) {
    Stage& stage = plan.stages.emplace_back(Stage{.begin = layers.begin, .end = layers.end});
    for (int rank = 0; rank < options.tensor_parallel; ++rank) {
      stage.devices.push_back(plan.device_count());
      plan.bytes_by_device.push_back(0);
    }
  }
  // The caller's copy of the logits, beside the one that the devices write.
  plan.host_bytes = options.logit_rows() * config.vocabulary * int64_t{sizeof(float)};
  Budget budget(plan);
  RETURN_IF_ERROR(LayOut(model, plan.stages, options, budget).status());
  return plan;
}

}  // namespace racecheck::runtime
