#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <latch>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/mapped_file.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/device/memory_limit.h"
#include "runtime/engine.h"
#include "runtime/generate.h"
#include "runtime/infer.h"
#include "runtime/layer_split.h"
#include "runtime/testing.h"
#include "runtime/text/chat.h"
#include "runtime/text/splitter.h"

namespace racecheck::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Ints = std::vector<int>;
using Strings = std::vector<std::string>;

// ---- The layer split ----

Ints Lengths(int layers, int dies, const SplitOverrides& overrides = {}) {
  Ints lengths;
  const LayerSplit split = SplitLayers(layers, dies, overrides).value();
  for (const LayerRange& range : split.dies) lengths.push_back(range.end - range.begin);
  return lengths;
}

TEST(LayerSplit, SpreadsTheRemainder) {
  for (int layers = 2; layers <= 200; ++layers) EXPECT_EQ(Lengths(layers, 2)[0], layers / 2);
  EXPECT_EQ(Lengths(41, 2), (Ints{20, 21}));
  EXPECT_EQ(Lengths(40, 3), (Ints{13, 13, 14}));
  EXPECT_EQ(Lengths(40, 4), (Ints{10, 10, 10, 10}));
  EXPECT_EQ(Lengths(40, 6), (Ints{6, 7, 7, 6, 7, 7}));
  EXPECT_EQ(Lengths(40, 16), (Ints{2, 3, 2, 3, 2, 3, 2, 3, 2, 3, 2, 3, 2, 3, 2, 3}));
  EXPECT_EQ(Lengths(24, 5), (Ints{4, 5, 5, 5, 5}));
  EXPECT_EQ(Lengths(INT32_MAX, 16).back(), 1 << 27);
}

TEST(LayerSplit, CoversEvenly) {
  for (int layers = 1; layers <= 128; ++layers) {
    for (int dies = 1; dies <= std::min(layers, kMaxDies); ++dies) {
      const LayerSplit split = SplitLayers(layers, dies).value();
      int next = 0;
      for (int die = 0; die < dies; ++die) {
        const LayerRange range = split.dies[die];
        ASSERT_EQ(range.begin, next);
        ASSERT_THAT(range.end - range.begin - layers / dies, testing::AnyOf(0, 1));
        next = range.end;
      }
      ASSERT_EQ(next, layers);
    }
  }
}

TEST(LayerSplit, Refuses) {
  for (const auto& [layers, dies] :
       {std::pair{40, 0}, {40, -1}, {40, 17}, {40, 64}, {0, 2}, {3, 4}}) {
    EXPECT_FALSE(SplitLayers(layers, dies).ok());
  }
}

TEST(LayerSplit, OneBoundaryAppliesToTwoDies) {
  EXPECT_EQ(Lengths(40, 2, {12}), (Ints{12, 28}));
  for (const int past : {40, 999}) EXPECT_EQ(Lengths(40, 2, {past}), (Ints{39, 1}));
  for (const int unset : {0, -5}) EXPECT_EQ(Lengths(40, 2, {unset}), (Ints{20, 20}));
  EXPECT_EQ(Lengths(40, 1, {20}), (Ints{40}));
  EXPECT_EQ(Lengths(40, 3, {12}), (Ints{13, 13, 14}));
}

TEST(LayerSplit, AListWinsOrIsDroppedWhole) {
  EXPECT_EQ(Lengths(40, 3, {0, {15, 30}}), (Ints{15, 15, 10}));
  EXPECT_EQ(SplitLayers(40, 3, {0, {15, 30}})->warning, "");
  EXPECT_EQ(Lengths(40, 2, {12, {30}}), (Ints{30, 10}));
  for (const Ints& list : {Ints{30, 15}, {15}, {15, 40}, {0, 15}, {15, 15}}) {
    EXPECT_EQ(Lengths(40, 3, {0, list}), (Ints{13, 13, 14}));
    EXPECT_THAT(SplitLayers(40, 3, {0, list})->warning, HasSubstr("ignoring"));
  }
}

// ---- Devices ----

struct Call {
  std::function<void()> function;

  kernels::Declaration Declare() const { return kernels::OnePhase("call", {}); }
  void RunOnCpu() const { function(); }
};

