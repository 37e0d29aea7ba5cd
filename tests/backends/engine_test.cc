// The whole runtime on the GPU back end, against the CPU's.
#include "runtime/engine.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdio>

#include "common/status.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/device/gpu/gpu_backend.h"
#include "tests/backends/models.h"
#include "tests/backends/subject.h"

namespace racecheck::runtime {
namespace {

using gpu::Limits;
using gpu::Requests;
using testing::HasSubstr;
using testing::MatchesRegex;

constexpr std::array<int32_t, 6> kText = {7, 200, 31, 5, 90, 12};
constexpr size_t kPrompt = 3;

// Its rows suit matrix instructions, and it has a layer of each kind.
Model AlignedModel() {
  return Bf16Model(R"({"model_type": "qwen3_5_text", "vocab_size": 256, "num_hidden_layers": 2,
      "full_attention_interval": 2, "hidden_size": 32, "intermediate_size": 48,
      "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16,
      "linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 8,
      "linear_value_head_dim": 8})");
}

// No row is a whole number of vectors.
Model RaggedMixture() {
  return RandomModel(R"({"model_type": "qwen3_5_moe_text", "vocab_size": 259,
      "num_hidden_layers": 3, "full_attention_interval": 3, "hidden_size": 18,
      "num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 8, "num_experts": 5,
      "num_experts_per_tok": 2, "moe_intermediate_size": 9, "shared_expert_intermediate_size": 11,
      "linear_num_key_heads": 3, "linear_num_value_heads": 6, "linear_key_head_dim": 4,
      "linear_value_head_dim": 5})")
      .value();
}

// The last request's logits after the prompt, and after each later token of the text.
absl::StatusOr<Logits> Decode(std::unique_ptr<Backend> backend, const Model& model,
                              RunOptions options) {
  options.context = kText.size();
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(model, options));
  ASSIGN_OR_RETURN(const auto machine, Machine::Open(std::move(backend), plan.device_count(), ""));
  ASSIGN_OR_RETURN(auto engine, Engine::Create(*machine, model, plan));
  Logits all;
  for (size_t done = 0, count = 0; done < kText.size(); done += count) {
    const bool verifies = done > 0 && options.speculate > 0;
    count = done == 0 ? kPrompt : verifies ? kText.size() - done : 1;
    std::vector<Input> inputs;
    // The others leave before the last step, which changes the graph.
    for (int request = done + 1 < kText.size() ? 0 : options.requests - 1;
         request < options.requests; ++request) {
      inputs.push_back({request, std::span(kText).subspan(done, count), verifies});
    }
    ASSIGN_OR_RETURN(const std::vector<Logits> logits, engine->Feed(inputs));
    all.insert(all.end(), logits.back().begin(), logits.back().end());
  }
  engine.reset();
  RETURN_IF_ERROR(machine->Close());
  return all;
}

absl::StatusOr<Logits> OnGpu(const Model& model, RunOptions options, const Limits& limits = {},
                             Requests* requests = nullptr) {
  ASSIGN_OR_RETURN(
      std::unique_ptr<GpuBackend> backend,
      NewGpuBackend("gpu", gpu::NewSubject(limits, requests),
                    {options.stages * options.tensor_parallel, options.tensor_parallel}));
  if (options.plan_for == "cpu") options.plan_for = "h100";
  options.unit_budget = backend->unit_budget();
  return Decode(std::move(backend), model, options);
}

void ExpectCpusLogits(const Model& model, const RunOptions& options, const Limits& limits) {
  const Logits expected = Decode(NewCpuBackend(), model, {}).value();
  const absl::StatusOr<Logits> actual = OnGpu(model, options, limits);
  ASSERT_TRUE(actual.ok()) << actual.status();
  ASSERT_EQ(actual->size(), expected.size());
  const float error = LogitError(*actual, expected);
  std::printf("largest error: %.2g of the largest logit\n", error);
  EXPECT_LT(error, 1e-4);
}

