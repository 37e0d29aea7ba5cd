// Runs the two shipped programs as a user would: racecheck-infer writes a trace, and racecheck
// judges it. With RACECHECK_EXHAUSTIVE set, it runs every combination where it otherwise samples.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "kernels/collective/dispatch.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/device/machine.h"
#include "runtime/files/json.h"
#include "runtime/testing.h"

namespace racecheck {
namespace {

using runtime::Json;
using testing::Contains;
using testing::HasSubstr;

constexpr const char* kInfer = "runtime/racecheck-infer ";

constexpr const char* kQwen = "--model=runtime/testdata/qwen ";

// NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
bool Exhaustive() { return std::getenv("RACECHECK_EXHAUSTIVE") != nullptr; }

struct Outcome {
  int code = -1;
  std::string out;
};

Outcome Shell(const std::string& command) {
  Outcome outcome;
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) return outcome;
  for (int byte = 0; (byte = fgetc(pipe)) != EOF;) outcome.out.push_back(static_cast<char>(byte));
  const int status = pclose(pipe);
  if (WIFEXITED(status)) outcome.code = WEXITSTATUS(status);
  return outcome;
}

std::string TracePath() { return testing::TempDir() + "/trace.pb"; }

// Returns the digest's line.
std::string Infer(const std::string& flags) {
  std::remove(TracePath().c_str());
  const Outcome run =
      Shell(absl::StrCat(kInfer, "--digest --trace=", TracePath(), " ", flags, " 2>&1"));
  const bool hangs = flags.find("never-set") != std::string::npos;
  EXPECT_EQ(run.code, hangs ? 2 : 0) << flags;
  EXPECT_EQ(run.out.find("the watchdog ended a hang") != std::string::npos, hangs) << run.out;
  const size_t line = run.out.rfind("digest ");
  return line == std::string::npos ? "" : run.out.substr(line, run.out.find('\n', line) - line);
}

Outcome Check() { return Shell("cli/racecheck --format=json --fail-on=warning " + TracePath()); }

// The prompt takes three steps, so each stage reuses a slot while the pipeline is full.
std::string ShortRequest() { return "--tokens=5 --prompt=" + std::string(65, 'x'); }

// Many tokens stand in this prompt, so a random model's answer finds drafts there.
std::string DraftingRequest() {
  const char* symbols = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  return absl::StrCat("--tokens=24 --prompt=", symbols, symbols);
}

struct Drafts {
  int accepted = 0;
  int drafted = 0;
};

Drafts CountDrafts(const std::string& flags) {
  const std::string out = Shell(absl::StrCat(kInfer, flags, " 2>&1")).out;
  Drafts drafts;
  // NOLINTNEXTLINE(cert-err34-c): a number that is not read stays 0.
  std::sscanf(out.substr(out.rfind("accepted ")).c_str(), "accepted %d of %d", &drafts.accepted,
              &drafts.drafted);
  return drafts;
}

std::string InferCleanly(const std::string& flags, const std::string& request = ShortRequest()) {
  std::string digest = Infer(absl::StrCat(request, " ", flags));
  const Outcome check = Check();
  EXPECT_EQ(check.code, 0) << flags << "\n" << check.out;
  const Json report = Json::Parse(check.out).value();
  EXPECT_EQ(report["verdict"].Text(), "clean") << flags;
  EXPECT_TRUE(report["findings"].Items().empty()) << flags;
  return digest;
}

TEST(Healthy, EverySplitIsCleanAndGivesTheSameBits) {
  const std::string digest = InferCleanly("--devices=1");
  for (int devices = 2; devices <= 16; devices += Exhaustive() ? 1 : 7) {
    EXPECT_EQ(InferCleanly(absl::StrCat("--devices=", devices)), digest) << devices;
  }
  EXPECT_EQ(InferCleanly("--devices=2 --boundary=12"), digest);
  EXPECT_EQ(InferCleanly("--devices=3 --boundaries=1,39"), digest);
  EXPECT_NE(InferCleanly("--prompt=other"), digest);
}

TEST(Healthy, EveryCombinationIsCleanAndDeterministic) {
  int index = 0;
  for (int ranks = 1; ranks <= 8; ++ranks) {
    for (const std::string family : {"qwen", "qwen_moe", "llama"}) {
      const std::string fixed = absl::StrCat("--deterministic --model=runtime/testdata/", family,
                                             " --tensor-parallel=", ranks);
      const std::string digest = InferCleanly(fixed, DraftingRequest());
      EXPECT_GT(CountDrafts(fixed + " --speculate=15 " + DraftingRequest()).drafted, 15) << fixed;
      for (int devices = 1; devices <= (family == "llama" ? 2 : 3); ++devices) {
        for (const int drafts : {0, 1, 4, 15}) {
          for (const char* level : {"launch", "tile"}) {
            if (++index % 13 != 0 && !Exhaustive()) continue;
            const std::string varied = absl::StrCat(" --devices=", devices, " --speculate=", drafts,
                                                    " --trace-level=", level);
            EXPECT_EQ(InferCleanly(fixed + varied, DraftingRequest()), digest) << fixed << varied;
          }
        }
      }
    }
  }
}

TEST(Healthy, SpeculationKeepsTheBitsWhileItAcceptsAndRejects) {
  const std::string flags = "--deterministic --tokens=64 --prompt=x --prompt=yyyyyyyy ";
  const auto [accepted, drafted] = CountDrafts(flags + "--speculate=3");
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, drafted);
  EXPECT_EQ(InferCleanly("--speculate=3 --devices=2", flags), Infer(flags));
}

