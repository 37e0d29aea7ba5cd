// GEMM beside its baselines, in one run with equal threads: prefill against OpenBLAS's sgemm, and
// decode against a plain read of the same bytes. The contenders take turns, and each goes through
// more weights than the caches hold, as a model does. Our time includes selection and launch.
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "kernels/executor.h"
#include "kernels/gemm/launcher.h"
#include "kernels/gemm/selector.h"

namespace racecheck::kernels::gemm {
namespace {

constexpr int64_t kWeightBytes = int64_t{512} << 20;
constexpr int kRounds = 9;
constexpr double kFlopsInARound = 2e9;
constexpr double kTarget = 0.7;

struct Shape {
  const char* name;
  int64_t n;
  int64_t k;
};

// The projections of Qwen3.5-0.8B.
constexpr Shape kShapes[] = {{"gdn qkv", 6144, 1024},  {"attention q", 4096, 1024},
                             {"gate, up", 3584, 1024}, {"gdn z", 2048, 1024},
                             {"k, v", 512, 1024},      {"out", 1024, 2048},
                             {"down", 1024, 3584}};
constexpr Shape kHead = {"head", 248320, 1024};

// Rows, and a shape that the selector splits for two threads: the dense model's, then the
// mixture's.
constexpr std::pair<int64_t, Shape> kSplitShapes[] = {{32, {"down", 1024, 3584}},
                                                      {32, {"gdn a, b", 16, 1024}},
                                                      {32, {"router", 256, 2048}},
                                                      {32, {"shared gate", 1, 2048}},
                                                      {1, {"long, thin", 12, 16384}}};

[[noreturn]] void Fail(const std::string& why) {
  std::fprintf(stderr, "gemm: %s\n", why.c_str());
  std::exit(2);
}

// Loaded by name, so that nothing else in the project needs it.
class OpenBlas {
 public:
  explicit OpenBlas(int threads) : library_(dlopen("libopenblas.so.0", RTLD_NOW)) {
    if (library_ == nullptr) Fail("cannot load libopenblas.so.0: install libopenblas-dev");
    Find<void(int)>("openblas_set_num_threads")(threads);
    sgemm_ = Find<Sgemm>("cblas_sgemm");
  }

  const char* Description() const { return Find<const char*()>("openblas_get_config")(); }

  void Multiply(const Operands& op) const {
    constexpr int kRowMajor = 101;
    constexpr int kPlain = 111;
    constexpr int kTransposed = 112;
    sgemm_(kRowMajor, kPlain, kTransposed, op.out.rows, op.out.cols, op.in.cols, 1, op.in.Row(0),
           op.in.cols, op.weight.Row(0), op.in.cols, 0, op.out.Row(0), op.out.cols);
  }

 private:
  using Sgemm = void(int, int, int, int, int, int, float, const float*, int, const float*, int,
                     float, float*, int);

  template <typename Function>
  Function* Find(const char* name) const {
    void* symbol = dlsym(library_, name);
    if (symbol == nullptr) Fail(std::string("OpenBLAS has no ") + name);
    return reinterpret_cast<Function*>(symbol);
  }

  void* library_;
  Sgemm* sgemm_;
};

// Reads memory as fast as the C library can, by looking for a byte that is not there.
struct Scan {
  static constexpr int kAbsent = 0xFF;

  Declaration Declare() const { return OnePhase("scan", {}); }
  int Workgroups() const { return threads; }
  std::vector<Step> DeclareWorkgroup(int /*workgroup*/) const { return {{"scan"}}; }
  void RunStep(int workgroup, int /*step*/, LocalMemory& /*local*/) const {
    const int64_t share = size_bytes / threads;
    if (std::memchr(bytes + workgroup * share, kAbsent, share) != nullptr) Fail("the scan stopped");
  }