TEST(CpuDevice, StreamsOverlapAndAWaitHoldsForTheRecordBeforeIt) {
  const auto machine = Machine::Open(NewCpuBackend(), 2, "").value();
  std::latch start(1);
  std::latch finish(1);
  Strings order;
  const auto producer = machine->NewStream(0, "producer").value();
  const auto consumer = machine->NewStream(1, "consumer").value();
  const auto event = machine->NewEvent(0, "event");
  producer->Launch(Call{[&] {
    start.wait();
    order.emplace_back("produce");
  }});
  producer->Record(*event);
  consumer->Launch(Call{[&] { order.emplace_back("overlap"); }});
  ASSERT_TRUE(consumer->Synchronize().ok());
  consumer->Wait(*event);
  consumer->Launch(Call{[&] { order.emplace_back("consume"); }});
  producer->Launch(Call{[&] { finish.wait(); }});
  producer->Record(*event);
  start.count_down();
  ASSERT_TRUE(consumer->Synchronize().ok());
  finish.count_down();
  EXPECT_THAT(order, ElementsAre("overlap", "produce", "consume"));
}

TEST(MemoryLimit, IsTheLeastOfTheGroupsAbove) {
  namespace fs = std::filesystem;
  const std::string root = testing::TempDir() + "/root";
  const auto write = [&](const std::string& file, const char* text) {
    fs::create_directories(fs::path(root + file).parent_path());
    std::ofstream(root + file) << text;
  };
  EXPECT_GT(MemoryLimit(root), 1 << 20);
  write("/proc/self/cgroup", "0::/pod/job\n");
  write("/sys/fs/cgroup/pod/job/memory.max", "max\n");
  write("/sys/fs/cgroup/pod/memory.max", "5000\n");
  EXPECT_EQ(MemoryLimit(root), 5000);
  write("/proc/self/cgroup", "5:cpu:/pod\n4:memory:/docker/unseen\n0::/\n");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(MemoryLimit(root), 7000);
}

// ---- Text ----

TEST(Splitter, EmulatesTheLookAhead) {
  const Json file = Json::Load(Folder("qwen") + "/tokenizer.json").value();
  const Json step = file["pre_tokenizer"]["pretokenizers"].Items()[0];
  const Splitter splitter = Splitter::Compile(step["pattern"]["Regex"].Text()).value();
  const auto split = [&](std::string_view text) {
    std::vector<std::string_view> pieces;
    splitter.Split(text, pieces);
    return Strings(pieces.begin(), pieces.end());
  };
  EXPECT_EQ(split("I'LL pay 123"), (Strings{"I", "'LL", " pay", " ", "1", "2", "3"}));
  EXPECT_EQ(split("a   b"), (Strings{"a", "  ", " b"}));
  EXPECT_EQ(split("a  "), (Strings{"a", "  "}));
  EXPECT_EQ(split("a  1"), (Strings{"a", " ", " ", "1"}));
  EXPECT_EQ(split("a\u3000\u3000b"), (Strings{"a", "\u3000", "\u3000b"}));
}

TEST(Chat, WrapsAPromptInChatMl) {
  const std::string turn = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n";
  EXPECT_EQ(ApplyChatTemplate(R"({{ '<|im_start|>system\nBe brief.<|im_end|>\n' }})", "Hi"),
            "<|im_start|>system\nBe brief.<|im_end|>\n" + turn);
  EXPECT_EQ(ApplyChatTemplate(R"('<|im_start|>system\n' + text + '<|im_end|>\n<think>')", "Hi"),
            turn + "<think>\n\n</think>\n\n");
  EXPECT_EQ(ApplyChatTemplate("[INST]", "Hi"), std::nullopt);
}

// ---- Agreement with Hugging Face; tools/make_reference_logits.py makes the expected values ----

std::vector<int32_t> Ids(const Json& list) {
  std::vector<int32_t> ids;
  for (const Json& id : list.Items()) ids.push_back(static_cast<int32_t>(id.Int().value()));
  return ids;
}

