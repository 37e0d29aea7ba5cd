// Graphs and captures as a driver shows them: it says nothing that the program did not ask for.
#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

TEST(Graphs, ACaptureEndsWithItsStreamOrItsContext) {
  for (const bool resets : {false, true}) {
    Program p;
    const Handle origin = p.Stream();
    p.BeginCapture(origin);
    p.Order(origin, kPerThread);
    if (resets) p.Log(log::Context{});
    if (!resets) p.Log(log::Stream{origin, log::Stream::kDestroy});
    const uint64_t x = p.Malloc();
    p.Write(kPerThread, x);
    p.Read(p.Stream(), x);
    EXPECT_EQ(p.Check().summary, "read-write") << resets;
  }
}

// One graph is both children of another, so its node has two copies, which get their own handles
// only after the exec is made and the original is gone.
TEST(Graphs, AChildsNodeCanBeNamedLate) {
  for (const bool changes_second : {false, true}) {
    Program p;
    const uint64_t x = p.Malloc();
    const Handle original = p.Graph();
    const Handle node = p.Read(p.Node(original), p.Malloc());
    const Handle parent = p.Graph();
    const To first = p.Node(parent);
    const To second = p.Node(parent);
    p.Log(log::GraphLaunch{first, original});
    p.Log(log::GraphLaunch{second, original});
    p.Edge(first.node, p.Read(p.Node(parent), x));
    const Handle exec = p.Instantiate(parent);
    p.Log(log::Graph{.graph = original, .what = log::Graph::kDestroy});

    const Handle child = p.NewHandle();
    const Handle copy = p.NewHandle();
    p.Log(log::Graph{child, 0, changes_second ? second.node : first.node, log::Graph::kNameChild});
    p.Log(log::Graph{child, node, copy, log::Graph::kNameNode});
    p.Write(To(exec, copy, To::kSetExecNode), x);
    p.Run(kLegacy, exec);
    EXPECT_EQ(p.Check().summary, changes_second ? "read-write" : "clean");
  }
}

TEST(Graphs, AnExecKeepsTheHandlesOfAGraphThatIsGone) {
  Program p;
  const uint64_t x = p.Malloc();
  const Handle graph = p.Graph();
  const Handle node = p.Read(p.Node(graph), x);
  p.Read(p.Node(graph), x);
  const Handle exec = p.Instantiate(graph);
  p.Log(log::Graph{.graph = graph, .what = log::Graph::kDestroy});
  p.Write(To(exec, node, To::kSetExecNode), x);
  p.Run(kLegacy, exec);
  EXPECT_EQ(p.Check().summary, "read-write");
}

}  // namespace
}  // namespace racecheck::lower::test
