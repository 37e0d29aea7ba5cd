#include "runtime/engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "kernels/elementwise/elementwise.h"
#include "runtime/device/allocator.h"
#include "runtime/generate.h"
#include "runtime/model/shard.h"
#include "runtime/testing.h"

namespace racecheck::runtime {
namespace {

using kernels::Matrix;

TEST(Allocator, ReusesTheLowestStretchThatFits) {
  const auto machine = Machine::Open(NewCpuBackend(), 1, "").value();
  const auto reserve = machine->Allocate({"reserve", 0, 1, 64}).value();
  const auto stream = machine->NewStream(0, "stream").value();
  Allocator allocator(*stream, reserve->matrix());
  const auto offset = [&](const Block& block) { return block.Row(0) - reserve->matrix().Row(0); };
  Block first = allocator.Allocate("first", 1, 1).value();
  Block second = allocator.Allocate("second", 1, 16).value();
  EXPECT_EQ(offset(second), 16);
  first.Free();
  EXPECT_EQ(offset(allocator.Allocate("wide", 1, 17).value()), 32);
  EXPECT_EQ(offset(allocator.Allocate("narrow", 2, 8).value()), 0);
  EXPECT_FALSE(allocator.Allocate("too wide", 1, 33).ok());
  second.Free();
  EXPECT_EQ(offset(allocator.Allocate("all", 1, 64).value()), 0);
}

TEST(Graph, IsCapturedOnceAndRenewsOnlyItsVaryingParts) {
  const auto machine = Machine::Open(NewCpuBackend(), 1, "").value();
  std::vector<float> values = {0, 1, 10, 100};
  const Matrix cells = Matrix::Dense({}, values.data(), kernels::DType::kF32, 4, 1);
  const auto stream = machine->NewStream(0, "stream").value();
  const auto graph = machine->NewGraph("graph");
  std::vector<int> rows;
  int captures = 0;
  const auto sum_of_one_and = [&](const std::vector<int>& varying) {
    rows = varying;
    values[0] = 0;
    stream->Replay(*graph, [&] {
      ++captures;
      stream->Launch(kernels::Add{cells.Rows(0, 1), cells.Rows(1, 1)});
      stream->Varying([&] {
        for (const int row : rows)
          stream->Launch(kernels::Add{cells.Rows(0, 1), cells.Rows(row, 1)});
      });
      EXPECT_EQ(values[0], 0);
    });
    EXPECT_TRUE(stream->Synchronize().ok());
    return std::pair<int, int>(values[0], captures);
  };
  EXPECT_EQ(sum_of_one_and({2}), std::pair(11, 1));
  EXPECT_EQ(sum_of_one_and({3}), std::pair(101, 1));
  EXPECT_EQ(sum_of_one_and({2, 3}), std::pair(111, 2));
  graph->Reset();
  EXPECT_EQ(sum_of_one_and({2, 2}), std::pair(21, 3));
}

TEST(Rank, RefusesAGemmThatWouldDeadlockOnItsTargetsSlots) {
  const RunOptions options{.threads = 2};
  const PlanningTarget target = PlanningTarget::For(options).value();
  const auto shaped = [](int rows, int cols, kernels::DType type = {}) {
    return Matrix::Dense({}, nullptr, type, rows, cols);
  };
  const DeviceMemory memory{.scratch = {shaped(1, 8), shaped(1, 8, kernels::DType::kI32)}};
  Rank rank{.options = &options, .target = &target, .memory = &memory};
  rank.selected[{4, 1, 2, 4}] = {{1, 1, 1}, 8, kernels::gemm::Reduction::kFixup, {2, 2, 1}};
  rank.Multiply({shaped(4, 2), shaped(1, 2), shaped(4, 1)}, "product");
  EXPECT_NE(rank.refusal.ToString().find("deadlocks on 2 slots"), std::string::npos);
}

TEST(Shard, GivesEachHeadToOneRankWithItsKeyHead) {
  for (const auto& [heads, key_heads] : {std::pair{16, 2}, {9, 3}, {4, 2}, {32, 16}, {1, 1}}) {
    for (int ranks = 1; ranks <= 8; ++ranks) {
      int64_t next = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const HeadShard shard = ShardHeads(heads, key_heads, rank, ranks);
        for (int64_t own = 0; own < shard.heads.count; ++own, ++next) {
          ASSERT_EQ(shard.heads.first + own, next);
          ASSERT_EQ(shard.key_heads.first + own / (shard.heads.count / shard.key_heads.count),
                    next / (heads / key_heads));
        }
      }
      ASSERT_EQ(next, heads);
    }
  }
  EXPECT_EQ(ShardHeads(16, 2, 5, 8).heads, (Range{10, 2}));
}

TEST(Draft, CopiesWhatFollowedTheLongestAndLatestMatch) {
  EXPECT_EQ(Draft(Tokens{1, 2, 3, 4, 5, 9, 3, 6, 2, 3}, 2), (Tokens{4, 5}));
  EXPECT_EQ(Draft(Tokens{3, 4, 3, 6, 3}, 5), (Tokens{6, 3, 6, 3, 6}));
  EXPECT_EQ(Draft(Tokens{1, 2, 3}, 4), Tokens{});
  EXPECT_EQ(Draft(Tokens{1}, 4), Tokens{});
}

Tokens Counting(int first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// The logits after each of the 30 last tokens of a fixed text. Drafts are that text, spoilt after a
// changing number of tokens, so that a pass accepts none, some or all. Other requests come first.
Logits LogitsOfText(const Model& model, RunOptions options) {
  const Tokens text = Counting(5, 70);
  const Tokens filler = Counting(100, 21);
  const int own = options.requests - 1;
  options.context = 100;
  const Session session(model, options);
  Logits all;
  for (int64_t fed = 0, pass = 0; fed < std::ssize(text); ++pass) {
    const int64_t drafts = pass == 0 ? 0 : std::min<int64_t>(options.speculate, 69 - fed);
    const int64_t good = pass % 3 == 0 ? drafts : (pass - 1) % (drafts + 1);
    Tokens tokens(text.begin() + fed, text.begin() + fed + (pass == 0 ? 41 : drafts + 1));
    if (good < drafts) tokens[good + 1] = 0;
    std::vector<Input> inputs;
    for (int other = pass < 9 ? 0 : 1; other < own; ++other) {
      inputs.push_back({other, std::span(filler).first(pass == 0 ? 21 : 1)});
    }
    inputs.push_back({own, tokens, drafts > 0});
    const Logits logits = session.engine->Feed(inputs).value().back();
    all.insert(all.end(), logits.begin(), logits.begin() + (good + 1) * model.config.vocabulary);
    EXPECT_TRUE(session.engine->Reject(own, drafts - good).ok());
    fed += std::ssize(tokens) - (drafts - good);
  }
  return all;
}

TEST(Deterministic, BitsIgnoreBatchChunksSpeculationThreadsAndStages) {
  for (const char* family : {"qwen", "qwen_moe", "llama"}) {
    const Model model = LoadModel(Folder(family)).value();
    for (const int ranks : {1, 3}) {
      const auto logits = [&](RunOptions options) {
        options.tensor_parallel = ranks;
        options.deterministic = true;
        return LogitsOfText(model, options);
      };
      const Logits alone = logits({});
      ASSERT_EQ(alone.size(), 30 * model.config.vocabulary);
      int index = 0;
      for (const RunOptions& options : std::initializer_list<RunOptions>{
               {.requests = 3},
               {.prefill_chunk = 1},
               {.prefill_chunk = 100},
               {.speculate = 3},
               {.speculate = 15},
               {.threads = 3, .plan_for = "h100"},
               {.stages = 2},
               {2, 1, {}, 0, Fault::kNone, 4, 5, 7, 2, true, "gfx942"}}) {
        EXPECT_TRUE(logits(options) == alone) << family << ", " << ranks << " ranks, " << index;
        ++index;
      }
    }
  }
}

TEST(Deterministic, WithoutItABatchCanChangeTheBits) {
  const auto batch_matters = [](const Model& model, RunOptions options) {
    const Logits alone = LogitsOfText(model, options);
    options.requests = 3;
    return LogitsOfText(model, options) != alone;
  };
  EXPECT_TRUE(batch_matters(LoadModel(Folder("qwen_moe")).value(), {.tensor_parallel = 3}));
  const Model wide = WideModel();
  EXPECT_TRUE(batch_matters(wide, {.prefill_chunk = 128, .plan_for = "gfx942"}));
  EXPECT_FALSE(
      batch_matters(wide, {.prefill_chunk = 128, .deterministic = true, .plan_for = "gfx942"}));
}

TEST(Engine, AGraphServesWhicheverRequestsDecode) {
  const Model model = LoadModel(Folder("qwen")).value();
  const Session alone(model, {.context = 8});
  const Session taking_turns(model, {.context = 8, .requests = 2});
  for (int32_t token = 0; token < 8; ++token) {
    // Uneven turns, so that the graph of each slot meets both requests.
    const Input other{1, {&token, 1}};
    if (token % 2 == 0) taking_turns.engine->Feed({&other, 1}).value();
    EXPECT_EQ(taking_turns.Feed({&token, 1}).value(), alone.Feed({&token, 1}).value());
  }
}

TEST(Engine, ARefusedInputChangesNothing) {
  const Model model = LoadModel(Folder("qwen")).value();
  const RunOptions options{.context = 4, .requests = 2, .speculate = 1};
  const Session session(model, options);
  const Tokens three = {1, 2, 3};
  const Tokens five = Counting(0, 5);
  const Tokens unknown = {331};
  for (const Input& bad : std::initializer_list<Input>{
           {0, three}, {2, three}, {1, five}, {1, three, true}, {1, unknown}, {1}}) {
    EXPECT_FALSE(session.engine->Feed(std::vector<Input>{{0, three}, bad}).ok());
  }
  EXPECT_EQ(session.Feed(three).value(), Session(model, options).Feed(three).value());
  EXPECT_FALSE(session.engine->Reject(0, 1).ok());
}

}  // namespace
}  // namespace racecheck::runtime
