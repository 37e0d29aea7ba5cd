// Measures a GPU back end, each time beside a baseline from the same run.
//
//   measure cuda|hip logits [MODEL]   against the CPU's
//   measure cuda     gemm             against cuBLAS
//   measure cuda|hip decode [MODEL]   against a copy's bandwidth, and with a trace against without
//   measure cuda|hip step   [MODEL]   prints only a decoding step's microseconds
//
// MODEL is a folder, built-in, or random weights in the shapes of Qwen3.5-0.8B (0.8b, the default)
// or Llama 3 8B (8b). It exits 1 if a target is missed, 2 on a failure, and 77 with no cuBLAS.
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <functional>

#include "common/status.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gemm/selector.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/device/gpu/gpu_backend.h"
#include "runtime/device/gpu/plug_in.h"
#include "runtime/engine.h"
#include "tests/backends/models.h"

namespace racecheck::runtime {
namespace {

namespace gemm = kernels::gemm;
using kernels::DType;
using kernels::Matrix;

constexpr int kRounds = 9;
constexpr int kRepeats = 20;
constexpr int kPromptTokens = 40;

constexpr const char* kSmall = R"({"model_type": "qwen3_5_text", "vocab_size": 248320,
    "num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 3584,
    "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 256,
    "linear_num_key_heads": 16, "linear_num_value_heads": 16, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "tie_word_embeddings": true})";
constexpr const char* kLarge = R"({"model_type": "llama", "vocab_size": 128256,
    "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
    "num_attention_heads": 32, "num_key_value_heads": 8})";

void Must(const absl::Status& status) {
  if (status.ok()) return;
  std::printf("measure: %s\n", std::string(status.message()).c_str());
  std::exit(2);
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// The median seconds of each task. They take turns, after a round that is not counted.
std::vector<double> Time(const std::vector<std::function<void()>>& tasks) {
  std::vector<std::vector<double>> rounds(tasks.size());
  for (int round = 0; round <= kRounds; ++round) {
    for (size_t i = 0; i < tasks.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      tasks[i]();
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      if (round > 0) rounds[i].push_back(took.count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& seconds : rounds) {
    std::ranges::sort(seconds);
    medians.push_back(seconds[kRounds / 2]);
  }
  return medians;
}

std::unique_ptr<GpuBackend> OpenGpu(const std::string& vendor) {
  return Must(NewGpuBackend(vendor, Must(gpu::LoadDriver(vendor)), {}));
}

// One request on one device. An empty vendor is the CPU.
class Decoder {
 public:
  Decoder(const std::string& vendor, const Model& model, const std::string& trace = "") {
    RunOptions options{.context = kPromptTokens + (kRounds + 1) * kRepeats};
    std::unique_ptr<Backend> backend = NewCpuBackend();
    if (!vendor.empty()) {
      std::unique_ptr<GpuBackend> gpu = OpenGpu(vendor);
      options.plan_for = vendor == "cuda" ? "h100" : "gfx942";
      options.unit_budget = gpu->unit_budget();
      backend = std::move(gpu);
    }
    machine_ = Must(Machine::Open(std::move(backend), 1, trace));
    engine_ = Must(Engine::Create(*machine_, model, Must(MakePlan(model, options))));
    prompts_logits_ = Feed(kPromptTokens);
  }

  const Logits& prompts_logits() const { return prompts_logits_; }

  Logits Feed(int count) {
    std::vector<int32_t> tokens(count);
    for (int32_t& token : tokens) token = ++fed_ * 37 % 256;
    const Input input{0, tokens};
    return Must(engine_->Feed({&input, 1})).front();
  }

  void Decode() {
    for (int step = 0; step < kRepeats; ++step) Feed(1);
  }

 private:
  std::unique_ptr<Machine> machine_;
  std::unique_ptr<Engine> engine_;
  Logits prompts_logits_;
  int32_t fed_ = 0;
};

// A stream, and matrices that last as long as it does.
class Bench {
 public:
  explicit Bench(const std::string& vendor)
      : machine_(Must(Machine::Open(OpenGpu(vendor), 1, ""))),
        stream_(Must(machine_->NewStream(0, "bench"))) {}

  // Two random bf16 are also one random fp32.
  Matrix Make(int64_t rows, int64_t cols, DType type = DType::kF32, bool random = true) {
    const Matrix made =
        buffers_.emplace_back(Must(machine_->Allocate({"operand", 0, rows, cols, type})))->matrix();
    std::vector<uint16_t> values = RandomBf16(random ? rows * made.row_bytes() / 2 : 0, 1);
    const Matrix source = Matrix::Dense({}, values.data(), type, rows, cols);
    random ? stream_->Launch(kernels::Copy{source, made}) : stream_->Launch(kernels::Zero{made});
    Must(stream_->Synchronize());
    return made;
  }

  void Repeat(const std::vector<gemm::Gemm>& launches) {
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      for (const gemm::Gemm& launch : launches) stream_->Launch(launch);
    }
    Must(stream_->Synchronize());
  }

 private:
  std::unique_ptr<Machine> machine_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::unique_ptr<Stream> stream_;
};

// Found at run time, and called by the numbers of its headers, so that this builds without it.
class Cublas {
 public:
  static constexpr int kFp32 = 0;
  static constexpr int kBf16 = 14;

  Cublas() {
    void* blas = dlopen("libcublas.so.13", RTLD_NOW);
    if (blas == nullptr) blas = dlopen("libcublas.so.12", RTLD_NOW);
    void* runtime = dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD);
    if (blas == nullptr || runtime == nullptr) return;
    gemm_ = reinterpret_cast<decltype(gemm_)>(dlsym(blas, "cublasGemmEx"));
    wait_ = reinterpret_cast<decltype(wait_)>(dlsym(runtime, "cudaDeviceSynchronize"));
    Check(reinterpret_cast<int (*)(void**)>(dlsym(blas, "cublasCreate_v2"))(&handle_));
  }

  bool found() const { return handle_ != nullptr; }

  // Takes both operands' bytes as `type`. Its matrices go by columns, so it computes out'.
  void Repeat(const Matrix& in, const Matrix& weight, const Matrix& out, int type) const {
    constexpr int kComputeInFp32 = 68;
    constexpr int kAnyAlgorithm = -1;
    constexpr float kOne = 1;
    constexpr float kZero = 0;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      Check(gemm_(handle_, /*transposed=*/1, 0, out.cols, out.rows, in.cols, &kOne, weight.Row(0),
                  type, in.cols, in.Row(0), type, in.cols, &kZero, out.Row(0), kFp32, out.cols,
                  kComputeInFp32, kAnyAlgorithm));
    }
    Check(wait_());
  }

 private:
  static void Check(int code) {
    Must(code == 0 ? absl::OkStatus() : InvalidInput("cuBLAS: ", code));
  }

  void* handle_ = nullptr;
  int (*gemm_)(void*, int transposed, int, int, int, int, const void*, const void*, int, int,
               const void*, int, int, const void*, void*, int, int, int, int) = nullptr;
  int (*wait_)() = nullptr;
};