// The largest difference, as a share of the largest expected magnitude.
double RelativeError(const std::vector<float>& actual, const std::vector<Json>& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double difference = 0;
  double magnitude = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i])) return INFINITY;
    difference = std::max(difference, std::abs(actual[i] - expected[i].Number().value()));
    magnitude = std::max(magnitude, std::abs(expected[i].Number().value()));
  }
  return difference / magnitude;
}

Strings ReferenceFolders() {
  if (const char* pretrained = std::getenv("REFERENCE_MODEL")) return {pretrained};
  return {Folder("qwen"), Folder("qwen_moe"), Folder("llama")};
}

class Reference : public testing::TestWithParam<std::string> {
 protected:
  const Model model_ = LoadModel(GetParam()).value();
  const Json expected_ = Json::Load(GetParam() + "/expected.json").value();
  const std::vector<int32_t> tokens_ = Ids(expected_["tokens"]);
};

INSTANTIATE_TEST_SUITE_P(, Reference, testing::ValuesIn(ReferenceFolders()));

TEST_P(Reference, TokenIds) {
  ASSERT_FALSE(expected_["texts"].Items().empty());
  for (const Json& example : expected_["texts"].Items()) {
    const std::string text = example["text"].Text();
    const std::vector<int32_t> ids = model_.tokenizer.Encode(text).value();
    std::vector<int32_t> whole = model_.tokenizer.prefix();
    whole.insert(whole.end(), ids.begin(), ids.end());
    EXPECT_EQ(whole, Ids(example["ids"])) << text;
    std::string decoded;
    for (const int32_t id : ids) decoded += model_.tokenizer.Decode(id);
    EXPECT_EQ(decoded, example["decoded"].Text());
  }
}

TEST_P(Reference, Logits) {
  const std::vector<Json> rows = expected_["last_logits"].Items();
  ASSERT_FALSE(rows.empty());
  double worst = 0;
  for (RunOptions options :
       std::initializer_list<RunOptions>{{1, 1},
                                         {2, 1},
                                         {1, 2},
                                         {2, 3},
                                         {1, 8},
                                         {.tensor_parallel = 5, .plan_for = "gfx950"},
                                         {.prefill_chunk = 128, .threads = 2}}) {
    options.context = std::ssize(tokens_);
    const Session session(model_, options);
    std::span<const int32_t> next = std::span(tokens_).first(tokens_.size() - rows.size() + 1);
    for (const Json& row : rows) {
      const double error = RelativeError(session.Feed(next).value(), row.Items());
      EXPECT_LT(error, 1e-4) << options.stages << " stages of " << options.tensor_parallel;
      worst = std::max(worst, error);
      next = {next.data() + next.size(), 1};
    }
  }
  std::cout << "largest relative error: " << worst << "\n";
}

TEST_P(Reference, APromptEqualsItsTokensOneByOne) {
  const Session whole(model_, {.stages = 2, .context = std::ssize(tokens_), .deterministic = true});
  const Session single(model_, {.context = std::ssize(tokens_), .deterministic = true});
  std::vector<float> logits;
  for (const int32_t& token : tokens_) logits = single.Feed({&token, 1}).value();
  EXPECT_EQ(whole.Feed(tokens_).value(), logits);
  EXPECT_THAT(whole.Feed(tokens_).status().ToString(), HasSubstr("outgrew"));
}

// ---- The engine ----

TEST(Generate, EndsBeforeAStopTokenAndDigestsEveryStep) {
  const Model model = LoadModel(Folder("qwen")).value();
  const auto generate = [&](int count, const Ints& stop_tokens) {
    Ints tokens;
    const uint64_t digest =
        Generate(*Session(model, {.context = 8}).engine, std::vector<Tokens>{{1, 2}}, count,
                 stop_tokens, [&](int /*request*/, int32_t token) { tokens.push_back(token); })
            .value()[0]
            .digest;
    return std::pair(tokens, digest);
  };
  const auto [tokens, digest] = generate(3, {});
  ASSERT_EQ(tokens.size(), 3);
  EXPECT_NE(generate(2, {}).second, digest);
  EXPECT_EQ(generate(5, {tokens[2]}), std::pair(Ints{tokens[0], tokens[1]}, digest));
}

