// Runs racecheck-infer's GPU back ends under `racecheck run --virtual`, as a user would run any
// engine, and compares what that recovers with what the runtime records of the same run.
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
using testing::Each;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

using Findings = std::multiset<std::string>;  // Each one's severity and kind.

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

class Virtual : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists("runtime/device/gpu/libracecheck_infer_" + GetParam() + ".so")) {
      GTEST_SKIP() << "this machine has no compiler for " << GetParam();
    }
  }

  // HIP's code has no PTX, so its kernels get only the allocations that their arguments point into.
  static bool HasPtx() { return GetParam() == "cuda"; }

  // The runtime records nothing unless the flags ask it to.
  static Findings Run(int gpus, const std::string& flags) {
    for (const char* name : {"report.json", "recovered.pb"}) std::remove(Path(name).c_str());
    const std::string log = Shell(absl::StrCat(
        "cli/racecheck run --virtual --uninitialized --devices=", gpus,
        " --format=json --output=", Path("report.json"), " --trace=", Path("recovered.pb"),
        " -- runtime/racecheck-infer --tokens=4 --backend=", GetParam(), " ", flags));
    const Json report = Json::Parse(Slurp(Path("report.json"))).value();
    for (const Json& reason : report["not_checked"].Items()) {
      EXPECT_THAT(reason.Text(), HasSubstr("possible")) << flags << "\n" << log;
    }
    Findings findings;
    for (const Json& finding : report["findings"].Items()) {
      findings.insert(finding["severity"].Text() + " " + finding["kind"].Text());
    }
    return findings;
  }

  static Comparison CompareRun() { return Compare(Load("recorded.pb"), Load("recovered.pb")); }
};

INSTANTIATE_TEST_SUITE_P(Backends, Virtual, testing::Values("cuda", "hip"),
                         [](const auto& info) { return info.param; });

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
    // Nothing outside a kernel shows that its barriers order the ranks.
    if (HasPtx() && flags.find("tensor") == std::string::npos) {
      EXPECT_THAT(findings, IsEmpty());
    }
    EXPECT_THAT(findings, Each(StartsWith("warning")));
    const Comparison comparison = CompareRun();
    EXPECT_THAT(comparison.differences, IsEmpty());
    EXPECT_GT(comparison.unordered_pairs, 0);
    EXPECT_GE(comparison.filled, HasPtx() ? comparison.declared / 2 : 0);
    std::printf("%d launches; exact inference fills %d of %d declared accesses\n",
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
