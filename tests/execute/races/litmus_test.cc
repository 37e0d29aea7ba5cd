// Compares the interpreter with the naive model on random programs. For more seeds, or others:
//
//   RACECHECK_SEEDS=100000 RACECHECK_FIRST_SEED=0 tools/bazelw run
//   //tests/execute/races:litmus_test
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "tests/execute/races/emit.h"
#include "tests/execute/races/generate.h"
#include "tests/execute/races/model.h"
#include "tests/execute/test_device.h"

namespace racecheck::litmus {
namespace {

constexpr uint64_t kDefaultSeeds = 300;
constexpr uint32_t kSchedules = 3;
constexpr int kMaxFailuresShown = 3;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  if (text == nullptr) return otherwise;
  char* end = nullptr;
  const uint64_t value = std::strtoull(text, &end, 10);
  EXPECT_TRUE(end != text && *end == '\0') << name << " is not a number";
  return value;
}

// A program, ready to run under any schedule.
class Trial {
 public:
  struct Result {
    Readings readings;
    Judgement expected;
    std::string disagreement;
  };

  explicit Trial(const Litmus& litmus) : litmus_(litmus) {}

  Result Run(uint32_t schedule) {
    std::ranges::fill(words_, 0);
    std::ranges::fill(slots_, kEmptySlot);
    const auto blocks = static_cast<uint32_t>(litmus_.blocks);
    execute::LaunchConfig config = {
        .grid = {blocks, 1, 1},
        .block = {32 * static_cast<uint32_t>(litmus_.warps_per_block), 1, 1},
        .arguments = execute::Arguments(words_, slots_),
        .resident_blocks = blocks,
        .seed = schedule};
    if (litmus_.blocks_per_cluster > 1) {
      config.cluster = {static_cast<uint32_t>(litmus_.blocks_per_cluster), 1, 1};
    }
    const execute::Outcome outcome = device_.Run(program_, config);
    Result result = {.readings = ReadingsFrom(litmus_, slots_)};
    result.expected = Judge(litmus_, result.readings);
    result.disagreement = Compare(outcome, result.expected);
    return result;
  }

 private:
  static int OpOf(const execute::Hazard::Side& side) { return static_cast<int>(side.at.line) - 1; }

  static std::string Name(const std::pair<int, int>& pair) {
    return std::to_string(pair.first) + " and " + std::to_string(pair.second);
  }

  bool IsPlacedRight(const execute::Hazard& hazard) const {
    return std::ranges::all_of(hazard.sides, [&](const execute::Hazard::Side& side) {
      const Op& op = litmus_.ops[OpOf(side)];
      const bool is_global = litmus_.homes[op.word] == Litmus::kGlobal;
      const uint64_t base = is_global ? reinterpret_cast<uintptr_t>(words_.data()) : 0;
      const auto word = static_cast<int>((hazard.address - base) / 4 / litmus_.lanes);
      const uint32_t warp = side.at.block[0] * litmus_.warps_per_block + side.at.thread[0] / 32;
      return is_global == (hazard.space == ptx::Space::kGlobal) && word == op.word &&
             static_cast<int>(warp) == op.warp;
    });
  }

  // The interpreter may leave out pairs, but not all those of a word.
  std::string Compare(const execute::Outcome& outcome, const Judgement& expected) const {
    if (outcome.ending != execute::Ending::kFinished) return "it stopped: " + outcome.reason;
    if (!outcome.strays.empty() || outcome.may_hide_races) return "it left out accesses";
    if (!expected.is_explained) return "a value was read that nothing wrote";
    std::set<int> reported;
    for (const execute::Hazard& hazard : outcome.hazards) {
      const std::pair<int, int> pair =
          std::minmax({OpOf(hazard.sides.at(0)), OpOf(hazard.sides.at(1))});
      if (!expected.races.contains(pair)) return "false alarm: " + Name(pair);
      if (!IsPlacedRight(hazard)) return "wrong place: " + Name(pair);
      reported.insert(litmus_.ops[pair.first].word);
    }
    for (const std::pair<int, int>& pair : expected.sure_races) {
      if (!reported.contains(litmus_.ops[pair.first].word)) return "missed: " + Name(pair);
    }
    return "";
  }

