// Runs racecheck-infer's GPU back ends under `racecheck run --virtual`, as a user would run any
// engine. Compares what that recovers with what the runtime records of the same run, and what the
// kernels compute with what the CPU's do.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <set>
#include <sstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/files/json.h"
#include "tests/backends/comparison.h"
#include "tests/oracle/job.h"

namespace racecheck {
namespace {

using runtime::Json;
using testing::Contains;
using testing::ContainsRegex;
using testing::Each;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

using Findings = std::multiset<std::string>;  // Each one's severity and kind.

constexpr const char* kInfer = "runtime/racecheck-infer --tokens=4 ";
constexpr const char* kQwen = "--model=runtime/testdata/qwen ";

std::string Path(const char* name) { return absl::StrCat(testing::TempDir(), "/", name); }

std::string Slurp(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

// Returns what it printed.
std::string Shell(const std::string& command) {
  const int status = std::system(absl::StrCat(command, " >", Path("log"), " 2>&1").c_str());
  return absl::StrCat(Slurp(Path("log")), "exit ", WEXITSTATUS(status));
}

v1::Trace Load(const char* name) {
  v1::Trace trace;
  EXPECT_TRUE(trace.ParseFromString(Slurp(Path(name)))) << name;
  return trace;
}

// One layer of bf16 zeros, large enough for matrix instructions, a stagger and stream-K.
std::string WideModel() {
  constexpr int kHidden = 256;
  constexpr int kMlp = 4096;
  const std::vector<std::pair<const char*, std::vector<int>>> tensors = {
      {"embed_tokens", {331, kHidden}},
      {"norm", {kHidden}},
      {"layers.0.input_layernorm", {kHidden}},
      {"layers.0.post_attention_layernorm", {kHidden}},
      {"layers.0.self_attn.q_proj", {kHidden, kHidden}},
      {"layers.0.self_attn.k_proj", {kHidden, kHidden}},
      {"layers.0.self_attn.v_proj", {kHidden, kHidden}},
      {"layers.0.self_attn.o_proj", {kHidden, kHidden}},
      {"layers.0.mlp.gate_proj", {kMlp, kHidden}},
      {"layers.0.mlp.up_proj", {kMlp, kHidden}},
      {"layers.0.mlp.down_proj", {kHidden, kMlp}}};
  std::string header;
  int bytes = 0;
  for (const auto& [name, shape] : tensors) {
    const int begin =
        std::exchange(bytes, bytes + 2 * shape[0] * (shape.size() > 1 ? shape[1] : 1));
    absl::StrAppend(&header, header.empty() ? "{" : ",", "\"model.", name,
                    R"(.weight":{"dtype":"BF16","shape":[)", absl::StrJoin(shape, ","),
                    R"(],"data_offsets":[)", begin, ",", bytes, "]}");
  }
  header += "}";
  const uint64_t length = header.size();
  const std::string folder = Path("wide");
  std::filesystem::create_directory(folder);
  std::ofstream(folder + "/model.safetensors")
      << std::string_view(reinterpret_cast<const char*>(&length), sizeof length) << header
      << std::string(bytes, 0);
  std::ofstream(folder + "/tokenizer.json") << Slurp("runtime/testdata/llama/tokenizer.json");
  std::ofstream(folder + "/config.json")
      << R"({"model_type": "llama", "vocab_size": 331, "num_hidden_layers": 1, "hidden_size": )"
      << kHidden << R"(, "intermediate_size": )" << kMlp
      << R"(, "num_attention_heads": 2, "tie_word_embeddings": true})";
  return "--model=" + folder;
}

std::string PlugIn(const std::string& name) {
  return "runtime/device/gpu/libracecheck_infer_" + name + ".so";
}

struct Outcome {
  std::string log;
  Findings findings;
};

// Only a possible race may keep the verdict from being complete.
Outcome RunVirtually(const std::string& flags, const std::string& command) {
  for (const char* name : {"report.json", "recovered.pb"}) std::remove(Path(name).c_str());
  // What Bazel tells this test is not meant for one that it starts.
  Outcome outcome = {Shell(absl::StrCat("env -i TMPDIR=", testing::TempDir(),
                                        " RACECHECK_DCHECKS=1 cli/racecheck run --virtual ", flags,
                                        " --format=json --output=", Path("report.json"),
                                        " --trace=", Path("recovered.pb"), " -- ", command))};
  SCOPED_TRACE(command + "\n" + outcome.log);
  const absl::StatusOr<Json> parsed = Json::Parse(Slurp(Path("report.json")));
  EXPECT_TRUE(parsed.ok()) << "there is no report";
  const Json& report = parsed.value();
  for (const Json& reason : report["not_checked"].Items()) {
    EXPECT_THAT(reason.Text(), HasSubstr("possible"));
  }
  for (const Json& finding : report["findings"].Items()) {
    outcome.findings.insert(finding["severity"].Text() + " " + finding["kind"].Text());
  }
  return outcome;
}

struct Mode {
  const char* name;
  std::string backend;
  std::string execute;
};

void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.name; }

class Virtual : public testing::TestWithParam<Mode> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(PlugIn(GetParam().backend))) {
      GTEST_SKIP() << "this machine has no compiler for " << GetParam().backend;
    }
  }

