#include "ptx/execute/races/clock.h"

#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "tests/oracle/random.h"

namespace racecheck::execute {
namespace {

struct Twins {
  void Raise(Agent agent, Epoch epoch) {
    clock.Raise(agent, epoch);
    if (epoch != 0) map[agent] = std::max(map[agent], epoch);
  }

  void Join(const Twins& other) {
    clock.Join(other.clock);
    for (const auto& [agent, epoch] : other.map) map[agent] = std::max(map[agent], epoch);
  }

  void ExpectAlike(const std::vector<Agent>& agents, Agent lowest) const {
    ASSERT_EQ(clock.empty(), map.empty());
    for (const Agent agent : agents) {
      ASSERT_EQ(clock.Of(agent), map.contains(agent) ? map.at(agent) : 0) << agent;
    }
    std::vector<Agent> visited;
    clock.ForEachFrom(lowest, [&](Agent agent) { visited.push_back(agent); });
    std::vector<Agent> expected;
    for (auto at = map.lower_bound(lowest); at != map.end(); ++at) expected.push_back(at->first);
    ASSERT_EQ(visited, expected);
  }

  Clock clock;
  std::map<Agent, Epoch> map;
};

// Copies share nodes, so a change to one clock must leave all others as they were.
TEST(ClockTest, AgreesWithAMap) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    oracle::Random random(seed);
    std::vector<Agent> agents = {0, 1, UINT64_MAX};
    while (agents.size() < 24) agents.push_back(random.Pick(agents) ^ Agent{1} << random.Below(64));
    std::vector<Twins> all(4);
    for (int step = 0; step < 200; ++step) {
      Twins& one = random.Pick(all);
      if (random.Percent(60)) {
        const Agent agent = random.Pick(agents);
        one.Raise(agent, random.Below(step + 1));
      } else if (random.Percent(70)) {
        one.Join(random.Pick(all));
      } else {
        one = random.Percent(50) ? random.Pick(all) : Twins();
      }
      for (const Twins& each : all) {
        ASSERT_NO_FATAL_FAILURE(each.ExpectAlike(agents, random.Pick(agents))) << "seed " << seed;
      }
    }
  }
}

TEST(ClockTest, BlocksThatAreAlikeShareTheirNodes) {
  Twins odd;
  Twins even;
  std::vector<Agent> agents;
  for (Agent block = 0; block < 5000; ++block) {
    for (const Agent slot : {0, 3, 32}) {
      agents.push_back(block << 16 | slot);
      (block % 2 == 0 ? even : odd).Raise(agents.back(), block == 777 ? 9 : 1 + slot);
    }
  }
  even.Join(odd);
  even.ExpectAlike(agents, 0);
  odd.ExpectAlike(agents, 0);
  EXPECT_LT(even.clock.size(), 300U);
}

TEST(ClockTest, StaysTheSameObjectIfItLearnsNothing) {
  Clock earlier;
  for (Agent agent = 0; agent < 100; ++agent) earlier.Raise(agent, 5);
  Clock later = earlier;
  later.Raise(7, 6);
  Clock joined = later;
  joined.Join(earlier);
  joined.Raise(8, 5);
  EXPECT_TRUE(joined == later);
  EXPECT_FALSE(joined == earlier);
}

}  // namespace
}  // namespace racecheck::execute