TEST(Plan, BudgetsWhatEachDeviceWillHold) {
  const Model model = BuiltInModel().value();
  const auto bytes = [&](int boundary) {
    return MakePlan(model, {2, 1, {boundary}, 8})->bytes_by_device;
  };
  const int64_t moved = bytes(20)[0] - bytes(12)[0];
  EXPECT_GT(moved, 8 * 3 * model.config.mlp_size * model.config.hidden_size * 4);
  EXPECT_EQ(bytes(12)[1] - bytes(20)[1], moved);
}

TEST(Plan, BudgetsTheHostsLogits) {
  const Model model = BuiltInModel().value();
  const Plan plan = MakePlan(model, {.context = 1, .requests = 100, .speculate = 9}).value();
  EXPECT_GE(plan.host_bytes, 2 * 1000 * model.config.vocabulary * 4);
  EXPECT_TRUE(NewCpuBackend()->Admit(plan.bytes_by_device, plan.host_bytes).ok());
  EXPECT_FALSE(NewCpuBackend()->Admit(plan.bytes_by_device, MemoryLimit()).ok());
}

// How many tensors the plan asks for, how many values they hold, and how many layers are GDN.
std::array<int64_t, 3> SizeOfModel(const std::string& fields) {
  const Json config = Json::Parse("{" + fields + R"(, "vocab_size": 248320, "head_dim": 256,
      "num_key_value_heads": 2, "linear_num_key_heads": 16, "linear_key_head_dim": 128,
      "linear_value_head_dim": 128})")
                          .value();
  Model model{ModelConfig::Parse(config).value()};
  std::array<int64_t, 3> size = {0, 0, std::ranges::count(model.config.mixers, Mixer::kGdn)};
  model.tensor = [&](const std::string& /*name*/, const std::vector<int64_t>& shape) {
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    ++size[0];
    size[1] += count;
    return kernels::Matrix{.rows = count / shape.back(), .cols = shape.back()};
  };
  EXPECT_TRUE(MakePlan(model, {.context = 1}).ok());
  EXPECT_EQ(model.config.attention.rope_frequencies.size(), 32);
  return size;
}