  // HIP's code has no PTX, so its kernels get only the allocations that their arguments point into.
  static bool HasPtx() { return GetParam().backend == "cuda"; }

  static bool Runs() { return GetParam().execute != "never"; }

  // The runtime records nothing unless the flags ask it to.
  static Findings Run(int gpus, const std::string& flags) {
    const auto& [name, backend, execute] = GetParam();
    return RunVirtually(absl::StrCat("--uninitialized --devices=", gpus, " --execute=", execute),
                        absl::StrCat(kInfer, "--backend=", backend, " ", flags))
        .findings;
  }

  static Comparison CompareRun() { return Compare(Load("recorded.pb"), Load("recovered.pb")); }
};

INSTANTIATE_TEST_SUITE_P(Backends, Virtual,
                         testing::Values(Mode{"cuda_observed", "cuda", "auto"},
                                         Mode{"cuda_inferred", "cuda", "never"},
                                         Mode{"hip", "hip", "never"}),
                         testing::PrintToStringParamName());

TEST_P(Virtual, AHealthyRunHasNoErrorsAndItsTwoTracesAgree) {
  struct Case {
    int gpus;
    std::string flags;
  };
  for (const auto& [gpus, flags] : std::initializer_list<Case>{
           {3, absl::StrCat(kQwen, "--devices=3 --prefill-chunk=2")},
           {1, absl::StrCat(kQwen, "--devices=2 --speculate=2 --prompt=a! --prompt=b")},
           {2, "--model=runtime/testdata/qwen_moe --tensor-parallel=2"},
           {1, "--model=runtime/testdata/llama --plan-for=mini"},
           {1, WideModel() + " --prompt=" + std::string(90, 'x') + " --prefill-chunk=90"},
       }) {
    SCOPED_TRACE(flags);
    const Findings findings = Run(gpus, absl::StrCat(flags, " --trace=", Path("recorded.pb")));
    // Only running a kernel shows that its barriers order the ranks.
    if (Runs() || (HasPtx() && flags.find("tensor") == std::string::npos)) {
      EXPECT_THAT(findings, IsEmpty());
    }
    EXPECT_THAT(findings, Each(StartsWith("warning")));
    const Comparison comparison = CompareRun();
    EXPECT_THAT(comparison.differences, IsEmpty());
    EXPECT_GT(comparison.unordered_pairs, 0);
    EXPECT_GE(comparison.filled, HasPtx() ? comparison.declared / 2 : 0);
    std::printf("%d launches; exact footprints fill %d of %d declared accesses\n",
                comparison.launches, comparison.filled, comparison.declared);
  }
}

