// The layers that the paths of a model's parameters give, and the plan that follows from them.
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

// Some layers of a model, on one device.
struct Stage {
  Stage(Process& process, uint16_t device, int begin, int end, const char* path = "model.layers")
      : p(process), device(device) {
    p.device = device;
    stream = p.Stream();
    for (int layer = begin; layer < end; ++layer) {
      Add(layer, absl::StrCat(path, ".", layer, ".mlp.weight"));
    }
  }

  void Add(int layer, const std::string& path) {
    p.device = device;
    weights[layer] = p.Malloc();
    p.Log(log::CachedBlock{weights[layer], kSize, stream});
    p.Log(log::Tensor{weights[layer], 4}, std::string("float32\0", 8) + path);
  }
  void MoveFrom(Stage& other, int layer) {
    const uint64_t old = other.weights.extract(layer).mapped();
    p.Log(log::CachedBlock{old, kSize, other.stream, log::CachedBlock::kFree});
    Add(layer, absl::StrCat("model.layers.", layer, ".mlp.weight"));
  }
  void Run(int layer) {
    p.device = device;
    p.Read(stream, weights.at(layer));
  }
  void Run() {
    for (const auto& [layer, address] : weights) Run(layer);
  }

  Process& p;
  uint16_t device;
  Handle stream = 0;
  std::map<int, uint64_t> weights;
};

// Four layers on two devices, of which the first two have run.
struct Split {
  explicit Split(Process& p, bool waits = true) : first(p, 0, 0, 2), second(p, 1, 2, 4) {
    first.Run();
    if (waits) p.Sync(first.stream);
  }

  Stage first;
  Stage second;
};

// The first of two ranks has layers 0 and 1.
void RunPipeline(Program& p, int begin, int end, bool uses_nccl = true) {
  Stage stages[] = {{p, 0, 0, 2}, {p.Child(), 1, begin, end}};
  for (uint32_t rank = 0; rank < 2; ++rank) {
    Stage& stage = stages[rank];
    const Handle communicator = stage.p.NewHandle();
    const uint64_t hidden = stage.p.Malloc();
    stage.p.Log(log::Communicator{.handle = communicator, .ranks = 2, .rank = rank, .device = rank},
                "pipeline");
    if (rank == 0) stage.Run();
    const auto kind = rank == 0 ? log::Collective::kSend : log::Collective::kReceive;
    if (uses_nccl) stage.p.Call(stage.stream, communicator, kind, hidden, hidden, 1 - rank);
    if (rank == 1) stage.Run();
  }
}

TEST(ModuleLayers, Twins) {
  Expect(std::vector<Twins>{
      {"a stage does not wait for the one before", "layer-order? incomplete",
       [](Program& p, bool mended) { Split(p, mended).second.Run(); }},
      {"a stage skips its first layer", "layer-order? incomplete",
       [](Program& p, bool mended) {
         Split split(p);
         if (mended) split.second.Run(2);
         split.second.Run(3);
       }},
      {"the same, in a model that was whole on one device first", "layer-order? incomplete",
       [](Program& p, bool mended) {
         Stage first(p, 0, 0, 4);
         Stage(p, 0, 0, 2);  // A draft model, with the same paths.
         Stage second(p, 1, 0, 0);
         for (const int layer : {2, 3}) second.MoveFrom(first, layer);
         first.Run();
         p.Sync(first.stream);
         if (mended) second.Run(2);
         second.Run(3);
       }},
      {"a layer runs on another device than its weights are on", "layer-placement",
       [](Program& p, bool mended) {
         Split split(p);
         split.second.Run();
         p.Read(mended ? split.second.stream : split.first.stream, split.second.weights[3]);
       }},
      {"no rank has a layer", "layer-plan",
       [](Program& p, bool mended) { RunPipeline(p, mended ? 2 : 3, 5); }},
      {"two ranks have a layer", "layer-plan",
       [](Program& p, bool mended) { RunPipeline(p, mended ? 2 : 1, 5); }},
  });
}

