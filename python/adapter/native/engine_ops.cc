#include "python/adapter/native/engine_ops.h"

#include <ATen/ops/silu.h>

#include <utility>

#include "python/adapter/native/paged_attention.h"

namespace racecheck::pytorch {
namespace {

// Returns what normalizes a tensor's last axis, in 32-bit floats.
auto RmsNormOf(const Arguments& arguments, Plan& plan) {
  at::Tensor weight;
  if (arguments.Has("weight")) weight = plan.Read(arguments.TensorNamed("weight"));
  return [weight, epsilon = arguments["epsilon"].toDouble()](const at::Tensor& input) {
    const at::Tensor wide = input.to(at::kFloat);
    const at::Tensor normal = wide.mul(wide.square().mean(-1, true).add(epsilon).rsqrt());
    return weight.defined() ? normal.mul(weight) : normal;
  };
}

void PlanRmsNorm(const Arguments& arguments, Plan& plan) {
  arguments.RefuseTensorsBut({"result", "input", "weight"});
  const at::Tensor input = plan.Read(arguments.TensorNamed("input"));
  const at::Tensor result = plan.Write(arguments.TensorNamed("result"));
  plan.Then([=, normalize = RmsNormOf(arguments, plan)] { result.copy_(normalize(input)); });
}

void PlanAddAndRmsNorm(const Arguments& arguments, Plan& plan) {
  arguments.RefuseTensorsBut({"input", "residual", "weight"});
  const at::Tensor input = plan.Update(arguments.TensorNamed("input"));
  const at::Tensor residual = plan.Update(arguments.TensorNamed("residual"));
  plan.Then([=, normalize = RmsNormOf(arguments, plan)] {
    residual.add_(input);
    input.copy_(normalize(residual));
  });
}

void PlanSiluAndMultiply(const Arguments& arguments, Plan& plan) {
  arguments.RefuseTensorsBut({"result", "input"});
  const std::vector<at::Tensor> halves = plan.Read(arguments.TensorNamed("input")).chunk(2, -1);
  const at::Tensor result = plan.Write(arguments.TensorNamed("result"));
  plan.Then([=] { result.copy_(at::silu(halves.at(0)).mul(halves.at(1))); });
}

// A row of the table has the cosines of its position's angles, and then their sines.
void PlanRotation(const Arguments& arguments, Plan& plan) {
  arguments.RefuseTensorsBut({"positions", "query", "key", "cos_sin_cache"});
  const at::Tensor table = arguments.TensorNamed("cos_sin_cache");
  const at::Tensor positions = arguments.TensorNamed("positions");
  for (const std::int64_t position : plan.ReadIntegers(positions)) {
    TORCH_CHECK(position >= 0, "position ", position, " is out of range");
    plan.Read(table[position]);
  }
  const std::int64_t pairs = table.size(1) / 2;
  const std::int64_t offset =
      arguments.Has("rope_dim_offset") ? arguments["rope_dim_offset"].toInt() : 0;
  const int direction = arguments.Has("inverse") && arguments["inverse"].toBool() ? -1 : 1;
  const bool pairs_halves = arguments["is_neox"].toBool();
  for (const char* name : {"query", "key"}) {
    if (!arguments.Has(name)) continue;
    const at::Tensor heads =
        arguments.TensorNamed(name).view({positions.numel(), -1, arguments["head_size"].toInt()});
    const at::Tensor rotated = plan.Update(heads.narrow(2, offset, 2 * pairs));
    const std::vector<at::Tensor> sides = pairs_halves ? rotated.unflatten(2, {2, pairs}).unbind(2)
                                                       : rotated.unflatten(2, {pairs, 2}).unbind(3);
    plan.Then([=] {
      const at::Tensor rows =
          table.index_select(0, positions.flatten()).to(at::kFloat).unsqueeze(1);
      const at::Tensor cosines = rows.narrow(2, 0, pairs);
      const at::Tensor sines = rows.narrow(2, pairs, pairs).mul(direction);
      const at::Tensor first = sides[0].mul(cosines).sub(sides[1].mul(sines));
      sides[1].copy_(sides[1].mul(cosines).add(sides[0].mul(sines)));
      sides[0].copy_(first);
    });
  }
}

// A rank's shard has its part of the original tokens, some padding, and its part of those that were
// added. Another rank's token gets zeros.
void PlanShardedEmbedding(const Arguments& arguments, Plan& plan) {
  arguments.RefuseTensorsBut({"out", "input_ids", "weight"});
  const std::int64_t begin = arguments["org_vocab_start_index"].toInt();
  const std::int64_t end = arguments["org_vocab_end_index"].toInt();
  const std::int64_t added_begin = arguments["added_vocab_start_index"].toInt();
  const std::int64_t added_end = arguments["added_vocab_end_index"].toInt();
  const std::int64_t first_added_row = end - begin + arguments["num_org_vocab_padding"].toInt();
  const at::Tensor shard = arguments.TensorNamed("weight");
  const at::Tensor out = plan.Write(arguments.TensorNamed("out"));
  plan.Then([out] { out.zero_(); });
  const std::vector<std::int64_t> tokens = plan.ReadIntegers(arguments.TensorNamed("input_ids"));
  for (std::int64_t i = 0; i < std::ssize(tokens); ++i) {
    const bool is_added = added_begin <= tokens[i] && tokens[i] < added_end;
    if (!is_added && (tokens[i] < begin || tokens[i] >= end)) continue;
    const std::int64_t row =
        is_added ? first_added_row + tokens[i] - added_begin : tokens[i] - begin;
    plan.Then([target = out[i], source = plan.Read(shard[row])] { target.copy_(source); });
  }
}

constexpr std::pair<std::string_view, Planner> kPlanners[] = {
    {"_C::fused_add_rms_norm", PlanAddAndRmsNorm},
    {"_C::rms_norm", PlanRmsNorm},
    {"_C::rotary_embedding", PlanRotation},
    {"_C::silu_and_mul", PlanSiluAndMultiply},
    {"_C::vocab_parallel_embedding", PlanShardedEmbedding},
    {"_C_cache_ops::reshape_and_cache_flash", PlanCacheAppend},
    {"_vllm_fa3_C::fwd", PlanAttention},
    {"_vllm_fa3_C::get_scheduler_metadata", PlanAttentionSchedule},
};

}  // namespace

Planner PlannerOf(std::string_view name) {
  for (const auto& [known, planner] : kPlanners) {
    if (known == name) return planner;
  }
  return nullptr;
}

}  // namespace racecheck::pytorch