  const std::byte* bytes;
  int64_t size_bytes;
  int threads;
};

class Bench {
 public:
  Bench(int threads, Isa isa)
      : threads_(threads),
        isa_(isa),
        blas_(threads),
        executor_(threads, watchdog_),
        weights_(kWeightBytes / sizeof(uint16_t)),
        workspace_(threads << 17),
        flags_(threads) {
    watchdog_.BeginWork();
    // Near 1 in size whether they are read as bf16 or as fp32, and with no byte 0xFF.
    for (uint16_t& bits : weights_) bits = 0x3F00 | (random_() & 0x80FE);
  }

  // True if every ratio reaches the target.
  bool Run() {
    std::printf("%s\n%d thread(s), %s, median of %d rounds by %s\n", blas_.Description(), threads_,
                ToString(isa_), kRounds, threads_ == 1 ? "thread CPU time" : "wall time");
    std::printf("\nPrefill, fp32, GFLOP/s\n%-12s %5s %7s %5s %8s %8s %6s %14s\n", "", "M", "N", "K",
                "ours", "OpenBLAS", "ratio", "deterministic");
    for (const int64_t m : {32, 128, 512}) {
      for (const Shape& shape : kShapes) Compare(m, shape, DType::kF32);
    }
    std::printf("\nDecode, bf16 weights, GB/s\n%-12s %5s %7s %5s %8s %8s %6s %14s\n", "", "M", "N",
                "K", "ours", "memchr", "ratio", "deterministic");
    for (const Shape& shape : kShapes) Compare(1, shape, DType::kBF16);
    for (const int64_t m : {1, 4}) Compare(m, kHead, DType::kBF16);
    std::printf("\nThe lowest ratio is %.2f, and the target is %.2f.\n", lowest_, kTarget);
    return lowest_ >= kTarget;
  }

  // What batch invariance costs where it takes a split away.
  void RunSplits() {
    std::printf("%d thread(s), bf16 weights, median microseconds of single launches\n", threads_);
    std::printf("%-12s %5s %7s %5s %12s %8s %14s\n", "", "M", "N", "K", "by default", "time",
                "deterministic");
    for (const auto& [m, shape] : kSplitShapes) {
      const Operands operands = NewOperands(m, shape, DType::kBF16);
      const Config configs[] = {Choose(operands, {}), Choose(operands, {.batch_invariant = true})};
      std::vector<double> times[2];
      for (int launch = 0; launch < 400; ++launch) {
        const double start = Seconds();
        Multiply(WithColdWeights(operands), configs[launch % 2]);
        times[launch % 2].push_back((Seconds() - start) * 1e6);
      }
      std::printf("%-12s %5ld %7ld %5ld %12s %8.1f %14.1f\n", shape.name, m, shape.n, shape.k,
                  ToString(configs[0].reduction), Median(times[0]), Median(times[1]));
    }
  }

 private:
  // They last until the next call.
  Operands NewOperands(int64_t m, const Shape& shape, DType type) {
    in_.resize(m * shape.k);
    for (float& value : in_) value = std::uniform_real_distribution<float>(-1, 1)(random_);
    out_.resize(m * shape.n);
    return {.in = View(in_.data(), DType::kF32, m, shape.k),
            .weight = View(weights_.data(), type, shape.n, shape.k),
            .out = View(out_.data(), DType::kF32, m, shape.n),
            .workspace = View(workspace_.data(), DType::kF32, 1, workspace_.size()),
            .flags = View(flags_.data(), DType::kI32, 1, flags_.size())};
  }