// The published sizes of Qwen3.5-0.8B and 35B-A3B pin the list of tensors and their shapes.
TEST(Plan, AsksForTheTensorsOfTheRealModels) {
  EXPECT_THAT(SizeOfModel(R"("model_type": "qwen3_5", "tie_word_embeddings": true,
      "hidden_size": 1024, "num_hidden_layers": 24, "intermediate_size": 3584,
      "num_attention_heads": 8, "linear_num_value_heads": 16)"),
              ElementsAre(320, 752'393'024, 18));
  EXPECT_THAT(SizeOfModel(R"("model_type": "qwen3_5_moe", "hidden_size": 2048,
      "num_hidden_layers": 40, "num_experts": 256, "num_experts_per_tok": 8,
      "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
      "num_attention_heads": 16, "linear_num_value_heads": 32)"),
              ElementsAre(693, 34'660'610'688, 30));
}

// ---- The command ----

struct Outcome {
  int code;
  std::string out;
  std::string err;
};

Outcome RunInfer(const Strings& arguments) {
  std::ostringstream out;
  std::ostringstream err;
  const int code = Infer(arguments, out, err);
  return {code, out.str(), err.str()};
}

void ExpectRefusal(const Strings& arguments, const std::string& cause) {
  const Outcome outcome = RunInfer(arguments);
  EXPECT_EQ(outcome.code, 2) << cause;
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr(cause));
  EXPECT_EQ(std::count(outcome.err.begin(), outcome.err.end(), '\n'), 1) << outcome.err;
}

std::string Read(const std::string& path) {
  return std::string(MappedFile::Open(path).value().bytes());
}

// A copy of a checkpoint with one file changed, or removed if it has no contents.
std::string ModelFlagWith(const std::string& file, const std::optional<std::string>& contents) {
  namespace fs = std::filesystem;
  const fs::path changed = Folder(file);
  const fs::path copy = testing::TempDir() + "/model";
  fs::remove_all(copy);
  fs::copy(changed.parent_path(), copy);
  fs::remove(copy / changed.filename());
  if (contents) std::ofstream(copy / changed.filename()) << *contents;
  return "--model=" + copy.string();
}

std::string ModelFlagWithEdit(const std::string& file, const std::string& from,
                              const std::string& to) {
  std::string contents = Read(Folder(file));
  return ModelFlagWith(file, contents.replace(contents.find(from), from.size(), to));
}

TEST(Command, RefusesBadFlags) {
  for (const auto& [line, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"--device=2", "unknown flag --device; did you mean --devices?"},
           {"-tokesn=2", "did you mean --tokens?"},
           {"--zebra", "see `racecheck-infer --help`"},
           {"Hello", "goes in --prompt"},
           {"--fault=skiped-layer", "did you mean skipped-layer?"},
           {"--trace=absent/run.txtpb", "is binary"},
           {"--trace=absent/run.TEXTPROTO.zst", "is binary"},
           {"--explain-gemm=1,2,3 --plan-for=tpu", "unknown hardware 'tpu'"},
           {"--explain-gemm=1,2,3 --threads=-1", "use 1 to 256"},
           {"two\nlines", "unknown argument"},
           {"--devices=two", "--devices: 'two' is not a whole number"},
           {"--devices", "--devices needs a value"},
           {"--trace --digest", "--trace needs a value"},
           {"--digest=1", "takes no value"},
           {"--boundaries=1,,2", "is not a whole number"},
           {"--tokens=0", "at least 1"},
           {"--tokens=2147483647", "positions"},
           {"--devices=0", "use 1 to 16"},
           {"--devices 17", "use 1 to 16"},
           {"--tensor-parallel=9", "use 1 to 8"},
           {"--model=runtime/testdata/llama --devices=3", "cannot split 2 layers over 3 devices"},
           {"--speculate=16", "use 0 to 15"},
           {"--threads=0", "use 1 to 256"},
           {"--prefill-chunk=0", "use 1 to 4096"},
           {"--trace-level=lane", "takes launch|tile, not \"lane\""},
           {"--plan-for=tpu", "tpu"},
           {"--explain-gemm=1,2", "--explain-gemm: "},
           {"--model=runtime/testdata/llama --fault=wrong-row-state", "needs a model with GDN"},
           {"--fault=none", "there is no fault 'none'"},
           {"--prompt=\xff", "not valid UTF-8"},
           {"--model=absent", "absent: not a folder"},
           {"--trace=absent/trace.pb", "absent/trace.pb"},
       }) {
    ExpectRefusal(absl::StrSplit(line, ' '), cause);
  }
}

TEST(Command, RefusesMissingAndCutFiles) {
  for (const std::string file : {"llama/config.json", "llama/tokenizer.json",
                                 "llama/model.safetensors", "qwen/model-2-of-2.safetensors"}) {
    const std::string name = file.substr(file.find('/'));
    ExpectRefusal({ModelFlagWith(file, std::nullopt)}, name + ": No such file");
    ExpectRefusal({ModelFlagWith(file, "version https://git-lfs")}, name + ": a Git LFS pointer");
    const std::string whole = Read(Folder(file));
    for (const size_t size : {size_t{0}, size_t{5}, size_t{100}, whole.size() - 2}) {
      ExpectRefusal({ModelFlagWith(file, whole.substr(0, size))}, name + ": ");
    }
  }
}

