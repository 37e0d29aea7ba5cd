// Generates each workload, times the whole `racecheck` process on it beside its baseline, and
// prints the ratio. Times are by the clock, and the best of a few runs.
//
//   tools/bazelw run //tests/bench -- [--ops=N] [--runs=N] [--python=PATH] [--keep=DIR] [ROW]...
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tests/bench/measure.h"
#include "tests/bench/workloads.h"

namespace racecheck::bench {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChecker = "cli/racecheck";
constexpr uint32_t kRanks = 256;

// Writes about that many ops into a folder.
using Workload = std::function<void(uint64_t ops, const fs::path& folder)>;
using Write = std::function<void(TraceBuilder&, uint64_t ops, uint32_t process)>;

void WriteTo(int descriptor, TraceBuilder::Header header, const Write& write, uint64_t ops) {
  TraceBuilder trace(trace::DescriptorSink(descriptor), header);
  write(trace, ops, header.process);
  if (!trace.Finish()) Die("cannot write a trace");
}

Workload Synthetic(const Write& write, bool rooted = true, uint32_t processes = 1) {
  return [=](uint64_t ops, const fs::path& folder) {
    for (uint32_t process = 0; process < processes; ++process) {
      const fs::path path = folder / (std::to_string(process) + ".trace");
      const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
      WriteTo(file, {process, processes, rooted}, write, ops / processes);
      close(file);
    }
  };
}

Write Streams(bool racy = false, uint64_t buffer_bytes = 4096) {
  return [=](auto& trace, uint64_t ops, uint32_t) { WriteStreams(trace, ops, racy, buffer_bytes); };
}

Workload TiledGraph(uint64_t rows = 16) {
  return Synthetic(
      [=](auto& trace, uint64_t ops, uint32_t) { WriteTiledGraph(trace, ops, ops / 10, rows); },
      /*rooted=*/false);
}

Workload Ranks() {
  return Synthetic(
      [](auto& trace, uint64_t ops, uint32_t rank) { WriteRank(trace, ops, rank, kRanks); },
      /*rooted=*/true, kRanks);
}

// The engine on 2 stages of 2 ranks. It launches a decoding step as graphs, whose ops are counted.
// A prompt's tokens, taken one at a time, have each op in the file and use the allocator.
enum class Phase : bool { kPrompt, kDecoding };

std::vector<std::string> RuntimeCommand(Phase phase, uint64_t ops, const std::string& trace) {
  const uint64_t ops_per_token = phase == Phase::kPrompt ? 4420 : 2360;
  const uint64_t tokens = 1 + ops / ops_per_token;
  std::vector<std::string> command = {"runtime/racecheck-infer", "--devices=2",
                                      "--tensor-parallel=2", "--trace=" + trace};
  if (phase == Phase::kPrompt) {
    command.insert(command.end(),
                   {"--prefill-chunk=1", "--tokens=1", "--prompt=" + std::string(tokens, 'a')});
  } else {
    command.push_back("--tokens=" + std::to_string(tokens));
  }
  return command;
}

Workload Runtime(Phase phase) {
  return [=](uint64_t ops, const fs::path& folder) {
    Run(RuntimeCommand(phase, ops, folder / "0.trace"));
  };
}

struct Timing {
  Usage check;
  double parse_seconds = 0;
};

struct Bench {
  uint64_t ops = 10'000'000;
  int runs = 3;
  std::string python = "python3";
  fs::path root;
  bool keeps = false;

  Timing Time(const std::string& name, const Workload& workload, uint64_t size,
              int exit_code = 0) const {
    const fs::path folder = root / (name + "-" + std::to_string(size));
    if (fs::create_directories(folder)) workload(size, folder);
    Timing best{{.seconds = 1e9}, 1e9};
    for (int run = 0; run < runs; ++run) {
      best.parse_seconds = std::min(best.parse_seconds, ParseSeconds(folder));
      const Usage usage = Run({kChecker, folder}, exit_code);
      if (usage.seconds < best.check.seconds) best.check = usage;
    }
    if (!keeps) fs::remove_all(root);
    return best;
  }

  static void Print(const std::string& row, double ratio, const char* baseline,
                    const Usage& usage) {
    std::printf("%-13s %7.2f x %-34s %7.2f s %7.2f s CPU %6.0f MiB\n", row.c_str(), ratio, baseline,
                usage.seconds, usage.cpu_seconds, usage.mebibytes);
    std::fflush(stdout);
  }

  void BesideATenth(const std::string& row, const Workload& workload, uint64_t size,
                    const Usage& whole, int exit_code = 0) const {
    const Usage tenth = Time(row, workload, size / 10, exit_code).check;
    Print("", whole.seconds / tenth.seconds, "a tenth of the ops, which take", tenth);
  }

  void BesideParsing(const std::string& row, const Workload& workload, uint64_t size) const {
    const Timing timing = Time(row, workload, size);
    Print(row, timing.check.seconds / timing.parse_seconds, "parse time", timing.check);
    BesideATenth(row, workload, size, timing.check);
  }