enum class Want : uint8_t { kAtLeast, kBelow };

// Returns the exit code.
int Judge(const char* what, double value, Want want, double target) {
  const bool met = want == Want::kAtLeast ? value >= target : value < target;
  std::printf("%s: %.3g (target: %s %g; %s)\n", what, value,
              want == Want::kAtLeast ? "at least" : "below", target, met ? "met" : "MISSED");
  return met ? 0 : 1;
}

int MeasureLogits(const std::string& vendor, const Model& model) {
  Decoder gpu(vendor, model);
  Decoder cpu("", model);
  float error = LogitError(gpu.prompts_logits(), cpu.prompts_logits());
  for (int step = 0; step < 4; ++step)
    error = std::max(error, LogitError(gpu.Feed(1), cpu.Feed(1)));
  return Judge("largest difference from the CPU's logits, over the largest", error, Want::kBelow,
               1e-3);
}

int MeasureGemm(const std::string& vendor) {
  RunOptions options{.plan_for = "h100", .unit_budget = OpenGpu(vendor)->unit_budget()};
  const gemm::Target target = Must(MakeTarget(options)).gemm;
  Bench bench(vendor);
  const Cublas cublas;
  if (!cublas.found()) {
    std::puts("cuBLAS is not installed");
    return 77;
  }
  const Matrix workspace = bench.Make(1, target.workspace_bytes / 4, DType::kF32, false);
  const Matrix flags = bench.Make(1, target.slots(), DType::kI32, false);
  double worst = INFINITY;
  std::puts("     M      N      K  TFLOP/s  of cuBLAS in bf16  in fp32  config");
  for (const auto& [m, n, k] : std::initializer_list<std::array<int, 3>>{
           {512, 3584, 1024}, {512, 1024, 3584}, {512, 6144, 1024}, {2048, 4096, 4096}}) {
    const Matrix in = bench.Make(m, k);
    const Matrix weight = bench.Make(n, k, DType::kBF16);
    const Matrix wide_weight = bench.Make(n, k);
    const Matrix out = bench.Make(m, n);
    const gemm::Operands operands{in, weight, out, false, workspace, flags};
    const gemm::Config config = Must(gemm::Select(target, gemm::ProblemOf(operands)));
    const std::vector<gemm::Gemm> launches = Must(gemm::Prepare(operands, config));
    const std::vector<double> seconds = Time(
        {[&] { bench.Repeat(launches); }, [&] { cublas.Repeat(in, weight, out, Cublas::kBf16); },
         [&] { cublas.Repeat(in, wide_weight, out, Cublas::kFp32); }});
    std::printf("%6d %6d %6d %8.1f %18.2f %8.2f  %s\n", m, n, k,
                2e-12 * m * n * k * kRepeats / seconds[0], seconds[1] / seconds[0],
                seconds[2] / seconds[0], ToString(config).c_str());
    worst = std::min(worst, seconds[1] / seconds[0]);
  }
  return Judge("the least share of cuBLAS's speed in bf16", worst, Want::kAtLeast, 0.6);
}