// The others are inside a kernel, or are mistakes about what only the runtime knows: layers, the
// blocks of its allocator, and versions of a state.
TEST_P(Virtual, FindsEachFaultThatItsCallsShow) {
  struct Case {
    const char* fault;
    const char* with_ptx;
    const char* without = "warning write-write";
    const char* control = "--devices=2";  // Makes the same calls, but for the mistake.
  };
  const std::string llama = "--model=runtime/testdata/llama ";
  std::map<std::string, Findings> controls;
  for (const Case& c : std::initializer_list<Case>{
           {"missing-boundary-wait", "error read-write"},
           {"shared-workspace", "error write-write"},
           {"early-block-reuse", "error read-write"},
           {"two-stream-atomics", "error atomic-order"},
           {"split-k-atomics", "warning atomic-order", nullptr},
           {.fault = "tree-copy-on-side-stream",
            .with_ptx = "error write-write",
            .control = "--devices=2 --fault=tree-missing-exit-barrier"},
       }) {
    const char* finding = HasPtx() ? c.with_ptx : c.without;
    if (finding == nullptr) continue;
    if (!controls.contains(c.control)) controls[c.control] = Run(2, llama + c.control);
    EXPECT_GT(Run(2, absl::StrCat(llama, "--devices=2 --fault=", c.fault)).count(finding),
              controls[c.control].count(finding))
        << c.fault;
  }
  if (!HasPtx()) return;
  EXPECT_THAT(Run(1, absl::StrCat(kQwen, "--fault=state-not-cleared")),
              Contains("error uninitialized-read"));
}

TEST_P(Virtual, FindsEachFaultOfFlagsAndBarriersIfKernelsRun) {
  if (!Runs()) return;
  for (const char* fault :
       {"stale-stream-k-flag", "missing-full-barrier", "missing-exit-barrier",
        "tree-missing-entry-barrier", "tree-missing-full-barrier", "tree-missing-exit-barrier"}) {
    EXPECT_THAT(Run(2, absl::StrCat(kQwen, "--fault=", fault)), Contains("error read-write"))
        << fault;
  }
}

// Each edit makes the recording claim what a wrong declaration, or a wrong back end, would.
TEST_P(Virtual, TheComparisonCatchesEachKindOfDifference) {
  Run(2, "--model=runtime/testdata/llama --devices=2 --trace=" + Path("recorded.pb"));
  const v1::Trace recorded = Load("recorded.pb");
  const v1::Trace recovered = Load("recovered.pb");
  const auto differences = [&](const char* site, const std::function<void(v1::Op&)>& edit) {
    v1::Trace edited = recorded;
    for (v1::Op& op : *edited.mutable_op()) {
      const v1::Site* own = oracle::Find(edited.site(), op.site());
      if (own != nullptr && own->name() == site) edit(op);
    }
    return Compare(edited, recovered).differences;
  };
  const auto resize_output = [](int bytes) {
    return [bytes](v1::Op& op) {
      v1::Access& output = *op.mutable_access()->rbegin();
      output.set_size(output.size() + bytes);
    };
  };
  EXPECT_THAT(differences("wait", [](v1::Op& op) { op.clear_wait(); }),
              Contains(HasSubstr("only as recovered")));
  const char* exact = HasPtx() ? "q_proj" : "copy_boundary";
  EXPECT_THAT(differences(exact, resize_output(4)), Contains(HasSubstr("was not seen to make")));
  EXPECT_THAT(differences(exact, resize_output(-4)),
              Contains(HasSubstr("does not declare a write")));
}

class Computing : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(PlugIn("cuda"))) GTEST_SKIP() << "this machine has no nvcc";
  }

  // Puts a program of this folder where it finds the plug-in, as CUDA's.
  static std::string Install(const std::string& program, const std::string& plug_in = "cuda") {
    const std::filesystem::path prefix = Path(plug_in.c_str());
    const auto copy = [](const std::string& from, const std::filesystem::path& to) {
      std::filesystem::create_directories(to.parent_path());
      std::filesystem::remove(to);
      std::filesystem::copy_file(from, to);
    };
    copy(PlugIn(plug_in), prefix / "lib/racecheck/libracecheck_infer_cuda.so");
    copy("tests/backends/" + program, prefix / "bin" / program);
    return prefix / "bin" / program;
  }

  static void ExpectToPass(const std::string& tests) {
    const auto [log, findings] = RunVirtually("--devices=3", tests);
    EXPECT_THAT(log, ContainsRegex("PASSED  . [1-9]"));
    EXPECT_THAT(findings, Each(StartsWith("warning"))) << Slurp(Path("report.json"));
  }

  // A line of text, and one with the digest.
  static std::string Answer(int gpus, const std::string& flags) {
    const auto [log, findings] = RunVirtually(
        absl::StrCat("--devices=", gpus), absl::StrCat(kInfer, "--backend=cuda --digest ", flags));
    EXPECT_THAT(findings, IsEmpty()) << flags;
    const size_t digest = log.find("\ndigest ");
    EXPECT_NE(digest, std::string::npos) << log;
    return log.substr(0, log.find('\n', digest + 1));
  }
};