TEST(GpuEngine, GivesTheCpusLogits) {
  const Model mixture = RaggedMixture();
  ExpectCpusLogits(mixture, {.stages = 3, .prefill_chunk = 2}, {.gpus = 2, .peers = false});
  ExpectCpusLogits(mixture, {.speculate = 2}, {});
  ExpectCpusLogits(mixture, {.tensor_parallel = 3, .plan_for = "gfx942"},
                   {.gpus = 3, .matrix_instructions = false});
  // Both stages' ranks share a GPU that holds just two blocks for each.
  ExpectCpusLogits(AlignedModel(), {.stages = 2, .tensor_parallel = 2}, {.compute_units = 8});
  ExpectCpusLogits(AlignedModel(), {.requests = 2, .plan_for = "mini"}, {});
}

TEST(GpuEngine, KeepsThePromiseOfDeterminism) {
  const Model model = AlignedModel();
  const Logits alone = OnGpu(model, {.deterministic = true}).value();
  for (RunOptions options : std::vector<RunOptions>{
           {.requests = 6}, {.stages = 2, .prefill_chunk = 1}, {.speculate = 2}}) {
    options.deterministic = true;
    EXPECT_TRUE(OnGpu(model, options).value() == alone);
  }
  EXPECT_TRUE(OnGpu(model, {.deterministic = true, .plan_for = "mini"}).value() == alone);
}

// Sharing a GPU leaves each launch fewer blocks, but must not change how K is split.
TEST(GpuEngine, TheLayerSplitChangesNoBitEvenByDefault) {
  const Model model = AlignedModel();
  const Logits whole = OnGpu(model, {.plan_for = "mini"}).value();
  EXPECT_TRUE(OnGpu(model, {.stages = 2, .plan_for = "mini"}).value() == whole);
}

TEST(GpuEngine, BuildsEveryRanksGraphBeforeAnyRunsAndThenOnlyUpdatesIt) {
  Requests requests;
  EXPECT_TRUE(OnGpu(AlignedModel(), {.tensor_parallel = 2}, {}, &requests).ok());
  EXPECT_THAT(requests.graphs, MatchesRegex("BBLLu+LLu+LL"));
}

// Each device has two streams that compute, and all their blocks must be resident together.
TEST(GpuEngine, GivesAKernelThatWaitsOnlyItsShareOfTheGpu) {
  // Its MLP is long enough for stream-K.
  const Model model = Bf16Model(R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 32,
      "num_hidden_layers": 2, "intermediate_size": 4096, "num_attention_heads": 2})");
  for (const auto& [stages, ranks, share] : {std::array{1, 1, 4}, {2, 1, 2}, {2, 2, 1}}) {
    const RunOptions options{.stages = stages, .tensor_parallel = ranks};
    Requests requests;
    EXPECT_TRUE(OnGpu(model, options, {.compute_units = 8}, &requests).ok());
    EXPECT_EQ(requests.most_waiting_blocks, share);
  }
}

TEST(GpuEngine, SaysWhyItFailed) {
  const auto failure = [model = AlignedModel()](const RunOptions& options, const Limits& limits) {
    return std::string(OnGpu(model, options, limits).status().message());
  };
  EXPECT_EQ(failure({}, {.gpus = 0}), "there is no GPU to run on");
  EXPECT_THAT(failure({}, {.free_bytes = 1 << 20}), HasSubstr("and it has 1 MiB free"));
  EXPECT_THAT(failure({.tensor_parallel = 4}, {.compute_units = 7}),
              HasSubstr("4 devices would share a GPU"));
  if (gpu::NewSubject({.gpus = 2})->CountGpus(1) < 2) return;
  EXPECT_THAT(failure({.tensor_parallel = 2}, {.gpus = 2, .peers = false}),
              HasSubstr("needs GPU 0 to address the memory of GPU 1"));
}

}  // namespace
}  // namespace racecheck::runtime
