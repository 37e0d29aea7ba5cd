// A fixture for twins: kernels that differ only in how they synchronise.
#pragma once

#include <gtest/gtest.h>

#include <numeric>
#include <set>
#include <string>

#include "ptx/execute/tensor_map.h"
#include "tests/execute/test_device.h"

namespace racecheck::execute {

class RaceBench : public testing::Test {
 protected:
  static constexpr size_t kWords = 1 << 16;

  RaceBench() { std::iota(in_.begin(), in_.end(), 1); }

  // Code that reports give as that line.
  static std::string At(int line, const std::string& code) {
    return "\n.loc 1 " + std::to_string(line) + " 0\n" + code + "\n.loc 1 99 0\n";
  }
  // Code for the threads whose register has that value.
  static std::string If(const std::string& name, const std::string& value,
                        const std::string& code) {
    return "{ setp.ne.u32 p, " + name + ", " + value + "; @p bra skip; " + code + " skip: }";
  }
  static std::string If(const std::string& name, int value, const std::string& code) {
    return If(name, std::to_string(value), code);
  }
  // Sets up the mbarriers `full` and `empty`.
  static std::string Mbarriers(int full_arrivals, int empty_arrivals = 1) {
    return If("t", 0,
              "mbarrier.init.shared.b64 [full], " + std::to_string(full_arrivals) +
                  "; mbarrier.init.shared.b64 [empty], " + std::to_string(empty_arrivals) + ";") +
           cluster_barrier_;
  }
  static std::string Wait(const std::string& mbarrier, int parity = 0) {
    return "{ again: mbarrier.try_wait.parity.shared.b64 p, [" + mbarrier + "], " +
           std::to_string(parity) + "; @!p bra again; }";
  }

  void Shape(uint32_t blocks, uint32_t warps, uint32_t blocks_per_cluster = 0) {
    config_.grid[0] = blocks;
    config_.block[0] = 32 * warps;
    config_.resident_blocks = blocks;
    if (blocks_per_cluster != 0) config_.cluster = {blocks_per_cluster, 1, 1};
  }

  // The body starts with these registers set:
  //   t, warp, block  the thread's number in its block, its warp's and its block's
  //   in, out, map    words that count from 1, words that are zero, and `map_`
  //   own, other      the shared addresses of 16 bytes of `tile`: the thread's, and those of t ^ 32
  const Outcome& Run(const std::string& body, uint32_t schedule = 0) {
    std::ranges::fill(out_, 0);
    config_.arguments = Arguments(in_, out_, map_);
    config_.seed = schedule;
    return outcome_ = device_.Run(device_.Decode(R"(.file 1 "twin.cu"
      .entry k(.param .u64 in_, .param .u64 out_, .param .align 64 .b8 map_[128]) {
        .shared .align 1024 .b8 tile[4096];
        .shared .align 8 .b64 full, empty;
        .reg .b32 t, warp, block, own, other, a, b, i;
        .reg .b64 in, out, map, x, y;
        .reg .f32 d<4>;
        .reg .pred p;
        mov.u32 t, %tid.x; shr.u32 warp, t, 5; mov.u32 block, %ctaid.x;
        ld.param.u64 in, [in_]; ld.param.u64 out, [out_]; mov.b64 x, map_; cvta.param.u64 map, x;
        mov.u32 a, tile; mad.lo.u32 own, t, 16, a; xor.b32 other, own, 512;)" +
                                                 body + "exit; }"),
                                  config_);
  }

  // The pairs of lines that race, such as "1-2 1-3". Every schedule must give the same.
  std::string Races(const std::string& body) {
    std::set<std::string> answers;
    for (uint32_t schedule = schedules_; schedule-- > 0;) {
      Run(body, schedule);
      EXPECT_EQ(outcome_.ending, Ending::kFinished) << outcome_.reason;
      EXPECT_TRUE(outcome_.strays.empty());
      EXPECT_FALSE(outcome_.may_hide_races);
      answers.insert(Pairs());
    }
    return Join(answers, " or ");
  }

  // Those of the last launch.
  std::string Pairs() const {
    std::set<std::string> pairs;
    for (const Hazard& hazard : outcome_.hazards) {
      const auto [low, high] = std::minmax(hazard.sides.at(0).at.line, hazard.sides.at(1).at.line);
      pairs.insert(std::to_string(low) + "-" + std::to_string(high));
    }
    return pairs.empty() ? "none" : Join(pairs, " ");
  }

  // Of the one race of the last launch.
  std::string Detail() const {
    return outcome_.hazards.size() == 1 ? outcome_.hazards[0].detail : "the races are " + Pairs();
  }

  inline static const std::string barrier_ = "bar.sync 0;";
  inline static const std::string cluster_barrier_ =
      "barrier.cluster.arrive; barrier.cluster.wait;";

  uint32_t schedules_ = 6;
  TestDevice device_;
  std::span<uint32_t> in_ = device_.Allocate<uint32_t>(1024);
  std::span<uint32_t> out_ = device_.Allocate<uint32_t>(kWords);
  TensorMap map_;
  LaunchConfig config_ = {.block = {64, 1, 1}, .budget = 1 << 26};
  Outcome outcome_;

 private:
  static std::string Join(const std::set<std::string>& parts, const std::string& between) {
    std::string text;
    for (const std::string& part : parts) text += between + part;
    return text.erase(0, between.size());
  }
};

}  // namespace racecheck::execute