TEST(Command, RefusesWhatItWouldComputeWrongly) {
  struct Case {
    const char* file;
    const char* from;
    const char* to;
    const char* cause;
  };
  const char* config = "qwen/config.json";
  const char* tokenizer = "qwen/tokenizer.json";
  const char* weights = "llama/model.safetensors";
  for (const Case& edit : std::initializer_list<Case>{
           {config, "qwen3_5", "gpt2", "model_type 'gpt2'"},
           {config, R"("hidden_size":20)", R"("hidden_size":-1)", "hidden_size must be an integer"},
           {config, R"("hidden_size":20)", R"("hidden_size":21)", "config.json implies [21]"},
           {config, R"(layers":5)", R"(layers":6)", "layer_types must have"},
           {config, R"(value_heads":4)", R"(value_heads":3)", "must be a multiple"},
           {config, R"(_bias":false)", R"(_bias":true)", "attention_bias is not supported"},
           {config, R"(kernel_dim":4)", R"(kernel_dim":9)", "2 to 8 taps"},
           {"qwen_moe/config.json", R"(per_tok":2)", R"(per_tok":6)", "from 1 to 5"},
           {config, "silu", "gelu", "hidden_act 'gelu'"},
           {config, R"("default")", R"("yarn")", "rope_type 'yarn'"},
           {"llama/config.json", R"(layers":2)", R"(layers":3)",
            "layers.2.input_layernorm.weight is missing"},
           {"llama/config.json", R"(layers":2)", R"(layers":1)",
            "num_hidden_layers is 1, but the checkpoint holds model.layers.1."},
           {"qwen/model.safetensors.index.json", "weight_map", "map", "weight_map is missing"},
           {weights, "F16", "I16", "has type 'I16'"},
           {weights, "F16", "F32", "does not fit its shape"},
           {weights, "data_offsets", "data_offsetz", "malformed data_offsets"},
           {tokenizer, "NFC", "NFKD", "normalizer 'NFKD'"},
           {tokenizer, "Isolated", "Removed", "pre-tokenizer 'Split'"},
           {tokenizer, "(?i:", "(?<=", "unsupported split pattern"},
           {tokenizer, R"(fallback":false)", R"(fallback":true)", "only byte-level BPE"},
           {tokenizer, R"("merges":[)", R"("merges":["no such",)", "merge 0 names a token"},
           {tokenizer, R"("H":)", R"("H":99)", "outside the model's vocabulary"},
       }) {
    ExpectRefusal({ModelFlagWithEdit(edit.file, edit.from, edit.to)}, edit.cause);
  }
}

TEST(Command, NamesAWeightThatIsNotFinite) {
  // The last two bytes are an f16 of the last tensor.
  for (const char* bits : {"\xFF\x7F", "\x01\xFC"}) {
    std::string weights = Read(Folder("llama/model.safetensors"));
    weights.replace(weights.size() - 2, 2, bits);
    ExpectRefusal({ModelFlagWith("llama/model.safetensors", weights)},
                  "logits are NaN or infinite, and so is a value of norm.weight");
  }
}

TEST(Command, WarnsOfAStopTokenThatCannotBeProduced) {
  for (const std::string id : {"331", "-1", "[2, 4294967298]", R"("</s>")"}) {
    const Outcome outcome =
        RunInfer({ModelFlagWith("qwen/generation_config.json", R"({"eos_token_id":)" + id + "}")});
    EXPECT_EQ(outcome.code, 0);
    EXPECT_THAT(outcome.err, HasSubstr("generation_config.json: ignoring an eos_token_id")) << id;
  }
}

TEST(Command, ABatchChangesTheBuiltInModelsBitsOnASmallDevice) {
  const auto first_digest = [](Strings arguments) {
    arguments.insert(arguments.end(), {"--plan-for=mini", "--digest", "--tokens=2"});
    const std::string out = RunInfer(arguments).out;
    return out.substr(out.find("digest "), 23);
  };
  for (const std::string first : {"--prompt=a", "--prompt=Hello", "--prompt=Sixteen symbols."}) {
    EXPECT_NE(first_digest({first}), first_digest({first, "--prompt=b"}));
    EXPECT_EQ(first_digest({"--deterministic", first}),
              first_digest({"--deterministic", first, "--prompt=b"}));
  }
}

TEST(Command, PrintsItsVersion) {
  EXPECT_THAT(RunInfer({"--version"}).out, testing::MatchesRegex("racecheck-infer [0-9.]+\n"));
}

TEST(Command, ARefusalLeavesAnEarlierTraceAlone) {
  const std::string trace = testing::TempDir() + "/earlier.pb";
  std::ofstream(trace) << "earlier";
  const std::string flag = "--trace=" + trace;
  ExpectRefusal({flag, "--devices=17"}, "cannot split");
  ExpectRefusal({flag, ModelFlagWithEdit("qwen/config.json", "32768", "2147483647"),
                 "--tokens=2000000000", "--tensor-parallel=8"},
                "the devices need");
  ExpectRefusal({flag, ModelFlagWithEdit("qwen/tokenizer.json", R"("H":)", R"("H":99)")},
                "outside the model's vocabulary");
  EXPECT_EQ(Read(trace), "earlier");
}