TEST(Faults, ShowEvenIfTheModelWouldStopAtOnce) {
  const std::string model = testing::TempDir() + "/stops";
  ASSERT_EQ(Shell(absl::StrCat("cp -rL runtime/testdata/qwen ", model, " && chmod -R u+w ", model,
                               R"( && echo "{\"eos_token_id\": [$(seq -s, 0 330)]}" >)", model,
                               "/generation_config.json"))
                .code,
            0);
  Infer("--fault=gdn-rows-share-state --model=" + model);
  EXPECT_EQ(Check().code, 1);
}

std::string Dump() { return Shell("cli/racecheck dump " + TracePath()).out; }

size_t Count(const std::string& text, const char* word) {
  return std::vector<absl::string_view>(absl::StrSplit(text, word)).size() - 1;
}

TEST(Healthy, DecodingReplaysOneGraphForEachSlot) {
  InferCleanly(absl::StrCat(kQwen, "--tokens=11 --tensor-parallel=2"));
  const std::string dump = Dump();
  EXPECT_EQ(Count(dump, "\ngraph {"), 4);
  EXPECT_EQ(Count(dump, " launch: "), 20);
  EXPECT_GT(Count(dump, "patch {"), 0);
}

TEST(Healthy, TheHostWaitsForThePipelineDuringALongPrompt) {
  const auto host_waits = [](const char* chunk) {
    InferCleanly(absl::StrCat(kQwen, "--devices=3 --prefill-chunk=", chunk));
    return Count(Dump(), "join {");
  };
  EXPECT_EQ(host_waits("1") - host_waits("32"), 8);
}

TEST(Healthy, FlagsAndMailboxesAreAccessesThatDoNotRace) {
  for (const char* level : {"launch", "tile"}) {
    InferCleanly(absl::StrCat("--plan-for=mini --threads=2 --trace-level=", level), "--tokens=3");
    EXPECT_GT(Count(Dump(), R"(role: "flag")"), 0) << level;
    InferCleanly(absl::StrCat(kQwen, "--tensor-parallel=3 --trace-level=", level), "--tokens=3");
    EXPECT_GT(Count(Dump(), R"(role: "mailbox")"), 0) << level;
  }
}

TEST(Healthy, StreamKIsCleanTileByTile) {
  const runtime::Model model = runtime::WideModel();
  for (const char* device : {"gfx942", "gfx950", "h100"}) {
    runtime::Session session(model, {.context = 24, .threads = 2, .plan_for = device}, TracePath(),
                             runtime::TraceLevel::kTile);
    for (const int tokens : {20, 1, 1, 1, 1}) {
      ASSERT_TRUE(session.Feed(std::vector<int32_t>(tokens, 'x')).ok());
    }
    session.engine.reset();
    ASSERT_TRUE(session.machine->Close().ok());
    EXPECT_GT(Count(Dump(), "await {"), 0) << device;
    const Outcome check = Check();
    EXPECT_EQ(check.code, 0) << check.out;
  }
}

TEST(Healthy, ALargeStepTakesTheTree) {
  std::string flags = "--model=runtime/testdata/llama --prefill-chunk=4096 --tensor-parallel=2";
  for (int i = 0; i < 47; ++i) absl::StrAppend(&flags, " --prompt=", std::string(65, 'y'));
  InferCleanly(flags + " --tokens=1");
  EXPECT_GT(Count(Dump(), "tree ranks=2"), 0);
  InferCleanly(flags + " --tokens=1 --trace-level=tile");
}

struct OnStream : kernels::LaunchQueue {
  explicit OnStream(runtime::Stream& stream) : stream(stream) {}
  bool Enqueue(const kernels::Copy& copy) override {
    stream.Launch(copy);
    return true;
  }
  void Enqueue(const kernels::Collective& kernel) override { stream.Launch(kernel); }

  runtime::Stream& stream;
};