  const Litmus& litmus_;
  execute::TestDevice device_;
  std::shared_ptr<const execute::Program> program_ = device_.Decode(Emit(litmus_));
  std::span<uint32_t> words_ = device_.Allocate<uint32_t>(litmus_.homes.size() * litmus_.lanes);
  std::span<uint32_t> slots_ = device_.Allocate<uint32_t>(litmus_.ops.size() * kSlotsPerOp);
};

bool CanEnd(const Litmus& litmus) {
  std::vector<uint32_t> writes(litmus.homes.size());
  for (const Op& op : litmus.ops) {
    if (op.writes()) ++writes[op.word];
    if (op.kind == Op::Kind::kSpin && writes[op.word] < op.value) return false;
  }
  return true;
}

// A barrier goes for all of its warps at once.
Litmus Without(Litmus litmus, size_t index) {
  const Op gone = litmus.ops[index];
  litmus.ops.erase(litmus.ops.begin() + static_cast<ptrdiff_t>(index));
  if (gone.is_barrier()) {
    std::erase_if(litmus.ops, [&](const Op& op) { return op.meeting == gone.meeting; });
  }
  return litmus;
}

std::string ShrinkAndDescribe(Litmus litmus, uint32_t schedule) {
  Trial::Result result = Trial(litmus).Run(schedule);
  for (size_t index = 0; index < litmus.ops.size();) {
    Litmus smaller = Without(litmus, index++);
    if (smaller.ops.empty() || !CanEnd(smaller)) continue;
    Trial::Result attempt = Trial(smaller).Run(schedule);
    if (attempt.disagreement.empty()) continue;
    litmus = std::move(smaller);
    result = std::move(attempt);
    index = 0;
  }
  return result.disagreement + "\n" + Describe(litmus, result.readings);
}

TEST(LitmusTest, TheInterpreterAgreesWithTheNaiveModel) {
  const uint64_t first = FromEnvironment("RACECHECK_FIRST_SEED", 0);
  const uint64_t seeds = FromEnvironment("RACECHECK_SEEDS", kDefaultSeeds);
  uint64_t racy = 0;
  uint64_t ordered = 0;
  uint64_t open = 0;
  int failures = 0;
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    const Litmus litmus = Generate(seed);
    Trial trial(litmus);
    bool has_races = false;
    bool has_conflicts = false;
    bool is_open = false;
    for (uint32_t turn = 0; turn < kSchedules; ++turn) {
      const auto schedule = static_cast<uint32_t>(turn == 0 ? 0 : seed * kSchedules + turn);
      const Trial::Result result = trial.Run(schedule);
      has_races = has_races || !result.expected.sure_races.empty();
      is_open = is_open || result.expected.races.empty() != result.expected.sure_races.empty();
      has_conflicts = !result.expected.conflicts.empty();
      if (result.disagreement.empty()) continue;
      if (++failures <= kMaxFailuresShown) {
        ADD_FAILURE() << "seed " << seed << ", schedule " << schedule << ", shrunk:\n"
                      << ShrinkAndDescribe(litmus, schedule);
      }
      break;
    }
    racy += has_races ? 1 : 0;
    ordered += has_conflicts && !has_races && !is_open ? 1 : 0;
    open += is_open ? 1 : 0;
  }
  std::cout << "Of " << seeds << " programs, " << racy << " race, and " << ordered
            << " have conflicts that are all ordered. The model leaves the verdict open for "
            << open << ".\n";
  EXPECT_EQ(failures, 0);
  if (seeds < kDefaultSeeds) return;
  EXPECT_GE(racy, seeds / 5);
  EXPECT_GE(ordered, seeds / 5);
  EXPECT_LE(open, seeds / 50);
}

}  // namespace
}  // namespace racecheck::litmus