TEST_F(Computing, TheKernelsAndTheEngineAgreeWithTheCpu) { ExpectToPass(Install("backend_test")); }

TEST_F(Computing, TheKernelsAgreeIfBlocksAndWarpsStartFromTheOtherEnd) {
  ExpectToPass(Install("backend_test", "reversed") + " '--gtest_filter=GpuKernels.*'");
}

TEST_F(Computing, EachCheckpointGivesTheCpusLogitsAndText) {
  const std::string measure = Install("measure");
  for (const char* name : {"qwen", "qwen_moe", "llama"}) {
    const std::string model = absl::StrCat("runtime/testdata/", name);
    EXPECT_THAT(RunVirtually("", absl::StrCat(measure, " cuda logits ", model)).log,
                HasSubstr("; met)"));
    const std::string text = Shell(absl::StrCat(kInfer, "--model=", model));
    EXPECT_THAT(Answer(1, "--model=" + model),
                StartsWith(text.substr(0, text.rfind("exit 0")) + "digest "));
  }
}

TEST_F(Computing, OneToFourDevicesGiveOneDigest) {
  const std::string whole = Answer(1, kQwen);
  for (const int devices : {2, 3, 4}) {
    EXPECT_EQ(Answer(devices, absl::StrCat(kQwen, "--devices=", devices)), whole) << devices;
  }
  EXPECT_NE(Answer(1, absl::StrCat(kQwen, "--prompt=other")), whole);
}

// The ranks' kernels wait for each other, on one GPU or across several.
TEST_F(Computing, RanksGiveOneDigestWhereverTheyRun) {
  const std::string ranks = "--model=runtime/testdata/qwen_moe --tensor-parallel=2 ";
  const std::string shared = Answer(1, ranks);
  EXPECT_EQ(Answer(2, ranks), shared);
  EXPECT_EQ(Answer(4, ranks + "--devices=2"), shared);
}

TEST_F(Computing, TheWatchdogEndsAWaitForAFlagThatIsNeverSet) {
  EXPECT_THAT(Shell(absl::StrCat("cli/racecheck run --virtual -- ", kInfer, kQwen,
                                 "--backend=cuda --fault=stream-k-flag-never-set")),
              HasSubstr("the watchdog ended a hang: a kernel on device 0"));
}

TEST(Backends, OneThatIsMissingIsNamedAndTheCpuStillRuns) {
  const std::string alone = Path("bin/racecheck-infer");
  std::filesystem::create_directory(Path("bin"));
  std::filesystem::copy_file("runtime/racecheck-infer", alone);
  const std::string llama = " --model=runtime/testdata/llama --tokens=1";
  EXPECT_THAT(Shell(alone + llama), EndsWith("exit 0"));
  EXPECT_THAT(Shell(alone + llama + " --backend=hip"),
              EndsWith("/lib/racecheck/libracecheck_infer_hip.so, which is built only where hipcc "
                       "is installed\nexit 2"));
  std::filesystem::create_directories(Path("lib/racecheck"));
  std::ofstream(Path("lib/racecheck/libracecheck_infer_cuda.so")) << "cut short";
  EXPECT_THAT(Shell(alone + llama + " --backend=cuda"),
              StartsWith("racecheck-infer: --backend=cuda: cannot load the back end: "));
  EXPECT_EQ(Shell(alone + " --backend=rocm"),
            "racecheck-infer: --backend takes cpu|cuda|hip, not \"rocm\"\nexit 2");
}

}  // namespace
}  // namespace racecheck