// Each kind of collective, direct and round the ring, one straight after another.
void RunEveryCollective(runtime::Machine& machine) {
  using enum kernels::CollectiveKind;
  constexpr int kRanks = 3;
  constexpr int64_t kSlice = 60000;
  std::vector<std::unique_ptr<runtime::Buffer>> buffers;
  kernels::Communicator group{"group", kRanks};
  std::vector<std::unique_ptr<runtime::Stream>> streams;
  std::vector<kernels::Matrix> data;
  for (int rank = 0; rank < kRanks; ++rank) {
    runtime::Stream& stream = *streams.emplace_back(machine.NewStream(rank, "stream").value());
    const auto zeros = [&](int64_t rows, int64_t cols, kernels::DType type = {}) {
      buffers.push_back(machine.Allocate({"buffer", rank, rows, cols, type}).value());
      stream.Launch(kernels::Zero{buffers.back()->matrix()});
      return buffers.back()->matrix();
    };
    group.scratch.push_back(zeros(1, kRanks * kSlice));
    group.mailboxes.push_back(zeros(kernels::kMaxBlocks, kRanks, kernels::DType::kI32));
    data.push_back(zeros(kRanks + 1, kSlice));
    ASSERT_TRUE(stream.Synchronize().ok());
  }
  for (int rank = 0; rank < kRanks; ++rank) {
    const kernels::Matrix all = data[rank].Rows(0, kRanks);
    const kernels::Matrix one = data[rank].Rows(kRanks, 1);
    OnStream queue(*streams[rank]);
    for (const bool direct : {true, false, true}) {
      for (const auto& [kind, in, out] : {std::tuple{kAllReduce, one, one},
                                          {kAllReduce, all, all},
                                          {kAllGather, one, all},
                                          {kReduceScatter, all, one}}) {
        EXPECT_EQ(kernels::LaunchCollective({kind, &group, rank, in, out}, queue, {direct}),
                  kernels::LaunchResult::kOk);
      }
    }
  }
  for (const auto& stream : streams) EXPECT_TRUE(stream->Synchronize().ok());
}

TEST(Healthy, EveryCollectiveIsCleanBlockByBlock) {
  const auto machine =
      runtime::Machine::Open(runtime::NewCpuBackend(), 3, TracePath(), runtime::TraceLevel::kTile)
          .value();
  RunEveryCollective(*machine);
  ASSERT_TRUE(machine->Close().ok());
  const Outcome check = Check();
  EXPECT_EQ(check.code, 0) << check.out;
}

TEST(Healthy, TheEnvironmentCanAskForTheTrace) {
  std::remove(TracePath().c_str());
  ASSERT_EQ(Shell(absl::StrCat("RACECHECK_TRACE=", TracePath(), " ", kInfer, "--tokens=1")).code,
            0);
  EXPECT_EQ(Check().code, 0);
}

// The kinds of the findings in the latest trace.
std::set<std::string> FindingKinds() {
  const Outcome check = Check();
  EXPECT_EQ(check.code, 1);
  std::set<std::string> kinds;
  for (const Json& finding : Json::Parse(check.out).value()["findings"].Items()) {
    kinds.insert(finding["kind"].Text());
  }
  return kinds;
}

TEST(Faults, EachGivesItsListedFindingInEveryRun) {
  const std::vector<std::string> lines =
      absl::StrSplit(Shell(absl::StrCat(kInfer, "--list-faults")).out, '\n', absl::SkipEmpty());
  ASSERT_GE(lines.size(), 15);
  std::set<std::string> kinds;
  for (const std::string& line : lines) {
    const auto [name, kind] = std::pair<std::string, std::string>(absl::StrSplit(line, ' '));
    kinds.insert(kind);
    std::vector<std::string> runs = {
        absl::StrCat(kQwen, "--tokens=3 --tensor-parallel=3 --trace-level=tile"),
        "--model=runtime/testdata/qwen_moe --tokens=3 --prompt=a --prompt=b --threads=2"};
    runs.insert(runs.end(), Exhaustive() ? 20 : 1, "--tokens=1");
    for (const std::string& flags : runs) {
      Infer(absl::StrCat(flags, " --fault=", name));
      ASSERT_THAT(FindingKinds(), Contains(kind)) << name << " " << flags;
    }
  }
  EXPECT_THAT(kinds, testing::UnorderedElementsAre(
                         "write-write", "read-write", "atomic-order", "use-after-free",
                         "use-before-alloc", "out-of-bounds", "uninitialized-read", "stale-read",
                         "ambiguous-signal", "collective-mismatch", "deadlock", "layer-plan",
                         "layer-placement", "layer-order"));
}

TEST(Faults, ABlockReusedTooEarlyInAGraphIsARace) {
  Infer(absl::StrCat(kQwen, "--tokens=2 --fault=early-block-reuse"));
  EXPECT_THAT(Shell("cli/racecheck " + TracePath()).out,
              HasSubstr("from up_proj to zero in their graph"));
}

TEST(Faults, AReportPointsAtModelCode) {
  Infer("--tokens=1 --fault=missing-boundary-wait");
  EXPECT_THAT(Shell("cli/racecheck " + TracePath()).out,
              testing::AllOf(HasSubstr("copy_boundary"), HasSubstr("runtime/engine.cc:"),
                             HasSubstr("mixer_norm"), HasSubstr("runtime/model/forward.cc:"),
                             testing::Not(HasSubstr("runtime/device/"))));
}

}  // namespace
}  // namespace racecheck