  void Racy() const {
    const uint64_t size = ops * 2 / 5;  // Four ops make one race.
    const Workload racy = Synthetic(Streams(/*racy=*/true));
    const Usage clean = Time("streams", Synthetic(Streams()), size).check;
    const Usage usage = Time("racy", racy, size, 1).check;
    if (usage.output.find("fix: ") == std::string::npos) Die("the race got no fix");
    Print("racy", usage.seconds / clean.seconds, "a clean trace of as many ops", usage);
    BesideATenth("racy", racy, size, usage, 1);
  }

  void Sizes() const {
    const auto compare = [&](const char* row, const Workload& small, const Workload& large,
                             uint64_t size, const char* baseline) {
      const Usage base = Time(row + std::string("-small"), small, size).check;
      const Usage usage = Time(row + std::string("-large"), large, size).check;
      Print(row, usage.seconds / base.seconds, baseline, usage);
    };
    compare("1-GiB", Synthetic(Streams()), Synthetic(Streams(false, 1 << 30)), ops,
            "buffers of 4 KiB");
    compare("16384-rows", TiledGraph(), TiledGraph(16'384), ops / 10, "tiles of 16 rows");
  }

  using Feed = std::function<void(int pipe, uint64_t ops)>;

  void FromAPipe(const char* row, const Feed& feed) const {
    const auto check = [&](uint64_t size) {
      return Run({kChecker, "-"}, 0, [&](int pipe) { feed(pipe, size); });
    };
    const Usage tenth = check(ops);
    const Usage whole = check(10 * ops);
    Print(row, whole.mebibytes / tenth.mebibytes, "the memory of a tenth of the ops", whole);
  }

  void Pipe() const {
    FromAPipe("pipe",
              [](int pipe, uint64_t size) { WriteTo(pipe, {.rooted = true}, Streams(), size); });
  }

  void RuntimePipe() const {
    FromAPipe("runtime-pipe", [](int pipe, uint64_t size) {
      const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(pipe);
      Run(RuntimeCommand(Phase::kPrompt, size, path));
    });
  }

  void Peers() const {
    const Usage usage = Time("streams", Synthetic(Streams()), ops).check;
    const double launches_per_second = static_cast<double>(ops) / 3 / usage.seconds;
    const auto compare = [&](const char* peer, const std::vector<std::string>& command) {
      const double theirs = std::stod(Run(command).output);
      if (theirs == 0) {
        std::printf("%-13s not run: --python does not have it\n", peer);
        return;
      }
      std::printf("%-13s %7.1f x its %.0f launches a second\n", peer, launches_per_second / theirs,
                  theirs);
    };
    compare("TSan fibres", {"tests/bench/tsan_fibers"});
    compare("PyTorch", {python, "tests/bench/torch_sanitizer.py"});
  }
};

int Main(const std::vector<std::string>& words) {
  Bench bench{.root = fs::temp_directory_path() / ("racecheck-bench-" + std::to_string(getpid()))};
  using Row = std::pair<std::string, std::function<void()>>;
  const std::vector<Row> rows = {
      {"streams", [&] { bench.BesideParsing("streams", Synthetic(Streams()), bench.ops); }},
      {"prompt", [&] { bench.BesideParsing("prompt", Runtime(Phase::kPrompt), bench.ops); }},
      {"runtime", [&] { bench.BesideParsing("runtime", Runtime(Phase::kDecoding), bench.ops); }},
      {"tiled-graph", [&] { bench.BesideParsing("tiled-graph", TiledGraph(), bench.ops / 10); }},
      {"ranks", [&] { bench.BesideParsing("ranks", Ranks(), bench.ops); }},
      {"racy", [&] { bench.Racy(); }},
      {"sizes", [&] { bench.Sizes(); }},
      {"pipe", [&] { bench.Pipe(); }},
      {"runtime-pipe", [&] { bench.RuntimePipe(); }},
      {"peers", [&] { bench.Peers(); }},
      {"recorder",
       [] { std::printf("%s", Run({"capture/recorder/recorder_bench"}).output.c_str()); }},
  };
  std::vector<Row> chosen;
  for (const std::string& word : words) {
    const std::string value = word.substr(word.find('=') + 1);
    if (const auto named = std::ranges::find(rows, word, &Row::first); named != rows.end()) {
      chosen.push_back(*named);
    } else if (word.starts_with("--keep=")) {
      bench.root = value;
      bench.keeps = true;
    } else if (word.starts_with("--python=")) {
      bench.python = value;
    } else if (std::sscanf(word.c_str(), "--ops=%lu", &bench.ops) != 1 &&
               std::sscanf(word.c_str(), "--runs=%d", &bench.runs) != 1) {
      Die(word + " is no row or flag; docs/performance.md lists them");
    }
  }
  if (bench.ops < 10'000 || bench.runs < 1) Die("--ops is at least 10000, and --runs at least 1");
  for (const auto& [name, run] : chosen.empty() ? rows : chosen) run();
  return 0;
}

}  // namespace
}  // namespace racecheck::bench

int main(int argc, char** argv) { return racecheck::bench::Main({argv + 1, argv + argc}); }