TEST(Command, ATraceNeverReplacesTheModel) {
  const std::string flag = ModelFlagWithEdit("qwen/config.json", "32768", "32768");
  const std::string folder = flag.substr(flag.find('=') + 1);
  ExpectRefusal({flag, "--trace=" + folder + "/./config.json"}, "would overwrite the model's");
}

TEST(Command, AnswersEachPromptOfABatchAsIfAlone) {
  const auto lines = [](Strings arguments) -> Strings {
    arguments.insert(arguments.end(), {"--deterministic", "--digest", "--tokens=3"});
    return absl::StrSplit(RunInfer(arguments).out, '\n');
  };
  const Strings one = lines({"--prompt=one"});
  const Strings two = lines({"--prompt=the second"});
  EXPECT_THAT(lines({"--prompt=one", "--prompt=the second"}),
              ElementsAre(one.at(0), two.at(0), one.at(1), two.at(1), ""));
}

TEST(Command, ExplainsAGemm) {
  EXPECT_THAT(RunInfer({"--explain-gemm=64,4096,4096"}).out, HasSubstr("gfx942"));
  const std::string planned = RunInfer({"--explain-gemm=64,4096,4096", "--plan-for=h100"}).out;
  EXPECT_THAT(planned, testing::StartsWith("h100, 8 compute units: 64x4096x4096, 4-byte A"));
  EXPECT_THAT(planned, testing::Not(HasSubstr("gfx942")));
}

TEST(Command, ReadsAConfigInAnyEncoding) {
  const std::string plain = Read(Folder("llama/config.json"));
  std::string utf16;
  for (const char ascii : plain) utf16 += {ascii, '\0'};
  for (const std::string& saved : {"\xEF\xBB\xBF" + plain, utf16, "\xFF\xFE" + utf16}) {
    const Outcome outcome = RunInfer({ModelFlagWith("llama/config.json", saved), "--digest"});
    EXPECT_EQ(outcome.err, "");
    EXPECT_EQ(outcome.out, RunInfer({"--model", Folder("llama"), "--digest"}).out);
  }
  ExpectRefusal({ModelFlagWith("llama/config.json", "\xFF\xFE\x01\xDC" + utf16)},
                "config.json: the text is not valid UTF-16");
  ExpectRefusal({ModelFlagWith("llama/config.json", "{\n\"caf\xE9\": 1}")},
                "config.json: line 2: not valid JSON");
}

TEST(Command, AppliesAChatTemplateUnlessRaw) {
  const std::string chat = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n";
  const std::string model = ModelFlagWith("qwen/chat_template.jinja", "<|im_start|>");
  const std::string wrapped = RunInfer({model, "--digest"}).out;
  EXPECT_EQ(wrapped, RunInfer({model, "--digest", "--raw", "--prompt", chat}).out);
  EXPECT_NE(wrapped, RunInfer({model, "--digest", "--raw"}).out);
  EXPECT_THAT(RunInfer({ModelFlagWith("qwen/chat_template.jinja", "[INST]")}).err,
              HasSubstr("not ChatML"));
}

TEST(Command, AChatTemplateMeansTheSameWithAnyLineEnding) {
  const auto answer = [](const std::string& end) {
    const std::string text = "<|im_start|>system" + end + "Be brief.<|im_end|>" + end;
    return RunInfer({ModelFlagWith("qwen/chat_template.jinja", text), "--tokens=1", "--digest"})
        .out;
  };
  EXPECT_EQ(answer("\r\n"), answer("\n"));
  EXPECT_EQ(answer("\r"), answer("\n"));
  EXPECT_NE(answer(" "), answer("\n"));
}

TEST(Command, WarnsOfDroppedBoundariesAndRuns) {
  const Outcome outcome = RunInfer({"--devices=3", "--boundaries=30,15", "--tokens=2", "--digest"});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(outcome.out, testing::MatchesRegex("[a-z ]{2}\ndigest [0-9a-f]{16}\n"));
  EXPECT_THAT(outcome.err, HasSubstr("warning: ignoring the boundaries 30,15"));
}

}  // namespace
}  // namespace racecheck::runtime
