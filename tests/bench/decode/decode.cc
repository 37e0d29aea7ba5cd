// Usage: decode MODEL_FOLDER [THREADS [BATCH [ROUNDS]]]
//
// Times one decoding pass of a real model beside a plain read of as many bytes as its weights, and
// beside the same pass with tracing and with --deterministic. The contenders take turns in a
// shuffled order, and each figure is the median of the ratios within a round, so that a machine's
// other load falls on all alike. A second plain engine shows the noise that is left.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <functional>
#include <numeric>
#include <random>
#include <thread>

#include "absl/strings/numbers.h"
#include "common/status.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/engine.h"

namespace racecheck::runtime {
namespace {

constexpr int kPromptTokens = 32;

// One core keeps more loads in flight on several streams, so the baseline is the best of a few.
__attribute__((target_clones("avx512f", "avx2", "default"))) uint64_t
Sum(std::span<const uint64_t> words, size_t streams) {
  std::array<uint64_t, 16> sums{};
  const size_t length = words.size() / streams;
  for (size_t at = 0; at + sums.size() <= length; at += sums.size()) {
    for (size_t stream = 0; stream < streams; ++stream) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += words[stream * length + at + i];
    }
  }
  return std::reduce(sums.begin(), sums.end());
}

absl::Status ReadAll(std::span<const uint64_t> words, int threads, size_t streams) {
  std::vector<uint64_t> sums(threads);
  const size_t share = words.size() / threads;
  const auto read = [&](int i) { sums[i] = Sum(words.subspan(i * share, share), streams); };
  std::vector<std::jthread> helpers;
  for (int i = 1; i < threads; ++i) helpers.emplace_back(read, i);
  read(0);
  helpers.clear();
  return std::ranges::count(sums, 0) == 0 ? absl::OkStatus() : InvalidInput("nothing was read");
}

// The process's CPU time, the wall, and the host thread's CPU time.
constexpr std::array kClocks = {CLOCK_PROCESS_CPUTIME_ID, CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID};

double Now(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

struct Contender {
  std::string name;
  std::function<absl::Status()> pass;
  std::array<std::vector<double>, kClocks.size()> seconds;  // By each clock.

  absl::Status Time() {
    std::array<double, kClocks.size()> start{};
    std::ranges::transform(kClocks, start.begin(), Now);
    RETURN_IF_ERROR(pass());
    for (size_t i = 0; i < kClocks.size(); ++i) seconds[i].push_back(Now(kClocks[i]) - start[i]);
    return absl::OkStatus();
  }
};

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double Ratio(const Contender& a, const Contender& b, int clock) {
  std::vector<double> ratios = a.seconds[clock];
  std::ranges::transform(ratios, b.seconds[clock], ratios.begin(), std::divides<>());
  return Median(ratios);
}

struct Running {
  std::unique_ptr<Machine> machine;
  std::unique_ptr<Engine> engine;

  absl::Status Feed(int tokens) const {
    const std::vector<int32_t> text(tokens, 1);
    std::vector<Input> inputs(engine->options().requests);
    for (int request = 0; request < std::ssize(inputs); ++request)
      inputs[request] = {request, text};
    return engine->Feed(inputs).status();
  }
};

absl::StatusOr<Contender> Decoder(std::string name, const Model& model, const RunOptions& options,
                                  std::optional<TraceLevel> level = {}) {
  const std::string trace =
      level ? absl::StrCat(std::filesystem::temp_directory_path().string(), "/decode.", getpid())
            : "";
  const auto running = std::make_shared<Running>();
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(model, options));
  ASSIGN_OR_RETURN(running->machine, Machine::Open(NewCpuBackend(options.threads), 1, trace,
                                                   level.value_or(TraceLevel::kLaunch)));
  // The file is still written once it has no name.
  if (level) unlink(trace.c_str());
  ASSIGN_OR_RETURN(running->engine, Engine::Create(*running->machine, model, plan));
  RETURN_IF_ERROR(running->Feed(kPromptTokens));
  return Contender{std::move(name), [running] { return running->Feed(1); }};
}

// What a pass reads: every tensor, but of embeddings that are not the head, only a row.
absl::StatusOr<int64_t> WeightBytes(Model model) {
  if (model.config.moe.experts > 0) return InvalidInput("a mixture reads only some of its weights");
  int64_t bytes = 0;
  model.tensor = [&bytes, tied = model.config.tied_head, source = model.tensor](
                     const std::string& name, const std::vector<int64_t>& shape) {
    absl::StatusOr<kernels::Matrix> tensor = source(name, shape);
    if (tensor.ok() && (tied || name != "embed_tokens.weight")) {
      bytes += tensor->rows * tensor->row_bytes();
    }
    return tensor;
  };
  RETURN_IF_ERROR(MakePlan(model, {.context = 1}).status());
  return bytes;
}

void Report(std::span<const Contender> decoders, std::span<const Contender> readers,
            int64_t bytes) {
  for (const int clock : {0, 1}) {
    const Contender& plain = decoders.front();
    const Contender& best = *std::ranges::min_element(
        readers, {}, [&](const Contender& reader) { return Median(reader.seconds[clock]); });
    const double pass = Median(plain.seconds[clock]);
    std::printf("By %s time: a pass over %.0f MB takes %.2f ms; %s reaches %.1f GB/s\n",
                clock == 0 ? "CPU" : "wall", static_cast<double>(bytes) / 1e6, pass * 1e3,
                best.name.c_str(), static_cast<double>(bytes) / 1e9 / Median(best.seconds[clock]));
    std::printf("  %-22s %6.1f%%\n", "share of bandwidth", 100 * Ratio(best, plain, clock));
    for (const Contender& other : decoders.subspan(1)) {
      std::printf("  %-22s %+6.1f%%\n", other.name.c_str(), 100 * (Ratio(other, plain, clock) - 1));
    }
  }
  // Where an engine's weights lie in memory moves its time by more than tracing does.
  const Contender& plain = decoders.front();
  std::printf(
      "The host thread, which does all the recording, takes %.2f ms. As a share of a pass:\n",
      Median(plain.seconds[2]) * 1e3);
  for (const Contender& other : decoders.subspan(1)) {
    const double added = Median(other.seconds[2]) - Median(plain.seconds[2]);
    std::printf("  %-22s %+6.1f%%\n", other.name.c_str(), 100 * added / Median(plain.seconds[0]));
  }
}

absl::Status Benchmark(std::span<char*> arguments) {
  std::array<int, 3> numbers = {1, 1, 150};
  bool valid = !arguments.empty() && arguments.size() <= 1 + numbers.size();
  for (size_t i = 1; valid && i < arguments.size(); ++i) {
    valid = absl::SimpleAtoi(arguments[i], &numbers[i - 1]) && numbers[i - 1] > 0;
  }
  if (!valid) return InvalidInput("usage: decode MODEL_FOLDER [THREADS [BATCH [ROUNDS]]]");
  const int rounds = numbers[2];
  RunOptions options{
      .context = int64_t{kPromptTokens} + rounds, .requests = numbers[1], .threads = numbers[0]};
  unsetenv("RACECHECK_TRACE");  // NOLINT(concurrency-mt-unsafe): there is no other thread yet.
  ASSIGN_OR_RETURN(const Model model, LoadModel(arguments[0]));
  ASSIGN_OR_RETURN(const int64_t bytes, WeightBytes(model));

  ASSIGN_OR_RETURN(const auto machine, Machine::Open(NewCpuBackend(), 1, ""));
  std::vector<Contender> all;
  ASSIGN_OR_RETURN(all.emplace_back(), Decoder("plain", model, options));
  ASSIGN_OR_RETURN(all.emplace_back(), Decoder("plain again (noise)", model, options));
  for (const auto& [name, level] :
       {std::pair{"--trace", TraceLevel::kLaunch}, {"--trace-level=tile", TraceLevel::kTile}}) {
    ASSIGN_OR_RETURN(all.emplace_back(), Decoder(name, model, options, level));
  }
  options.deterministic = true;
  ASSIGN_OR_RETURN(all.emplace_back(), Decoder("--deterministic", model, options));
  const size_t decoders = all.size();
  for (const size_t streams : {1, 4, 8}) {
    // Each has its own memory, of the weights' kind, so that none finds another's in the cache.
    ASSIGN_OR_RETURN(const std::shared_ptr<Buffer> memory,
                     machine->Allocate({"baseline", 0, 1, bytes / 4}));
    const std::span words(memory->matrix().Row<uint64_t>(0), bytes / 8);
    std::ranges::fill(words, 1);
    all.push_back({absl::StrCat("reading ", streams, " streams"),
                   [memory, words, threads = options.threads, streams] {
                     return ReadAll(words, threads, streams);
                   }});
  }

  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): repeatable on purpose.
  for (int round = 0; round < rounds; ++round) {
    std::ranges::shuffle(order, random);
    for (const size_t index : order) RETURN_IF_ERROR(all[index].Time());
  }
  Report(std::span(all).first(decoders), std::span(all).subspan(decoders), bytes);
  return absl::OkStatus();
}

}  // namespace
}  // namespace racecheck::runtime

int main(int argc, char** argv) {
  const absl::Status status = racecheck::runtime::Benchmark(std::span(argv, argc).subspan(1));
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 2;
}
