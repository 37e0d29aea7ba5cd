// Builds a task graph in code, finds its race, and mends it. Needs C++17.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "racecheck/matchers.h"
#include "racecheck/task_graph.h"

namespace {

using racecheck::HasFinding;
using racecheck::IsRaceFree;

TEST(Diamond, BranchesNeedTheirOwnTiles) {
  racecheck::TaskGraph graph;
  const auto tensor = graph.AddTensor("tensor", {32, 32}, racecheck::ElementType::kF32);
  const auto a = graph.AddTask("a"), b = graph.AddTask("b");
  const auto c = graph.AddTask("c"), d = graph.AddTask("d");
  graph.AddSuccessors(a, {b, c});
  for (const auto task : {b, c}) graph.AddSuccessors(task, {d});
  const racecheck::Tile corner = {/*offset=*/{0, 0}, /*shape=*/{16, 16}};
  for (const auto task : {a, b, d}) graph.Write(task, tensor, corner);
  const auto tile_of_c = graph.Write(c, tensor, corner);

  EXPECT_EQ(graph.Reaches(a, d), racecheck::Reach::kYes);
  EXPECT_EQ(graph.Reaches(b, c), racecheck::Reach::kNo);
  EXPECT_THAT(graph, HasFinding("write-write", "b", "c"));
  graph.SetTile(tile_of_c, {{0, 16}, {16, 16}});
  EXPECT_THAT(graph, IsRaceFree());
}

TEST(SplitK, FloatAtomicsDependOnTheOrder) {
  racecheck::TaskGraph graph;
  const auto out = graph.AddTensor("out", {16, 16}, racecheck::ElementType::kF32);
  const auto gemm = graph.AddRootTask(graph.AddDeviceTask("step 0"), "gemm");
  const auto low = graph.AddLeafTask(gemm, "slice");
  const auto high = graph.AddLeafTask(gemm, "slice");
  for (const auto task : {low, high}) graph.AtomicAdd(task, out, {{0, 0}, {16, 16}});

  const racecheck::Report report = racecheck::Check(graph);
  ASSERT_EQ(report.findings.size(), 1U) << report.text;
  EXPECT_EQ(report.findings[0].kind, "atomic-order");
  EXPECT_EQ(graph.TaskOf(report.findings[0].ops[1]), high);
}

}  // namespace