  void Compare(int64_t m, const Shape& shape, DType type) {
    const Operands operands = NewOperands(m, shape, type);
    const bool prefill = type == DType::kF32;
    if (prefill) CheckAgreement(operands);
    const int64_t bytes = shape.n * operands.weight.row_bytes();
    const double work = prefill ? 2.0 * m * shape.n * shape.k : bytes;
    const int repeats = std::max(1.0, (prefill ? kFlopsInARound : kWeightBytes / 2.0) / work);

    std::vector<double> ours, baseline, ratios, invariant_ratios;
    const auto rate = [&](const std::function<void(const Operands&)>& run) {
      const double start = Seconds();
      for (int i = 0; i < repeats; ++i) run(WithColdWeights(operands));
      return work * repeats / (Seconds() - start) / 1e9;
    };
    for (int round = 0; round < kRounds; ++round) {
      ours.push_back(rate([&](const Operands& op) { Multiply(op, Choose(op, {})); }));
      const double invariant =
          rate([&](const Operands& op) { Multiply(op, Choose(op, {.batch_invariant = true})); });
      baseline.push_back(rate([&](const Operands& op) {
        prefill ? blas_.Multiply(op) : Execute(Scan{op.weight.Row<std::byte>(0), bytes, threads_});
      }));
      ratios.push_back(ours.back() / baseline.back());
      invariant_ratios.push_back(invariant / baseline.back());
    }
    lowest_ = std::min(lowest_, Median(ratios));
    std::printf("%-12s %5ld %7ld %5ld %8.1f %8.1f %6.2f %14.2f\n", shape.name, m, shape.n, shape.k,
                Median(ours), Median(baseline), Median(ratios), Median(invariant_ratios));
    std::fflush(stdout);
  }

  void CheckAgreement(const Operands& operands) {
    blas_.Multiply(operands);
    const std::vector<float> expected = out_;
    std::ranges::fill(out_, NAN);
    Multiply(operands, Choose(operands, {}));
    const auto near = [](float a, float b) { return std::abs(a - b) < 1e-3F; };
    if (!std::ranges::equal(out_, expected, near)) Fail("the result differs from OpenBLAS's");
  }

  Operands WithColdWeights(Operands operands) {
    const int64_t bytes = operands.weight.rows * operands.weight.row_bytes();
    if (next_weights_ + bytes > kWeightBytes) next_weights_ = 0;
    operands.weight.offset_bytes = next_weights_;
    next_weights_ += bytes;
    return operands;
  }

  Config Choose(const Operands& operands, const Policy& policy) const {
    const Target target{.hardware = HostCpu(threads_),
                        .workspace_bytes = operands.workspace.row_bytes()};
    const absl::StatusOr<Config> config = Select(target, ProblemOf(operands), policy);
    if (!config.ok()) Fail(config.status().ToString());
    return *config;
  }

  void Multiply(const Operands& operands, const Config& config) {
    const absl::StatusOr<std::vector<Gemm>> launches = Prepare(operands, config, {.isa = isa_});
    if (!launches.ok()) Fail(launches.status().ToString());
    for (const Gemm& gemm : *launches) Execute(gemm);
  }

  template <Kernel K>
  void Execute(const K& kernel) {
    if (!executor_.Run(Launch(kernel))) Fail("a launch hung");
  }

  double Seconds() const {
    timespec now;
    clock_gettime(threads_ == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
  }

  static Matrix View(void* data, DType type, int64_t rows, int64_t cols) {
    return Matrix::Dense(BufferId::kUnshared, data, type, rows, cols);
  }

  static double Median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  int threads_;
  Isa isa_;
  OpenBlas blas_;
  Watchdog watchdog_;
  Executor executor_;
  std::mt19937 random_;
  std::vector<uint16_t> weights_;
  std::vector<float> in_;
  std::vector<float> out_;
  std::vector<float> workspace_;
  std::vector<int32_t> flags_;
  int64_t next_weights_ = 0;
  double lowest_ = INFINITY;
};

int Main(const std::vector<std::string>& arguments) {
  int threads = 1;
  Isa isa = BestIsa();
  bool splits = false;
  for (const std::string& argument : arguments) {
    if (argument == "--avx2") {
      isa = Isa::kAvx2;
    } else if (argument == "--splits") {
      splits = true;
    } else if (!argument.starts_with("--threads=") ||
               !absl::SimpleAtoi(argument.substr(std::strlen("--threads=")), &threads) ||
               threads < 1 || threads > 1024) {
      Fail("bad argument '" + argument + "'; usage: gemm [--threads=1..1024] [--avx2] [--splits]");
    }
  }
  Bench bench(threads, isa);
  if (splits) bench.RunSplits();
  return splits || bench.Run() ? 0 : 1;
}

}  // namespace
}  // namespace racecheck::kernels::gemm

int main(int argc, char** argv) { return racecheck::kernels::gemm::Main({argv + 1, argv + argc}); }