TEST(ModuleLayers, HealthyProgramsGetNoPlanThatTheyBreak) {
  Expect(std::vector<Case>{
      {"it leaves the model early", "clean", [](Program& p) { Split(p).second.Run(2); }},
      {"the model is on one device", "clean",
       [](Program& p) {
         Stage whole(p, 0, 0, 3);
         whole.Run(0);
         whole.Run(2);
       }},
      {"a layer of its own kind is skipped", "clean",
       [](Program& p) {
         Split split(p);
         split.second.Add(2, "model.layers.2.cross_attention.weight");
         split.second.Run(3);
       }},
      {"the layers run from last to first", "clean",
       [](Program& p) {
         Stage first(p, 0, 0, 1);
         Stage second(p, 1, 1, 2);
         second.Run();
         first.Run();
       }},
      {"one layer is moved before it runs", "clean",
       [](Program& p) {
         Stage first(p, 0, 0, 2);
         Stage second(p, 1, 2, 4);
         second.Add(1, "model.layers.1.mlp.weight");
         first.Run(0);
         p.Sync(first.stream);
         second.Run();
       }},
      {"two layers share their weights", "clean",
       [](Program& p) {
         Stage first(p, 0, 0, 2);
         Stage second(p, 1, 3, 4);
         p.device = 0;
         p.Log(log::Tensor{first.weights[1], 4},
               std::string("float32\0", 8) + "model.layers.2.mlp.weight");
         first.Run();
         first.Run(1);
         p.Sync(first.stream);
         second.Run();
       }},
      {"a layer is offloaded", "clean",
       [](Program& p) {
         Stage first(p, 0, 0, 2);
         Stage second(p, 1, 3, 5);
         first.Run();
         second.Run();
       }},
      {"smaller and later models are placed otherwise", "clean",
       [](Program& p) {
         Stage first(p, 0, 0, 2);
         Stage second(p, 1, 2, 4);
         Stage(p, 1, 0, 2, "vision.layers").Run();
         first.Run();
         p.Sync(first.stream);
         second.Run();
         Stage(p, 1, 0, 4).Run();
       }},
      {"the program has steps, which need not run every layer", "clean",
       [](Program& p) {
         Split split(p);
         p.Log(log::Range{}, "step 1");
         split.second.Run();
       }},
      {"each rank has the whole model", "clean", [](Program& p) { RunPipeline(p, 0, 2); }},
      {"each rank counts from 0", "clean", [](Program& p) { RunPipeline(p, 0, 3); }},
      {"the ranks talk over sockets", "clean", [](Program& p) { RunPipeline(p, 2, 4, false); }},
  });
}

TEST(ModuleLayers, ANoteSaysWhyASplitModelWasNotChecked) {
  const auto text = [](void (*write)(Program&)) {
    Program p;
    write(p);
    return p.Check().text;
  };
  using ::testing::HasSubstr;
  using ::testing::Not;
  EXPECT_THAT(text([](Program& p) { Split(p).second.Run(2); }),
              HasSubstr("`model.layers` were not checked, since the first or the last"));
  EXPECT_THAT(text([](Program& p) { RunPipeline(p, 2, 4, false); }), HasSubstr("through NCCL"));
  EXPECT_THAT(text([](Program& p) { RunPipeline(p, 0, 3); }), HasSubstr("layers from 0"));
  EXPECT_THAT(text([](Program& p) {
                Stage first(p, 0, 0, 2);
                first.Run();
                Stage(p, 1, 0, 0).MoveFrom(first, 1);
              }),
              HasSubstr("some were moved"));
  EXPECT_THAT(text([](Program& p) {
                Stage first(p, 0, 0, 2);
                Stage second(p, 1, 2, 4);
              }),
              HasSubstr("did not multiply"));
  EXPECT_THAT(text([](Program& p) { Split(p).second.Run(); }), Not(HasSubstr("not checked")));
  EXPECT_THAT(text([](Program& p) { Stage(p, 0, 0, 3).Run(0); }), Not(HasSubstr("not checked")));
  EXPECT_THAT(text([](Program& p) { RunPipeline(p, 0, 2); }), Not(HasSubstr("not checked")));
}

}  // namespace
}  // namespace racecheck::lower::test