// What a step reads of the weights: all but an embedding table that is not also the head. It is
// too much for a mixture of experts.
int64_t StreamedBytes(Model model) {
  int64_t bytes = 0;
  model.tensor = [&, source = model.tensor](const std::string& name,
                                            const std::vector<int64_t>& shape) {
    const Matrix tensor = Must(source(name, shape));
    if (name != "embed_tokens.weight" || model.config.tied_head) {
      bytes += tensor.rows * tensor.row_bytes();
    }
    return tensor;
  };
  Must(MakePlan(model, {.context = 1}));
  return bytes;
}

// The vendor's own copy within the GPU, of several times its cache.
class Copier {
 public:
  static constexpr int64_t kBytes = 256 << 20;

  explicit Copier(const std::string& vendor) : driver_(Must(gpu::LoadDriver(vendor))) {
    driver_->Use(0);
    memory_ = driver_->Allocate(gpu::Memory::kDevice, 2 * kBytes);
    stream_ = driver_->NewStream();
  }

  void Repeat() {
    for (int repeat = 0; repeat < kRepeats && driver_->failure() == nullptr; ++repeat) {
      driver_->Move(stream_, {{memory_}, {memory_ + kBytes}, 0, 0, 1, kBytes});
    }
    driver_->Synchronize(stream_);
    if (driver_->failure() != nullptr) Must(InvalidInput(driver_->failure()));
  }

 private:
  std::unique_ptr<gpu::Driver> driver_;
  char* memory_ = nullptr;
  gpu::Stream* stream_ = nullptr;
};

int MeasureDecode(const std::string& vendor, const Model& model) {
  Decoder plain(vendor, model);
  Decoder traced(vendor, model, "decode.pb");
  Copier copier(vendor);
  const std::vector<double> seconds =
      Time({[&] { plain.Decode(); }, [&] { traced.Decode(); }, [&] { copier.Repeat(); }});
  const double bandwidth = 2.0 * Copier::kBytes * kRepeats / seconds[2];
  const double streamed = 1.0 * StreamedBytes(model) * kRepeats / seconds[0];
  std::printf("a step takes %.3f ms and reads %.0f GB/s; a copy reads and writes %.0f GB/s\n",
              1e3 * seconds[0] / kRepeats, streamed / 1e9, bandwidth / 1e9);
  const int slow = Judge("share of the bandwidth", streamed / bandwidth, Want::kAtLeast, 0.5);
  return slow | Judge("cost of --trace", seconds[1] / seconds[0] - 1, Want::kBelow, 0.05);
}

Model ModelNamed(const std::string& name) {
  if (name == "0.8b" || name == "8b") return Bf16Model(name == "8b" ? kLarge : kSmall);
  return Must(name == "built-in" ? BuiltInModel() : LoadModel(name));
}

int Measure(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2) Must(InvalidInput("use: cuda|hip logits|gemm|decode|step [MODEL]"));
  const std::string& vendor = arguments[0];
  const std::string& what = arguments[1];
  if (what == "gemm") return MeasureGemm(vendor);
  const Model model = ModelNamed(arguments.size() > 2 ? arguments[2] : "0.8b");
  if (what == "logits") return MeasureLogits(vendor, model);
  if (what == "decode") return MeasureDecode(vendor, model);
  if (what != "step") Must(InvalidInput("there is no measurement '", what, "'"));
  Decoder decoder(vendor, model);
  std::printf("%.0f\n", 1e6 * Time({[&] { decoder.Decode(); }}).front() / kRepeats);
  return 0;
}

}  // namespace
}  // namespace racecheck::runtime

int main(int argc, char** argv) { return racecheck::runtime::Measure({argv + 1, argv + argc}); }
